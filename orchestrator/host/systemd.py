"""Where systemd would end what must outlive a login, or remove what must outlive a run."""

import os
import pwd
import re
import shlex
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.files import state_root

THIS_MACHINE = "this machine"
_LIMIT_S = 3
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_TIMER = "/etc/systemd/system/systemd-tmpfiles-clean.timer"


@dataclass(frozen=True)
class _Rule:
    kind: str
    path: str
    age: str
    file: str

    def names(self, folder: Path) -> bool:
        parts = Path(self.path).parts
        return len(parts) == len(folder.parts) and all(map(fnmatchcase, folder.parts, parts))


def driver_warnings() -> list[str]:
    return [f"{THIS_MACHINE}: {warning}"] if (warning := logout_warning(remote=False)) else []


def logout_warning(*, remote: bool) -> str | None:
    """Return a warning if a logout would end this process and all that it starts. `setsid` does not leave a cgroup."""
    if not _is_running():
        return None
    cgroups = Path("/proc/self/cgroup").read_text()
    if not (owner := re.search(r"/user-(\d+)\.slice/(session-|user@)", cgroups)):
        return None
    user = _user_name(int(owner[1]))  # under sudo, still the one who logged in
    loss = "end a flash if the driver's login is cut" if remote else "end a detached run or a flash when you log out"
    linger = f"`loginctl enable-linger {user}`"
    if owner[2] == "user@":
        lingers = os.path.exists(f"/var/lib/systemd/linger/{user}")
        return None if lingers else f"systemd would {loss}, since it stops your user manager then. Run {linger}."
    if not _kills_sessions_of(user):  # lingering does not spare a session
        return None
    fix = f"Add {user} to KillExcludeUsers in /etc/systemd/logind.conf, and restart systemd-logind"
    own_fix = "" if remote else f"; or run {linger}, and start gridsoak under `systemd-run --user --scope`"
    return f"systemd would {loss} (KillUserProcesses). {fix}{own_fix}."


def ageing_warning() -> str | None:
    if not _is_running() or os.path.realpath(_TIMER) == os.devnull:
        return None
    root, rules = state_root().resolve(), _rules()
    for folder in (root / "gridsoak", root / f"gridsoak-{os.getuid()}"):
        if rule := _ageing(folder, rules):
            line = f'x "{root}/gridsoak*"' if " " in str(root) else f"x {root}/gridsoak*"
            return (
                f"systemd removes files from {folder} after {rule.age} ({rule.file}), even a lease or the note of an "
                f"unfinished flash. Put the line `{line}` in /etc/tmpfiles.d/gridsoak.conf."
            )
    return None


def _is_running() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) has it


def _ask(*argv: str) -> str:
    """Return a command's output, or an empty text if it can't be run, so that no warning follows."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _kills_sessions_of(user: str) -> bool:
    """Return whether logind kills this user's processes at logout, by the rule of logind.conf(5).

    The running logind is asked, since it knows its drop-ins and its compiled default.
    """
    answer = _ask("busctl", "get-property", *_LOGIND, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    if len(lines := answer.splitlines()) != 3:
        return False
    only, excluded = (shlex.split(line)[2:] for line in lines[1:])  # each line reads like: as 2 "ann" "bob"
    return user not in (excluded or ["root"]) and (user in only if only else lines[0] == "b true")


def _rules() -> list[_Rule]:
    """Return the tmpfiles rules in order of priority. systemd itself leaves out overridden and masked files."""
    rules, file = [], ""
    for line in _ask("systemd-tmpfiles", "--cat-config").splitlines():
        if re.fullmatch(r"# /\S+/tmpfiles\.d/\S+\.conf", line):
            file = line[2:]
        words = [word.strip("\"'") for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line)]
        if len(words) > 1 and words[0][:1].isalpha() and "!" not in words[0]:  # cleaning skips the lines for boot
            path = words[1].replace("%V", "/var/tmp").replace("%T", "/tmp")
            rules.append(_Rule(words[0][0], path, words[5] if len(words) > 5 else "-", file))
    return rules


def _ageing(folder: Path, rules: list[_Rule]) -> _Rule | None:
    """Return the rule by which systemd removes old files from this folder, if there is one.

    Cleaning goes down from a folder with an age, and stops at a mount and at any path with a line of its own.
    """
    for each in (folder, *folder.parents):
        own = [rule for rule in rules if rule.names(each)]
        made = [rule for rule in own if rule.kind in "dDvqQC"][:1]  # a second for one path is ignored
        for rule in (*made, *(rule for rule in own if rule.kind in "exX")):
            if rule.age not in ("-", "infinity"):
                return rule
        if os.path.ismount(each) or (own and not any(rule.kind == "X" for rule in own)):  # X spares no contents
            return None
    return None
