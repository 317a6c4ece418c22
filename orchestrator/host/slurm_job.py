"""What the Slurm job that this process is in has on a node, and whether other jobs may be there too."""

import os
import re
import subprocess
from dataclasses import dataclass

ASK_LIMIT_S = 60


class SlurmError(Exception):
    """One of Slurm's tools gave no answer. The message is for the user."""


@dataclass(frozen=True)
class Share:
    """What a job has on one node."""

    component: int | None  # the component's number, in a heterogeneous job
    cpus: int
    resources: dict[str, dict[str, int]]  # Slurm's generic resources, as in {"gpu": {"gpu:h100": 2}}
    oversubscribed: bool  # other jobs may be given the same CPUs


def job_id() -> str | None:
    return os.getenv("SLURM_JOB_ID")


def of_each_component(variable: str) -> list[str]:
    """Return a variable's value for each component of the job.

    In a heterogeneous job, the plain one covers only one.
    """
    values = [value for name, value in sorted(os.environ.items()) if re.fullmatch(rf"{variable}_HET_GROUP_\d+", name)]
    return values or [value for value in [os.getenv(variable)] if value]


def share_of(node: str) -> Share | None:
    """Return what the job has on a node, or None if it does not have that node or has it no longer."""
    for job in of_each_component("SLURM_JOB_ID"):
        # Slurm adds the job's other components, or the other tasks of its array.
        for record in re.split(r"(?m)^(?=JobId=)", ask("scontrol", "--details", "show", "job", job)):
            if _field(record, "JobId") == job:
                for nodes, rest in re.findall(r"(?m)^\s+Nodes=(\S+) (CPU_IDs=.*)", record):
                    if node in ask("scontrol", "show", "hostnames", nodes).split():
                        return _share(record, rest)
    return None


def why_node_is_shared(node: str | None = None) -> str | None:
    """Return why other jobs may be using a node, which is this machine by default.

    Return None outside a job, or if Slurm confirms that the job has the node to itself. The job's variables can't show
    that: they know neither the cores that a site holds back, nor other jobs.
    """
    if not (job := job_id()):
        return None
    if not (node := node or os.getenv("SLURMD_NODENAME")):  # as on the login node, under salloc
        return f"this machine is not known as a node of Slurm job {job}, so others may be using it"
    try:
        if not (share := share_of(node)):
            return f"{node} is no node of Slurm job {job} now, so other jobs may be running there"
        described = ask("scontrol", "show", "node", node)
        cpus = _field(described, "CPUEfctv") or _field(described, "CPUTot")  # the former came with Slurm 22.05
        if not cpus.isdigit() or share.cpus < int(cpus) or share.oversubscribed:
            return f"Slurm job {job} does not have the whole node, so other jobs may be running there"
        # A job that was suspended to make room for this one has no CPUs, and would still be lost.
        listed = ask("squeue", "--noheader", "--all", "--nodelist", node, "--format", "%A %T")
    except SlurmError as error:
        return f"Slurm did not confirm that job {job} has the whole node: {error}"
    states = dict(re.findall(r"(?m)^(\d+) (\S+)", listed))
    if others := [each for each in states if each not in of_each_component("SLURM_JOB_ID")]:
        return f"Slurm job {others[0]} is on the node too"
    return None if "RUNNING" in states.values() else f"Slurm job {job} is not running, so the node may be another's"


def ask(*argv: str) -> str:
    """Run one of Slurm's tools and return its output. Variables that hold a user's own filters are left out."""
    environ = {name: text for name, text in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=ASK_LIMIT_S, env=environ
        )
    except OSError as error:
        raise SlurmError(f"`{argv[0]}` is not installed here, or not on the PATH ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"no answer through `{argv[0]}` in {ASK_LIMIT_S} s") from None
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise SlurmError(f"`{argv[0]}` failed: {last_line}")
    return done.stdout


def _share(record: str, on_node: str) -> Share:
    """Parse a job's share. `on_node` reads like `CPU_IDs=0-3,8 Mem=200 GRES=gpu:h100:2(IDX:0,2),bandwidth(CNT:4)`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", _field(on_node, "CPU_IDs"))
    resources: dict[str, dict[str, int]] = {}
    for resource, detail in re.findall(r"([^,(]+)\(([^)]*)\)", _field(on_node, "GRES")):
        counted = f"{resource}:{detail.removeprefix('CNT:')}" if detail.startswith("CNT:") else resource
        kind, _, amount = counted.rpartition(":")
        if amount.isdigit() and int(amount):
            kinds = resources.setdefault(kind.partition(":")[0], {})
            kinds[kind] = kinds.get(kind, 0) + int(amount)
    component = _field(record, "HetJobOffset")
    return Share(
        component=int(component) if component else None,
        cpus=sum(int(last or first) - int(first) + 1 for first, last in spans),
        resources=resources,
        # A partition can force that, even on a job with --exclusive.
        oversubscribed=_field(record, "OverSubscribe") in ("YES", ""),
    )


def _field(text: str, name: str) -> str:
    found = re.search(rf"(?<!\S){name}=(\S*)", text)
    return found[1] if found else ""
