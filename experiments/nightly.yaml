# A nightly job on simulated boards, with its files for GitHub Actions and for GitLab.
# For real boards, take out `lab`, or name your lab file there.
matrix:
  workload: [ff1]
  grid: [8x5, 8x8]
iterations: 200k
timeouts: {stall: 1s}
known:
  - {grid: 8x8, board: n300, status: hung, reason: "all 64 cores are too much for an n300"}

lab:
  hosts:
    rack-1:
      backend: simulated
      devices: [{id: a, board: n300}, {id: b, board: n300}, {id: c, board: n300}]
