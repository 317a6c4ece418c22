"""The waits that a person or a device sees: python -m benchmarks.latency"""

import statistics

from benchmarks.sweeps import GRIDSOAK, busy_share, report, sweep, timed, workspace, write_experiment

DEVICES = 2
STALL_S = 1
HANG = "echo Iteration 1; exec sleep 1000"


def main() -> None:
    with workspace() as folder:
        help_s = statistics.median(timed([GRIDSOAK, "--help"], folder).wall_s for _ in range(9))
        report("--help", f"{help_s:.2f} s", "under 0.3 s", help_s < 0.3)

        experiment = write_experiment(folder, {"command": ["true"]}, DEVICES, 1)
        first_s = statistics.median(sweep(experiment)[1].start.min() for _ in range(5))
        report("from `run` to the first cell's start", f"{first_s:.2f} s", "4 s at most", first_s <= 4)

        _, attempts = sweep(write_experiment(folder, {"command": ["sleep", "1"]}, DEVICES, 20))
        share = busy_share(attempts, 1)
        report("device busy, on 1 s cells", f"{share:.2%}", "99.5% at least", share >= 0.995)

        workload = {"command": ["sh", "-c", HANG], "progress": r"Iteration (\d+)"}
        _, attempts = sweep(write_experiment(folder, workload, 1, 11, timeouts={"stall": STALL_S}), code=1)
        # From start to start, less the limit: that also counts the time to the first progress against us.
        worst_s = attempts.start.diff().max() - STALL_S
        report("from the stall limit to the next cell, worst of 10", f"{worst_s:.3f} s", "under 0.5 s", worst_s < 0.5)


if __name__ == "__main__":
    main()
