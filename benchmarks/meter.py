"""Runs a command and prints, as JSON, what its whole process tree used.

It is a process of its own, and a small one, because a child's peak RSS starts at its parent's size.
"""

import contextlib
import ctypes
import json
import os
import resource
import subprocess
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    if sys.platform == "linux":
        # Adopt orphans, whose CPU time would otherwise be credited to init.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = time.monotonic()
    status = subprocess.call(command, stdout=sys.stderr)
    with contextlib.suppress(ChildProcessError):
        while True:  # Until none is left. The caller bounds the run.
            os.wait()
    wall_s = time.monotonic() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"cpu_s": usage.ru_utime + usage.ru_stime, "wall_s": wall_s, "peak_bytes": peak_bytes}))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
