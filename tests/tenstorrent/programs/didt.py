"""A stand-in for `python -m pytest tests/didt/...`, which logs as those tests do.

A card's `faults` say what goes wrong, by "BUILD GRID": "hang", "lose_remote", "differ", "segfault", "timeout", or a
mapping of what becomes of the card while the test passes.
"""

import argparse
import os
import signal
import sys

from hardware import Hardware


def main(root, version):
    parser = argparse.ArgumentParser()
    parser.add_argument("-k", required=True)
    parser.add_argument("--didt-workload-iterations", type=int, required=True)
    parser.add_argument("--determinism-check-interval", type=int, default=50)
    args, _ = parser.parse_known_args()
    hardware = Hardware(root)
    with hardware.state() as state:
        cards = hardware.visible(state, by_address=True)
        chips = sum(1 + card["remote"] for card in cards)
        if f"{chips}chips" not in args.k.split() or cards[0]["skips"]:
            print("============ 1 skipped in 0.52s ============")
            return
        card = cards[0]  # whichever comes first, as with a stack that is not pinned
        if not card["opens"]:  # tt-smi still answers for it
            sys.exit("E  RuntimeError: Device 0 init: failed to initialize FW! Try resetting the board.")
        state["events"].append(["ran", card["id"], card["build"]])
        fault = card["faults"].get(f"{card['build']} {os.environ.get('GRID')}")
        was_hung = card["hung"]
        card["hung"] |= fault in ("hang", "lose_remote", "segfault", "timeout")
        if isinstance(fault, dict):
            card.update(fault)
        card["remote"] &= fault != "lose_remote"
    print("Starting iterations")
    for iteration in range(args.didt_workload_iterations):
        print("Start sync device id: 0", flush=True)
        if fault == "segfault" and iteration == 3:
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "timeout" and iteration == 3:
            sys.exit("E  RuntimeError: TIMEOUT: device timeout, potential hang detected, the device is unrecoverable")
        if was_hung or (card["hung"] and iteration == 3):
            signal.pause()
        print(f"End sync device id: 0\nIteration = {iteration}, done!", flush=True)
    checks = -(-args.didt_workload_iterations // args.determinism_check_interval)
    print(f"ND report: {int(fault == 'differ')} of {chips} devices non-deterministic ({checks} checks)")
    print(f"Number of non-deterministic outputs on device 0 is {2 if fault == 'differ' else 0}")
    print("============ 1 passed in 3.10s ============")
