"""on_terminal.py PROGRAM ARGUMENT...: runs it with a terminal for its output, and passes that output on.

The terminal is not the program's controlling one, so it can send no signal. This file is run by its path.
"""

import contextlib
import os
import subprocess
import sys
import tty


def main(argv: list[str]) -> int:
    try:
        ours, theirs = os.openpty()
    except OSError:  # a container may have no terminals, and a reset that says less is better than none
        os.execvp(argv[0], argv)
    tty.setraw(theirs)
    program = subprocess.Popen(argv, stdout=theirs, stderr=theirs, close_fds=False)  # it keeps the leases too
    os.close(theirs)
    with contextlib.suppress(OSError):  # a terminal raises this once its last writer has gone
        while chunk := os.read(ours, 65536):
            os.write(1, chunk)
    code = program.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
