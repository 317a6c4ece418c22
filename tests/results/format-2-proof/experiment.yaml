name: proof
matrix: {workload: [tests]}
prove: 1 in 2 attempts
prepare: [touch, "{prepared}/built"]
workloads:
  tests: {pytest: [test_card.py], runner: [pytest]}
lab:
  hosts:
    left: {backend: shell, devices: [{id: a, board: t4}]}
