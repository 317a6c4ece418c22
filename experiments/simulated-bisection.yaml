# Which build broke it? A bisection of 16 simulated firmware builds, oldest first. Run it with --flash.
# On real cards, give each label its `bundle` under `firmware`.
name: simulated-bisection
matrix:
  firmware: [19.1, 19.2, 19.3, 19.4, 19.5, 19.6, 19.7, 19.8, 19.9, 19.10, 19.11, 19.12, 19.13, 19.14, 19.15, 19.16]
  workload: [ff1]
  grid: [8x6]
fails_when: {firmware: high}
search: true
iterations: 1_000_000
timeouts: {stall: 1s}

lab:
  hosts:
    bench:
      backend: simulated
      options: {firmware: "19.0", regression: "19.11"}
      devices:
        - {id: n300-1, board: n300}
