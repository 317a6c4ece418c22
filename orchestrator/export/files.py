"""An export's copies of logs and of the files that attempts wrote."""

import gzip
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from orchestrator.export.redaction import Redaction
from orchestrator.results.folder import JOURNAL, mode_for_copy

MAX_UNPACKED_BYTES = 256 * 2**20
_GZIP = b"\x1f\x8b\x08"
# Formats whose content can't be searched, wherever they begin in a file: an archive may hold them.
_PACKED = (
    b"PK\x03\x04",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"1AY&SY",
    b"\x04\x22\x4d\x18",
    b"\x89PNG\r\n",
)
_PACKED_AT_START = (_GZIP, b"PAR1", b"%PDF", b"\xff\xd8\xff", b"GIF8", b"\x89HDF", b"RIFF", b"\x78\x9c")
_TAR = slice(257, 262)

NAMES_ANOTHER = "it is no text, and may hold another machine's name, an address or a secret"
CANNOT_SEARCH = "it is packed, so it can't be searched for names"
OF_A_JOB = "other machines took part in that job"


class Copies:
    """Writes into `stage`, under the paths that the redacted tables give."""

    def __init__(self, folder: Path, stage: Path, redaction: Redaction, with_unchecked: bool) -> None:
        self._folder, self._stage, self._redaction, self._with_unchecked = folder, stage, redaction, with_unchecked
        self.mode = mode_for_copy(folder / JOURNAL, folder, stage.parent)  # the widest that the zip may have
        self.left_out: dict[str, list[str]] = defaultdict(list)  # by the reason

    def write(self, name: str, content: bytes) -> None:
        (self._stage / name).parent.mkdir(parents=True, exist_ok=True)
        (self._stage / name).write_bytes(content)

    def log(self, sources: Iterable[str], name: str, remarks: Iterable[str] = ()) -> None:
        """Write the redacted logs as one file. It is written even if empty, since a table or the page names it."""
        logs = (self._read(source) for source in sources)
        text = "".join(self._redaction.text(log.decode(errors="replace")) for log in logs if log)
        lines = [text.removesuffix("\n") or "--- no log", *(f"--- {remark}" for remark in remarks)]
        self.write(name, "".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def folder(self, source: str, name: str, parts: Iterable[str]) -> None:
        """Copy the subfolders `parts` of an attempt's folder, redacted."""
        (self._stage / name).mkdir(parents=True, exist_ok=True)
        for part in parts:
            for root, folders, files in os.walk(self._folder / source / part):
                for path in (Path(root, each) for each in (*files, *folders)):
                    inside = self._redaction.text(str(path.relative_to(self._folder / source)))
                    if path.is_symlink() or not path.is_dir():
                        self.file(str(path.relative_to(self._folder)), f"{name}/{inside}")

    def file(self, source: str, name: str) -> None:
        name = name.encode(errors="replace").decode()  # a zip's names are Unicode
        if (content := self._read(source)) is None:
            self.left_out["it is no plain file of the run, or can't be read"].append(name)
            return
        while (self._stage / name).exists():  # two names may differ only in what was hidden
            name += "_"
        if isinstance(checked := self._checked(content), str):
            self.left_out[checked].append(name)
        else:
            self.write(name, checked)

    def _read(self, source: str) -> bytes | None:
        path = self._folder / source
        try:
            if path.is_symlink() or not (path.is_file() and path.resolve().is_relative_to(self._folder.resolve())):
                return None
            self.mode &= mode_for_copy(path, self._folder, self._stage.parent)
            return path.read_bytes()
        except OSError:
            return None

    def _checked(self, content: bytes) -> bytes | str:
        """Return the content as it may be exported, or else a text that says why it may not be."""
        if content.startswith(_GZIP) and (unpacked := _unpacked(content)) is not None:
            checked = self._checked(unpacked)
            return checked if isinstance(checked, str) else gzip.compress(checked, mtime=0)
        is_packed = content.startswith(_PACKED_AT_START) or content[_TAR] == b"ustar"
        if (is_packed or any(mark in content for mark in _PACKED)) and not self._with_unchecked:
            return CANNOT_SEARCH
        if b"\0" not in content and not is_packed:
            return self._redaction.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        # Replacing a name would shift the rest of a binary file, so it is only searched. Dropping zeros covers UTF-16.
        content = self._redaction.secrets.hide_in_file(content)
        views = (each.decode("ascii", "replace") for each in (content, content.replace(b"\0", b"")))
        may_go = self._with_unchecked or all(self._redaction.text(view) == view for view in views)
        return content if may_go else NAMES_ANOTHER


def _unpacked(content: bytes) -> bytes | None:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            unpacked = file.read(MAX_UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        return None
    return unpacked if len(unpacked) <= MAX_UNPACKED_BYTES else None
