"""The driver's files that remote hosts need. No shared file system is assumed."""

import os
from pathlib import Path

from orchestrator.host.scratch import Shipment
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment

MAX_BYTES = 256 * 1024**2
MAX_FILES = 10_000
_LEFT_BEHIND = {".git", "__pycache__"}


def listing(experiment: Experiment) -> list[Path]:
    files: list[Path] = []
    size = 0
    for top in map(Path, experiment.files):
        for path in top.rglob("*") if top.is_dir() else [top]:
            if path.is_file() and not _LEFT_BEHIND.intersection(path.relative_to(top).parts):
                files.append(path)
                size += path.stat().st_size
                if size > MAX_BYTES or len(files) > MAX_FILES:
                    raise InputError(
                        f"with {top}, the files to ship pass {MAX_BYTES // 1024**2} MiB or {MAX_FILES:,} files. "
                        "Copy it to the hosts yourself, and name it by its absolute path there."
                    )
    return files


def pack(experiment: Experiment) -> Shipment:
    folders = {command.folder for command in experiment.commands()}
    folders |= {workload.cwd.on() for workload in experiment.workloads.values() if workload.cwd.shipped}
    folders |= {workload.cwd.folder for workload in experiment.workloads.values()}
    try:
        files = {str(path): (path.read_bytes(), os.stat(path).st_mode & 0o777) for path in listing(experiment)}
    except OSError as error:
        raise InputError(f"cannot read {error.filename} to ship it: {error.strerror}.") from None
    return {**dict.fromkeys(folders, (None, 0)), **files}
