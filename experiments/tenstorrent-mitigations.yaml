# Which of tt-metal's two workarounds stops the hangs, and what does it cost in tflops?
name: tenstorrent-mitigations
lab: tenstorrent-lab.yaml
matrix:
  workload: [ff1, ff1_gelu, lm_head]
  grid: [8x8, 8x7, 7x8]           # on Wormhole, neither does anything at 48 cores or fewer
  stagger: [0, 6000, 12000]       # cycles by which the odd rows of cores start late. `unsupported` on Blackhole
  throttle: [0, 1, 2, 3, 4, 5]    # 1 to 5 cap the throughput at 73, 67, 50, 40 and 33%
exclude:                          # one at a time; stagger 0 with throttle 0 is the control
  - {stagger: [6000, 12000], throttle: [1, 2, 3, 4, 5]}
iterations: 500_000
repeats: 3                        # the hangs are random, and one pass says little
env:
  TT_MM_STAGGER_TYPE: "1"         # 1 delays the first block, 2 every block
  TT_MM_STAGGER_VALUE: "{stagger}"
  TT_MM_THROTTLE_PERF: "{throttle}"
