"""Looking at, and holding, the processes that a test has started."""

import contextlib
import os
import signal
from pathlib import Path

from harness import wait_until


def state(pid):
    """The letter that ps shows; a process that is gone counts as a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(stat.read_text().rpartition(") ")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def resources(pid):
    """How many descriptors it has, and how many mappings of rings."""
    return len(os.listdir(f"/proc/{pid}/fd")), Path(f"/proc/{pid}/maps").read_text().count("memfd:dyn-")


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state(pid) == "T")
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
