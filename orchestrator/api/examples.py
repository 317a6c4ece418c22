"""The ready experiments that ship with gridsoak."""

import re
import shutil
from pathlib import Path

from orchestrator.model.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"


def summaries() -> dict[str, str]:
    """Return the name of each ready experiment, with the first line of its file."""
    return {
        path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in sorted(FOLDER.glob("*.yaml"))
    }


def copy(name: str, destination: Path) -> list[Path]:
    """Copy an experiment, and the ready files that it names or that share its name. No file is ever overwritten."""
    stem = name.removesuffix(".yaml")
    if stem not in summaries():
        raise InputError(f"there is no ready experiment {name!r}. {suggest(stem, summaries())}")
    main = FOLDER / f"{stem}.yaml"
    if (destination / main.name).exists():
        raise InputError(f"{destination / main.name} is there already. Move it aside, or use another folder.")
    words = set(re.findall(r"[\w.-]+", re.sub(r"#.*", "", main.read_text("utf-8"))))
    others = (path for path in sorted(FOLDER.iterdir()) if path != main)
    named = [path for path in others if path.name in words or path.name.startswith(f"{stem}.")]
    try:
        return [
            Path(shutil.copyfile(p, destination / p.name))
            for p in (main, *named)
            if not (destination / p.name).exists()
        ]
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}.") from None
