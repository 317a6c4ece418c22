"""Firmware bundles, and the tt-flash command that writes one to every card of a host."""

import json
import tarfile
import zlib
from collections.abc import Collection, Iterable

from orchestrator.backends.base import FlashProof, Runner, SetupFault
from orchestrator.backends.tenstorrent.cards import release
from orchestrator.backends.tenstorrent.smi import ask_tool
from orchestrator.backends.tenstorrent.sysfs import Node
from orchestrator.model.versions import compare_versions

_VERSION_FIELDS = ("fwId", "releaseId", "patch", "debug")
_IMAGE_FOLDERS = {"n150": "NEBULA_X1", "n300": "NEBULA_X2"}
_DOWNGRADE = "--allow-major-downgrades"
# How tt-flash says that it has reset a node, in every wording since 3.0, or all the chips of a Galaxy.
_NODE_RESET = r"(?i:Finishing .*reset on .*devices at PCI indices): (?:\d+, )*{node}\b"
_GALAXY_RESET = r"Re-initialized \d+ boards after reset"
# A lab's command may flash by other means, or do a reset of its own after tt-flash.
_LEFT_TO_THE_LAB = r"(?s:\A(?!.*FLASH SUCCESS)|FLASH SUCCESS(?!.*FLASH SUCCESS).*(?i:reset))"


def check_bundle(bundle: str, reports: str, boards: Iterable[str] = ()) -> None:
    """Raise SetupFault unless the bundle is intact, is the version `reports`, and has an image for each board.

    tt-flash itself finds that an image is missing only after it has begun on the other cards.
    """
    try:
        with tarfile.open(bundle) as archive:
            names = archive.getnames()
            while archive.fileobj.read(1 << 20):  # gzip's checksum comes last
                pass
            manifest = archive.extractfile("./manifest.json")
            fields = json.load(manifest)["bundle_version"] if manifest else {}
        version = ".".join(str(int(fields.get(name, 0))) for name in _VERSION_FIELDS)
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise SetupFault(f"{bundle} is not a firmware bundle ({reason}). Copy it again.") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SetupFault(f"{bundle} has no ./manifest.json with a bundle_version. Is it a .fwbundle?") from None
    if compare_versions(version, reports):
        raise SetupFault(
            f"{bundle} holds firmware {version}, not {reports}. "
            f"Give the right bundle, or `reports: {version}` if this is the one."
        )
    for board in boards:
        if board in _IMAGE_FOLDERS and f"./{_IMAGE_FOLDERS[board]}/image.bin" not in names:
            raise SetupFault(f"{bundle} has no image for an {board}. Give a bundle that covers every card.")


def flash_argv(run: Runner, bundle: str, reports: str, running: Collection[str | None]) -> list[str]:
    """Return the tt-flash command. `running` has each device's version, or None where it cannot be read."""
    # Its help is asked rather than its version, which some builds give as a date.
    usage = ask_tool(run, "tt-flash", "flash", "--help")
    # Without --force, a version that is no newer is skipped, with FLASH SUCCESS and exit code 0.
    # That is also the case between two builds of one version, which no read-back could tell apart.
    command = ["tt-flash", "--no-color", "--no-tty", "flash", "--force"]
    if _DOWNGRADE not in usage:  # before 3.4.7
        return [*command, "--fw-tar", bundle]
    downgrade = any(version is None or _is_major_downgrade(version, reports) for version in running)
    return [*command, *([_DOWNGRADE] if downgrade else []), bundle]


def proof_of_reset(node: Node, card_id: str, own_command: bool) -> FlashProof:
    """Return the proof that tt-flash has reset this card, without which the new firmware does not run.

    tt-flash may skip the reset and still report success. It does so where it doubts that the card's controller can
    take the reset, so gridsoak does not make one either.
    """
    signs = [_NODE_RESET.format(node=node.number), _GALAXY_RESET, *([_LEFT_TO_THE_LAB] if own_command else [])]
    return FlashProof(
        "|".join(signs),
        f"was not seen to load on card {card_id} at {node.address}, which tt-flash did not reset",
        "Power the host off and on, which loads what was written",
    )


def _is_major_downgrade(running: str, wanted: str) -> bool:
    # tt-flash 3.4.7 compares the first parts as they are, and later ones read 80.a.b as a.b.
    return (
        release(running)[:1] > release(wanted)[:1] or compare_versions(running.split(".")[0], wanted.split(".")[0]) > 0
    )
