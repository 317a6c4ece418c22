"""A stand-in for `python -m pytest tests/didt/...`, which logs as those tests do.

A card's `faults` say what goes wrong, by "BUILD GRID": "hang", "lose_remote" or "differ".
"""

import argparse
import os
import signal

from hardware import Hardware


def main(root, version):
    parser = argparse.ArgumentParser()
    parser.add_argument("-k", required=True)
    parser.add_argument("--didt-workload-iterations", type=int, required=True)
    args, _ = parser.parse_known_args()
    hardware = Hardware(root)
    with hardware.state() as state:
        cards = hardware.visible(state, by_address=True)
        chips = sum(1 + card["remote"] for card in cards)
        if f"{chips}chips" not in args.k.split() or cards[0]["skips"]:
            print("============ 1 skipped in 0.52s ============")
            return
        card = cards[0]  # whichever comes first, as with a stack that is not pinned
        state["events"].append(["ran", card["id"], card["build"]])
        fault = card["faults"].get(f"{card['build']} {os.environ.get('GRID')}")
        was_hung = card["hung"]
        card["hung"] |= fault in ("hang", "lose_remote")
        card["remote"] &= fault != "lose_remote"
    print("Starting iterations")
    for iteration in range(args.didt_workload_iterations):
        print("Start sync device id: 0", flush=True)
        if was_hung or (card["hung"] and iteration == 3):
            signal.pause()
        print(f"End sync device id: 0\nIteration = {iteration}, done!", flush=True)
    print(f"Number of non-deterministic outputs on device 0 is {2 if fault == 'differ' else 0}")
    print("============ 1 passed in 3.10s ============")
