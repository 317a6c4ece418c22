"""A stand-in tt-flash of any version from 3.0, with the real one's rules and faults."""

import argparse
import json
import sys
import tarfile

from hardware import Hardware, by_age, numbers


def main(root, version):
    release = numbers(version)
    parser = argparse.ArgumentParser(prog="tt-flash")
    parser.add_argument("--no-color", action="store_true")
    parser.add_argument("--no-tty", action="store_true")
    flash = parser.add_subparsers(required=True).add_parser("flash")
    flash.add_argument("--force", action="store_true")
    flash.add_argument("--fw-tar", required=release < (3, 4, 7))
    if release >= (3, 4, 7):
        flash.add_argument("fwbundle", nargs="?")
        flash.add_argument("--allow-major-downgrades", action="store_true")
    args = parser.parse_args()
    with tarfile.open(args.fw_tar or args.fwbundle) as bundle:
        manifest = json.load(bundle.extractfile("./manifest.json"))
        build = bundle.extractfile("./NEBULA_X2/image.bin").read().decode()
    wanted = ".".join(str(manifest["bundle_version"][key]) for key in ("fwId", "releaseId", "patch", "debug"))
    order = by_age if release > (3, 4, 7) else numbers
    hardware = Hardware(root)
    with hardware.state() as state:
        for card in hardware.visible(state, by_address=False):  # it has no way to pick a card
            step = order(wanted)[0] - order(card["firmware"])[0]
            if step < 0 and not getattr(args, "allow_major_downgrades", True):
                sys.exit("Detected major version downgrade, this is not supported.")
            if step not in (0, 1) and not args.force:
                sys.exit("Bundle fwId does not match expected fwId; bypass with --force")
            if args.force or order(wanted) > order(card["firmware"]):
                state["events"].append(["flashed", card["id"], build])
                card.update(firmware=wanted, build=build)
                if not card["copy_fails"]:
                    card["remote_firmware"] = wanted
                card.update(hung=False, remote=card["board"] == "n300")
                hardware.publish(card)
    print("FLASH SUCCESS")
