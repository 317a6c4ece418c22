# A di/dt hang study on a simulated lab of 18 boards. No hardware is touched; run it with --flash.
#
# It is modelled on a sweep that Tenstorrent published in tt-metal, in which N150s passed up to 56
# cores, N300s and a T3K up to 48, and one N300 hung on LM head 6x8 and lost its remote chip.
# The board at a third of its peers' speed is an addition.
name: simulated-lab
matrix:
  firmware: [80.10.2, 80.10.3]
  board: [n150, n300, t3k]
  workload: [ff1, ff1_gelu, lm_head]
  grid: [8x8, 8x7, 7x8, 8x6, 6x8, 8x5, 5x8]
iterations: 1_000_000
timeouts: {stall: 1.5s}  # the model runs a million iterations in a moment

lab:
  hosts:
    rack-a:
      backend: simulated
      devices:
        - {id: n150-1, board: n150}
        - {id: n150-2, board: n150}
        - {id: n150-3, board: n150}
        - {id: n150-4, board: n150}
        - {id: n150-5, board: n150}
    rack-b:
      backend: simulated
      devices:
        - {id: n300-01, board: n300}
        - {id: n300-02, board: n300}
        - {id: n300-03, board: n300}
        - {id: n300-04, board: n300}
    rack-c:
      backend: simulated
      devices:
        - {id: n300-05, board: n300}
        - {id: n300-06, board: n300}
        - {id: n300-07, board: n300, flaws: {weak_on: {lm_head 6x8: 14}, loses_chip: true}}
        - {id: n300-08, board: n300}
    rack-d:
      backend: simulated
      devices:
        - {id: n300-09, board: n300}
        - {id: n300-10, board: n300, flaws: {speed: 0.33}}
        - {id: n300-11, board: n300}
        - {id: n300-12, board: n300}
    rack-e:
      backend: simulated
      devices:
        - {id: t3k-1, board: t3k}
