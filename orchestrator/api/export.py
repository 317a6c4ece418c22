"""`export`: some machines' evidence, for their vendor."""

import os
import tempfile
import zipfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from orchestrator.api.choice import choose
from orchestrator.export.contents import write_contents
from orchestrator.files import replacing
from orchestrator.model.device import file_name
from orchestrator.model.errors import InputError
from orchestrator.model.words import listing, natural
from orchestrator.results.catalogue import named_run
from orchestrator.results.folder import with_entry
from orchestrator.results.history import read_history
from orchestrator.results.run import open_run
from orchestrator.results.stored import stored_run


@dataclass(frozen=True)
class Export:
    path: Path
    hosts: list[str]  # the hosts that it is about, and names
    left_out: list[str]  # what it lacks of their evidence, a sentence each
    still_named: list[str]  # other machines' names that can't be told from other words, and so stay in running text

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, select: str, unchecked: bool = False
) -> Export:
    """Write the evidence of the machines that `select` chooses, as `-k` would, into a new zip that names no other.

    `unchecked` takes in what can't be fully searched for names: the output of jobs across hosts, and binary files.
    """
    folder = named_run(run)
    history, opened = read_history(folder), stored_run(folder)
    # A driver wrote to the run between the two reads.
    if not opened or opened.updated_at != datetime.fromtimestamp(history.updated_at, UTC):
        opened = open_run(folder, history)
    choice = choose(opened, select)
    if choice.devices and all(name in history.devices and history.devices[name].replaced_by for name in choice.devices):
        # Its vendor needs the faults as they were shown, beside the peers and in the jobs of that time.
        history = read_history(folder, while_present=choice.devices)
        later = f"All that came after {listing(choice.devices)} was replaced."
        choice = choose(opened := replace(open_run(folder, history), notes=(later,)), select)
    hosts = sorted(choice.hosts, key=natural)
    path = Path(f"{file_name(opened.experiment.name if len(hosts) > 1 else hosts[0])}.zip" if out is None else out)
    if os.path.lexists(path):
        raise InputError(f"{path} is there already. Give --out a new file.")
    try:
        # The files are staged beside the zip, where there is known to be room. Only the owner can enter that folder.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as stage:
            written = write_contents(Path(stage), history, opened, choice, unchecked)
            with replacing(path, at_most=written.mode) as file:
                _pack(Path(stage), file)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}. Give --out another place.") from None
    return Export(path, hosts, written.left_out, written.still_named)


def _pack(stage: Path, file: BinaryIO) -> None:
    """Write the staged files into the zip, in such a way that they unpack with the zip's own permissions."""
    mode = os.fstat(file.fileno()).st_mode & 0o666
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(stage.rglob("*")):
            path.chmod(with_entry(mode | 0o600) if path.is_dir() else mode | 0o600)
            archive.write(path, path.relative_to(stage))
