# From 8 SMs to the 132 of an H100, with the same work on each, so that power rises with the grid.
# A grid with more cores than a GPU has SMs is `unsupported` there. About two minutes.
name: gpu-grid-sweep
lab:
  hosts:
    localhost: {backend: cuda}
matrix:
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 8x1, 4x8, 8x6, 8x7, 8x8, 12x8, 12x11]
iterations: 8000
timeouts: {start: 5m, stall: 30s}
