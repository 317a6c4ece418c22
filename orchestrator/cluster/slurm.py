"""The nodes of the Slurm job that the driver is in, reached through `srun`."""

import math
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping

from orchestrator.cluster.login import GREET_LIMIT_S, Login, run_here
from orchestrator.cluster.messages import HostDown
from orchestrator.host.process.output import last_line
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Host

SPARE_SHARE, MAX_SPARE_S = 0.25, 120.0  # of the job's time, for the report and `on_finish`
_ENDED = ("COMPLETING", "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "FAILED", "NODE_FAIL", "DEADLINE")
_NO_ANSWER = re.compile(r"launch .*failed.*: (Communication connection failure|Socket timed out)")
# srun would read these as its own options, or hand the first node's GPUs on to the others.
_NOT_FOR_A_STEP = re.compile(
    r"SLURM_(NTASKS|NPROCS|NNODES|TASKS_PER|CPUS_PER|GPUS|GRES|GPU_BIND|TRES_|CPU_BIND|DISTRIBUTION"
    r"|LABELIO|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO|MPI_TYPE|EXCLUSIVE|EXACT|STEP_)|SRUN_"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def allocated_nodes() -> list[str]:
    if not (nodes := os.getenv("SLURM_JOB_NODELIST")) or not os.getenv("SLURM_JOB_ID"):
        raise InputError("the hosts are Slurm's, and this is in no Slurm job. Start it with sbatch, or inside salloc.")
    if (task := os.getenv("SLURM_PROCID", "0")) != "0":
        raise InputError(f"this is task {task} of srun, and one driver serves all nodes. Start gridsoak without srun.")
    return _ask_or_refuse("scontrol", "show", "hostnames", nodes).split()


def usable_time_s() -> float:
    left = _ask_or_refuse("squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--format", "%L").strip()
    if not (match := re.match(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", left)):
        return math.inf
    left_s = sum(int(amount or 0) * size for amount, size in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))
    return max(1.0, left_s - min(MAX_SPARE_S, SPARE_SHARE * left_s))


def job_has_ended() -> bool:
    """salloc does not signal its command then. A controller that does not answer proves nothing."""
    try:
        state = _ask("squeue", "--noheader", "--states=all", "--jobs", os.environ["SLURM_JOB_ID"], "--format", "%T")
    except HostDown as down:
        return "Invalid job id" in str(down)
    return state.strip() in _ENDED


def _ask(*argv: str) -> str:
    if (done := run_here(argv, GREET_LIMIT_S)).returncode:
        raise HostDown(f"`{argv[0]}` failed: {last_line(done.stderr)}")
    return done.stdout


def _ask_or_refuse(*argv: str) -> str:
    try:
        return _ask(*argv)
    except HostDown as down:
        raise InputError(f"cannot ask Slurm about this job: {down}") from None


class Srun(Login):
    fix = "The nodes need the driver's Python at the same path, as on a shared home."
    private = False

    def __init__(self, host: Host, environ: Mapping[str, str]) -> None:
        """`environ` is the user's: the hub's own has the token."""
        super().__init__(host)
        self.environ = {name: value for name, value in environ.items() if not _NOT_FOR_A_STEP.match(name)}

    def argv(self, script: str) -> list[str]:
        """A step with all that the job has on that node."""
        gpus = self._gpus()
        step = ["--nodes=1", "--ntasks=1", f"--nodelist={self.host.name}", "--overlap", "--whole", "--cpu-bind=none"]
        step += [f"--gres=gpu:{gpus}" if gpus else "--gres=none"]  # else it asks one node for the whole job's
        options = ["--mpi=none", "--export=ALL", "--chdir=/", "--job-name=gridsoak", "--quiet"]
        return ["srun", *step, *options, "sh", "-c", script if gpus else f"{self._hide_gpus()}; {script}"]

    def _gpus(self) -> int:
        """How many the job has on this node."""
        details = _ask("scontrol", "--details", "show", "job", os.getenv("SLURM_JOB_ID", "0"))
        for nodes, rest in re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=(.*)", details):
            if self.host.name in _ask("scontrol", "show", "hostnames", nodes).split():
                return sum(map(int, re.findall(r"\bgpu(?::[^:(,]+)?:(\d+)\(", rest)))
        raise HostDown("it is no node of this Slurm job: it has gone down, or --nodelist did not ask for it")

    def _hide_gpus(self) -> str:
        """Unless Slurm hands out none there, and the job has the whole node."""
        cpus, resources = self._node("%c|%G").split("|", 1)
        whole = "false" if "gpu" in resources else f'[ "${{SLURM_CPUS_ON_NODE:-0}}" -ge {int(cpus)} ]'
        return f"{whole} || export CUDA_VISIBLE_DEVICES="

    def python(self) -> str:
        return f"python={shlex.quote(sys.executable)}"

    def address(self) -> str:
        return self._node("%o")

    def check(self, done: "subprocess.CompletedProcess[str]") -> None:
        if done.returncode and not re.search("Exited with exit code", done.stderr):
            raise HostDown(last_line(done.stderr) or "srun failed")

    def is_down(self) -> bool:
        """A job that is cancelled ends its steps too, and that is no fault of the node."""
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
