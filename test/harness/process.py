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


class Running:
    """A command that has been started. ENV adds to our own environment."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        self._start = time.monotonic()
        with contextlib.ExitStack() as stack:
            self._output = stack.enter_context(tempfile.TemporaryFile())
            # A peer's mpiexec can die of SIGPIPE when it forwards an end of file to ranks that have
            # exited, so the input is a pipe that stays open.
            self._process = stack.enter_context(subprocess.Popen(
                command, env={**os.environ, **env}, cwd=cwd, stdin=subprocess.PIPE,
                stdout=self._output, stderr=self._output))
            stack.callback(self._kill)
            self._stack = stack.pop_all()
        self.pid = self._process.pid

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _kill(self) -> None:
        if self._process.poll() is None:
            kill_tree(self._process.pid)
            self._process.wait()

    def finish(self, timeout: float) -> Outcome:
        """The output holds stdout and stderr."""
        status: Optional[int] = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(timeout)
        self._kill()
        self._output.seek(0)
        text = self._output.read(OUTPUT_LIMIT).decode(errors="replace")
        return Outcome(status, text, time.monotonic() - self._start)


def run(command: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float) -> Outcome:
    with Running(command, env, cwd) as running:
        return running.finish(timeout)
