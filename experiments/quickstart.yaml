# Three stress matmuls over four grids, on whatever this machine has: accelerators, or else CPU cores.
name: quickstart
matrix:
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 4x8, 8x7, 8x8]
iterations: 1000
# Cells this short time only roughly, on cores that other programs share, so no device is called slow.
# For a real soak, raise `iterations` and drop this line.
outliers: {suspect: 60%, slow: 100%}
