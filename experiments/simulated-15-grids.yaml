# Where is the edge? A search of 15 grids (1x8 to 8x8 to 8x1) on the simulated lab of 18 boards. Run it with --flash.
# Add --set search=false to run every cell instead. For real cards: gridsoak run tenstorrent-grid-sweep.yaml --search
name: simulated-15-grids
lab: simulated-racks.yaml
matrix:
  firmware: [80.10.2, 80.10.3]
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 2x8, 3x8, 4x8, 5x8, 6x8, 7x8, 8x8, 8x7, 8x6, 8x5, 8x4, 8x3, 8x2, 8x1]
search: true
iterations: 1_000_000
timeouts: {stall: 1.5s}  # the model runs a million iterations in a moment
