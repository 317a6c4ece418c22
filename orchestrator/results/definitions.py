"""What a workload was in each run, so that results of different work are never pooled in silence."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.results.run import Facts

Definition = dict[str, Any]  # by the key of the experiment's file, or the name of a file that it runs
# A change in one of these keys makes it other work. A change in another key may be the very cause that a user seeks.
THE_WORK = ("builtin", "command", "function", "params", "metrics", "results", "duration", "together", "per")


def definitions(run: Facts) -> dict[str, Definition]:
    """Return the definition of each workload of the run, by name."""
    experiment, found = run.experiment, {}
    for name, workload in experiment.workloads.items():
        own = experiment.definition(name) | {"iterations": workload.iterations}
        paths = [workload.file.on()] if workload.file else []
        if command := workload.command:
            paths += (os.path.normpath(os.path.join(command.folder, argument)) for argument in command.argv)
        found[name] = own | {os.path.basename(path): run.file_hashes[path] for path in paths if path in run.file_hashes}
    return found


def changed_definitions(runs: Sequence[tuple[str, Facts]]) -> Iterator[tuple[str, list[str]]]:
    """Yield a sentence and the keys that differ, for each change of definition from one named run to the next."""
    known = [(name, definitions(run)) for name, run in runs]
    changes = defaultdict(list)
    for workload in dict.fromkeys(workload for _, found in known for workload in found):
        for (a, before), (b, after) in itertools.pairwise(
            (n, found[workload]) for n, found in known if workload in found
        ):
            if keys := tuple(key for key in after if key in before and before[key] != after[key]):
                changes[a, b, keys].append(workload)
    for (a, b, keys), names in changes.items():
        yield f"The definition of {', '.join(names)} changed between {a} and {b} ({', '.join(keys)}).", list(keys)
