# Test a Slurm job's nodes, and drain those that fail. Start it with sbatch.
matrix:
  workload: [memory, ff1]
together: true
workloads:
  memory: {duration: 15s}
  ff1: {duration: 20s}
on_finish: [python3, slurm-drain.py, "{run}"]
