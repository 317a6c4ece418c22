# stressapptest on each set of CPU cores: a minute of checked memory copies.
name: stressapptest
lab:
  hosts:
    localhost: {backend: cpu}
matrix:
  workload: [stressapptest]
outliers: {suspect: 25%, slow: 50%}  # sets of cores share the memory, so their speeds scatter
workloads:
  stressapptest:
    command: [stressapptest, -W, -s, "{seconds}", -M, "{megabytes}", -m, "{threads}"]
    params: {seconds: 60, megabytes: 256, threads: 2}  # for each set
    alive: 'Starting SAT|Seconds remaining'            # every ten seconds
    success: 'Stats: Completed: [1-9]'                 # it prints PASS after copying 0.00M too
    mismatch: 'Hardware Error|discovered HW problems'
    error: 'Process Error|procedural errors|Unknown argument'
    metrics:
      mb_per_s: 'Completed: \S+ in \S+ ([\d.]+)MB/s'
    timeouts: {start: 5m, stall: 30s}
