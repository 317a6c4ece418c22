"""A real git repository whose program fails by chance from some commit on."""

import subprocess

# It fails in so many of 100 attempts. The draw comes from its arguments, so a test has the same luck every time.
PROGRAM = """#!/bin/sh
echo "step 1"
test $(($(echo "{number} $*" | cksum | cut -d' ' -f1) % 100)) -ge {percent}
"""


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *who, *arguments], text=True).strip()


def make_repository(folder, size, fails, broken=()):
    """Returns the commits, oldest first. `fails` has the percentages by commit, and the first is tagged v1.0."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    commits = []
    for number in range(size):
        (folder / "repro.sh").write_text(PROGRAM.format(number=number, percent=fails.get(number, 0)))
        step = "$(error it does not compile)" if number in broken else "install repro.sh repro"
        (folder / "Makefile").write_text(f"repro:\n\t{step}\n")
        git(folder, "add", ".")
        git(folder, "commit", "-q", "-m", f"Change {number}")
        commits.append(git(folder, "rev-parse", "HEAD"))
    git(folder, "tag", "v1.0", commits[0])
    return commits
