"""Prints and logs results, and remembers the failures for --failed."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Callable, Mapping, NoReturn, Optional, Sequence

from harness import HarnessError
from harness.process import Outcome, kill_children

SHOWN_LINES = 25


def shell_line(command: Sequence[str], env: Mapping[str, str]) -> str:
    """The command as someone would type it."""
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in env.items()),
                     shlex.join(command)])


def earlier_failures(work: Path) -> set[str]:
    path = work / "failed"
    return set(path.read_text().splitlines()) if path.exists() else set()


class Report:
    def __init__(self, work: Path, verbose: bool) -> None:
        self._work = work
        self._verbose = verbose
        self._log = (work / "log").open("w", buffering=1)
        self._passed = 0
        self._failed: list[str] = []
        self._excused = 0

    def result(self, name: str, command: str, outcome: Outcome, problem: Optional[str]) -> None:
        """A test has passed if there is no problem."""
        line = f"{'FAIL' if problem else 'ok':5} {outcome.seconds:6.1f} s  {name}"
        line += f": {problem}" if problem else ""
        details = [f"$ {command}", *outcome.output.splitlines()]
        print(line, *details, sep="\n      ", file=self._log)
        if not self._verbose:
            if len(details) > SHOWN_LINES:
                details[SHOWN_LINES:] = [f"... the rest is in {self._log.name}"]
            if not problem:
                details = []
        print(line, *details, sep="\n      ", flush=True)
        if problem:
            self._failed.append(name)
        else:
            self._passed += 1
        self._remember(name, problem is not None)

    def excuse(self, name: str, label: str, reason: str) -> None:
        """A test that counts neither way, and why."""
        for stream in sys.stdout, self._log:
            print(f"{label:15} {name}: {reason}", file=stream, flush=True)
        self._excused += 1
        self._remember(name, False)

    def finish(self) -> int:
        """Prints the totals and returns the exit status."""
        lines = [f"failed: {name}" for name in self._failed]
        if self._excused:
            lines.append(f"{self._excused} known to fail or not run, for the reasons above")
        lines.append(f"{self._passed} passed, {len(self._failed)} failed")
        for stream in sys.stdout, self._log:
            print(*lines, sep="\n", file=stream)
        return 1 if self._failed else 0

    def _remember(self, name: str, failed: bool) -> None:
        names = earlier_failures(self._work)
        if failed != (name in names):
            names ^= {name}
            (self._work / "failed").write_text("".join(f"{each}\n" for each in sorted(names)))


def run_main(main: Callable[[], int]) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except HarnessError as error:
        sys.exit(f"{sys.argv[0]}: {error}")
    except KeyboardInterrupt:
        kill_children()
        sys.exit(130)
