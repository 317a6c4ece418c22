"""The files whose change would make a run's later attempts differ from its earlier ones."""

import contextlib
import hashlib
import os

from orchestrator.model.experiment import Experiment

MAX_HASHED_BYTES = 256 * 1024**2


def file_hashes(experiment: Experiment) -> dict[str, str]:
    functions = [workload.file.on() for workload in experiment.workloads.values() if workload.file]
    hashes = {}
    for path in filter(None, (experiment.source, experiment.lab.source, *experiment.files, *functions)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if os.path.getsize(path) <= MAX_HASHED_BYTES:
                hashes[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes
