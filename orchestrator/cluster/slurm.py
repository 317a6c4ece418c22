"""The nodes of the Slurm job that the driver is in, reached through `srun`."""

import math
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping

from orchestrator.cluster.login import GREET_LIMIT_S, Login, run_here
from orchestrator.cluster.messages import HostDown
from orchestrator.host import slurm_job
from orchestrator.host.process.output import last_line
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Host

SPARE_SHARE, MAX_SPARE_S = 0.25, 120.0  # how much of the job's time is kept for the report and `on_finish`
_ENDED = ("COMPLETING", "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "FAILED", "NODE_FAIL", "DEADLINE")
_NO_ANSWER = re.compile(r"launch .*failed.*: (Communication connection failure|Socket timed out)")
_PARTS_OF_A_GPU = ("mps", "shard")  # resources that leave the rest of the GPU to other jobs
# srun would read these as its own options, or hand the first node's GPUs on to the others.
_NOT_FOR_A_STEP = re.compile(
    r"SLURM_(NTASKS|NPROCS|NNODES|TASKS_PER|CPUS_PER|GPUS|GRES|GPU_BIND|TRES_|CPU_BIND|DISTRIBUTION"
    r"|LABELIO|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO|MPI_TYPE|EXCLUSIVE|EXACT|STEP_)|SRUN_"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def allocated_nodes() -> list[str]:
    if not (lists := slurm_job.of_each_component("SLURM_JOB_NODELIST")) or not slurm_job.job_id():
        raise InputError("the hosts are Slurm's, and this is in no Slurm job. Start it with sbatch, or inside salloc.")
    if (task := os.getenv("SLURM_PROCID", "0")) != "0":
        raise InputError(f"this is task {task} of srun, and one driver serves all nodes. Start gridsoak without srun.")
    nodes = Counter(node for each in lists for node in _ask_or_refuse("scontrol", "show", "hostnames", each).split())
    if twice := [node for node, times in nodes.items() if times > 1]:
        raise InputError(
            f"{twice[0]} is in two components of this Slurm job, and a worker can have the devices of only one. "
            "Give each component nodes of its own, as --exclusive does."
        )
    return list(nodes)


def usable_time_s() -> float:
    try:
        left_s = min(map(_seconds, _of_own_job("%L")), default=math.inf)
    except HostDown as down:
        raise InputError(f"cannot ask Slurm about this job: {down}") from None
    return max(1.0, left_s - min(MAX_SPARE_S, SPARE_SHARE * left_s))


def job_has_ended() -> bool:
    """Return whether Slurm says that the job has ended. A controller that does not answer proves nothing.

    This has to be asked, because salloc does not signal its command when the job ends.
    """
    try:
        return any(state in _ENDED for state in _of_own_job("%T"))
    except HostDown as down:
        return "Invalid job id" in str(down)


def _of_own_job(format: str) -> list[str]:
    """Return one squeue field for each component of this job. Other tasks of its array are left out."""
    own = slurm_job.of_each_component("SLURM_JOB_ID")
    said = _ask("squeue", "--noheader", "--states=all", "--jobs", os.environ["SLURM_JOB_ID"], f"--format=%A {format}")
    return [value for job, value in re.findall(r"(?m)^(\d+) (\S+)", said) if job in own]


def _seconds(time_left: str) -> float:
    if not (match := re.match(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", time_left)):
        return math.inf
    return sum(int(amount or 0) * size for amount, size in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))


def _ask(*argv: str) -> str:
    try:
        return slurm_job.ask(*argv)
    except slurm_job.SlurmError as error:
        raise HostDown(str(error)) from None


def _ask_or_refuse(*argv: str) -> str:
    try:
        return _ask(*argv)
    except HostDown as down:
        raise InputError(f"cannot ask Slurm about this job: {down}") from None


class Srun(Login):
    fix = "The nodes need the driver's Python at the same path, as on a shared home."
    private = False

    def __init__(self, host: Host, environ: Mapping[str, str]) -> None:
        """`environ` must be the user's environment, since the hub's own holds the cluster's token."""
        super().__init__(host)
        self.environ = {name: value for name, value in environ.items() if not _NOT_FOR_A_STEP.match(name)}

    def argv(self, script: str) -> list[str]:
        """Return the srun command that runs the script in a step with all that the job has on this node."""
        share = self._share()
        step = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={self.host.name}", "--overlap", "--whole"]
        step.append("--mem=0")  # all of the job's memory, even if another step has it
        step += ["--cpu-bind=none", "--mpi=none", "--export=ALL", "--chdir=/", "--job-name=gridsoak", "--quiet"]
        if share.component is not None:
            step.append(f"--het-group={share.component}")
        # With no --gres, a step asks one node for the whole job's. With one, it may open only what that names.
        wanted = {name: kinds for name, kinds in share.resources.items() if name not in _PARTS_OF_A_GPU}
        resources = ",".join(self._spelled(step, name, kinds) for name, kinds in wanted.items())
        if "gpu" not in wanted and not self._may_use_any_gpu():
            script = f"export CUDA_VISIBLE_DEVICES=; {script}"
        return [*step, f"--gres={resources or 'none'}", "sh", "-c", script]

    def _spelled(self, step: list[str], name: str, kinds: Mapping[str, int]) -> str:
        """Return the `--gres` text for one resource.

        Several types, such as whole GPUs and MIG slices, must be either named one by one or counted together. Which of
        the two Slurm accepts depends on how the job came by them, and `scontrol` shows both alike, so the first is
        tried.
        """
        together = f"{name}:{sum(kinds.values())}"
        if len(kinds) == 1:
            return together
        by_type = ",".join(f"{kind}:{amount}" for kind, amount in kinds.items())
        tried = run_here([*step, f"--gres={by_type}", "true"], GREET_LIMIT_S, self.environ)
        return together if "Invalid generic resource" in tried.stderr else by_type

    def _share(self) -> slurm_job.Share:
        try:
            share = slurm_job.share_of(self.host.name)
        except slurm_job.SlurmError as error:
            raise HostDown(str(error)) from None
        if share is None:
            raise HostDown("it is no node of this Slurm job: it has gone down, or --nodelist did not ask for it")
        return share

    def _may_use_any_gpu(self) -> bool:
        """Return whether Slurm manages no GPUs on this node, and the job has the whole node."""
        return "gpu" not in self._node("%G") and not slurm_job.why_node_is_shared(self.host.name)

    def python(self) -> str:
        return f"python={shlex.quote(sys.executable)}"

    def address(self) -> str:
        return self._node("%o")

    def check(self, done: "subprocess.CompletedProcess[str]") -> None:
        if done.returncode and not re.search("Exited with exit code", done.stderr):
            raise HostDown(last_line(done.stderr) or "srun failed")

    def is_down(self) -> bool:
        """Return whether the node is down. A cancelled job ends its steps too, and that is no fault of the node."""
        try:
            if re.search(r"down|\*", self._node("%T")):
                return True
            tried = run_here(self.argv("true"), GREET_LIMIT_S, self.environ)  # Slurm itself notices after minutes
            return bool(_NO_ANSWER.search(tried.stderr))
        except HostDown:
            return False

    def _node(self, format: str) -> str:
        said = _ask("sinfo", "--noheader", "--all", "--Node", "--nodes", self.host.name, "--format", format)
        if not (first := said.partition("\n")[0].strip()):
            raise HostDown("`sinfo` does not list it")
        return first
