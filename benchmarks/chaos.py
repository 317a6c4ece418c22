"""The chaos test of tests/chaos.py, for many seeds: python -m benchmarks.chaos [ROUNDS]"""

import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.sweeps import workspace
from tests.chaos import play_round
from tests.support import Lab, end_leftovers

AT_ONCE = 2


def play(seed: int) -> str:
    with workspace() as folder:
        lab = Lab(folder, folder)
        try:
            victim, killed = play_round(lab, seed)
        except Exception:
            print(f"seed {seed}:\n{traceback.format_exc()}\n{lab.said()}", flush=True)
            return "FAILED"
        finally:
            lab.end_drivers()
            end_leftovers(folder)
    return f"{victim} killed, nothing lost" if killed else "the run ended before the kill"


def main(rounds: str = "100") -> int:
    with ProcessPoolExecutor(AT_ONCE) as pool:
        results = Counter(pool.map(play, range(int(rounds))))
    for result, count in sorted(results.items()):
        print(f"{count:4} rounds: {result}")
    return int("FAILED" in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
