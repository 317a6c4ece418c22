"""The chaos test of tests/chaos.py, for many seeds: python -m benchmarks.chaos [ROUNDS [FIRST_SEED]]"""

import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.sweeps import workspace
from tests.chaos import Strike, play_round
from tests.support import Lab, end_leftovers

AT_ONCE = 2 * len(os.sched_getaffinity(0))  # a round waits for half of its time


def play(seed: int) -> str:
    with workspace() as folder:
        lab, strike = Lab(folder / "lab", folder), Strike.draw(seed)
        try:
            result = "held" if play_round(lab, strike, seed) else "held, but a victim had gone before its signal"
        except Exception:
            print(f"{traceback.format_exc()}\n{lab.said()}")
            result = "FAILED"
        finally:
            lab.end_drivers()
            end_leftovers(folder, 0)
    print(f"seed {seed}, {strike}: {result}", flush=True)
    return result


def main(rounds: str = "300", first: str = "0") -> int:
    with ProcessPoolExecutor(AT_ONCE) as pool:
        results = Counter(pool.map(play, range(int(first), int(first) + int(rounds))))
    for result, count in sorted(results.items()):
        print(f"{count:4} rounds: {result}")
    return int("FAILED" in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
