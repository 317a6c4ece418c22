# Is a GPU slow, or wrong? About a minute on all SMs, in three precisions, since each uses other silicon.
# All GPUs of a host run at once, and each is ranked against the others of its board.
name: gpu-health
lab:
  hosts:
    localhost: {backend: cuda}
matrix:
  workload: [ff1]
  dtype: [fp64, fp32, fp16]
timeouts: {start: 5m, stall: 30s}
workloads:
  ff1: {duration: 15s}

# A lone GPU has no peers. Rank it against an earlier run of this file:
# outliers: {baseline: runs/known-good}
