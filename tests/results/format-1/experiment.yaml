name: format-1
matrix:
  firmware: [80.10.2, 80.10.3]
  workload: [ff1, lm_head]
  grid: [4x4, 8x8, 9x9]
  dtype: [bf16]
iterations: 100_000
timeouts: {stall: 3s}
lab:
  hosts:
    rack:
      backend: simulated
      options: {cell_time: 100ms}
      devices: [{id: n300-1, board: n300}]
