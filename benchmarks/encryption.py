"""What TLS costs a run: python -m benchmarks.encryption

The host is this machine behind a stand-in for ssh, so that all its traffic goes through a worker of its own.
"""

import os
import statistics

from benchmarks.sweeps import report, sweep, workspace, write_experiment

ROUNDS, CELLS = 3, 3000
SSH = """#!/bin/sh
case "$*" in *"-G "*) echo hostname 127.0.0.1; exit;; esac
for last; do :; done; exec setsid -w sh -c "$last"
"""


def main() -> None:
    found: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    with workspace() as folder:
        (folder / "ssh").write_text(SSH)
        (folder / "ssh").chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        host = {"ssh": "h", "folder": str(folder), "backend": "shell", "devices": [{"id": "d", "board": "bench"}]}
        for tls in (True, False) * ROUNDS:
            lab = {"hosts": {"h": host}, "tls": tls}
            _, attempts = sweep(write_experiment(folder, {"command": ["true"]}, 1, CELLS, lab=lab))
            found[tls].append((attempts.start.min(), 1000 * (attempts.end.max() - attempts.start.min()) / CELLS))
    for place, what in enumerate(("s to the first cell", "ms a cell")):
        on, off = (statistics.median(each[place] for each in found[tls]) for tls in (True, False))
        report(f"{what}, with TLS and without", f"{on:.2f} and {off:.2f}, ratio {on / off:.2f}")


if __name__ == "__main__":
    main()
