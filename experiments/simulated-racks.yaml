# The lab of simulated-15-grids.yaml: the 18 boards of simulated-lab.yaml.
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
