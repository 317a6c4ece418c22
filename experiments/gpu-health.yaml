# Is a GPU slow, or wrong? About a minute on all SMs, in three precisions, since each uses other silicon.
# All GPUs of a host run at once, and each is ranked against the others of its board.
name: gpu-health
lab:
  hosts:
    localhost: {backend: cuda}
matrix:
  workload: [ff1]  # add burn for the example below
  dtype: [fp64, fp32, fp16]
timeouts: {start: 5m, stall: 30s}
workloads:
  ff1: {duration: 15s}
  # burn:
  #   command: [./gpu_burn, "15"]
  #   cwd: /opt/gpu-burn
  #   progress: 'proc''d: (\d+)'
  #   metrics:
  #     gflops: '\((\d+) Gflop/s\)'
  #   mismatch: 'FAULTY|errors: [1-9]'
  #   timeouts: {stall: 2m}
# exclude:  # gpu-burn does not read `dtype`: as called above, it runs FP32
#   - {workload: burn, dtype: [fp64, fp16]}

# A lone GPU has no peers. Rank it against an earlier run of this file:
# outliers: {baseline: runs/known-good}
