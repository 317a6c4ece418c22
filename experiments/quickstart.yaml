# Three stress matmuls over four grids, on whatever this machine has: accelerators, or else CPU cores.
name: quickstart
matrix:
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 4x8, 8x7, 8x8]
iterations: 300
# Cells this short time only roughly, on cores that other programs share. Drop this line for a real soak.
outliers: {suspect: 40%, slow: 60%}
