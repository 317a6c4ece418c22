# How low can the supply go at each clock? A shmoo of two simulated boards, of which the second is marginal.
# On real cards, set both from a `before` command, such as: before: [./set-point.sh, "{mv}", "{mhz}"]
# Afterwards: gridsoak table RUN --rows mv --cols mhz -k n150-1
name: simulated-shmoo
matrix:
  workload: [ff1]
  mv: {from: 960, to: 840, step: 10}      # a range includes both ends
  mhz: {from: 700, to: 1300, step: 50}
fails_when: {mv: low, mhz: high}
search: true
iterations: 1_000_000
timeouts: {stall: 1s}

lab:
  hosts:
    bench:
      backend: simulated
      options: {voltage_axis: mv, clock_axis: mhz}
      devices:
        - {id: n150-1, board: n150, flaws: {margin_mv: 14}}
        - {id: n150-2, board: n150, flaws: {margin_mv: 24, noise_mv: 4}}
