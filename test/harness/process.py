"""Runs one command under a time limit, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Optional, Sequence

OUTPUT_LIMIT = 1 << 20


@dataclass
class Outcome:
    status: Optional[int]  # None after a timeout
    output: str
    seconds: float


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found


def kill_tree(root: int) -> None:
    """Hydra gives each rank a session of its own, so a signal to the group would miss them."""
    for pid in descendants(root):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def kill_children() -> None:
    for pid in descendants(os.getpid())[1:]:
        kill_tree(pid)


def run(command: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float) -> Outcome:
    """ENV adds to our own environment. The output holds stdout and stderr."""
    start = time.monotonic()
    status: Optional[int] = None
    with tempfile.TemporaryFile() as output:
        # mpiexec can die of SIGPIPE when it forwards an end of file to ranks that have exited,
        # so its input is a pipe that stays open.
        with subprocess.Popen(command, env={**os.environ, **env}, cwd=cwd, stdin=subprocess.PIPE,
                              stdout=output, stderr=output) as process:
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                pass
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)
        output.seek(0)
        text = output.read(OUTPUT_LIMIT).decode(errors="replace")
    return Outcome(status, text, time.monotonic() - start)
