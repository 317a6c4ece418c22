# Does a chip ever compute another answer? One output in 50 is compared, bit for bit, as in tt-metal's own runs.
# A check pauses the load, for about a quarter of a second a chip, so use tenstorrent-grid-sweep to look for hangs.
# Each attempt's note `outputs_checked` says how many were compared.
name: tenstorrent-determinism
lab: tenstorrent-lab.yaml
matrix:
  workload: [ff1, ff1_gelu, lm_head]      # with no `grid`, each device runs its largest
  check_every: [50]
iterations: 100_000
timeouts: {start: 10m, stall: 2m}
