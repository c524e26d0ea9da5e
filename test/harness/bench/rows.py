"""Runs benchmark programs and reads their rows. A row that fails is reported and then skipped."""

import json
import math
import re
import sys
import time
from dataclasses import dataclass, field, replace
from typing import Optional, Protocol, Sequence

from harness import guest
from harness.bench import LOG
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section
from harness.process import Outcome

# A library that loses this many rows of one program is not asked again.
MOST_FAILURES = 8


@dataclass
class Output:
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    unfinished: Optional[str] = None
    done: bool = False
    version: str = ""


def parse(text: str) -> Output:
    output = Output()
    for line in text.splitlines():
        if line.startswith("library: "):
            output.version = " ".join(line.replace("Version:", "").split()[1:])
        elif re.fullmatch(r'\{"(begin|row|done)": [^{}]*\}', line):
            try:
                members = json.loads(line)
            except ValueError:
                continue  # cut by another rank's output
            output.unfinished = members.get("begin")
            output.done = "done" in members
            if "row" in members:
                output.rows[members.pop("row")] = members
    return output


def cause(outcome: Outcome) -> str:
    if outcome.status is None or "Alarm clock" in outcome.output or "signal 14" in outcome.output:
        return "timed out"
    return "a check failed" if re.search(r"\.[ch]:\d+: rank \d+: ", outcome.output) else "aborted"


def log(job: guest.Job, outcome: Outcome) -> None:
    with LOG.open("a") as file:
        print("$", *job.words(), f"\n{outcome.output}status {outcome.status}, "
              f"{outcome.seconds:.1f} s\n", file=file)


def record_failure(section: Section, library: str, row: str, outcome: Outcome) -> None:
    section.failures.setdefault(library, {})[row] = cause(outcome)
    print(f"{library}: {row}: {cause(outcome)}; see {LOG}", file=sys.stderr)


class Measurement(Protocol):
    abandoned: bool

    @property
    def name(self) -> str:
        """Whose figures it gives."""

    @property
    def cue(self) -> Optional[str]:
        """Its only row, if it cannot take turns."""

    def job(self, bed: Bed, finished: Sequence[str] = ()) -> guest.Job:
        """Leaves out the rows that are finished."""

    def read(self, outcome: Outcome, section: Section) -> Output:
        """Notes any failure in the section."""


@dataclass
class Task:
    """One program on one library."""

    library: Library
    program: str
    ranks: int
    arguments: list[str]
    seconds: int
    env: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # rows that have failed
    abandoned: bool = False
    cue = None

    @property
    def name(self) -> str:
        return self.library.name

    def job(self, bed: Bed, finished: Sequence[str] = ()) -> guest.Job:
        skips = [word for row in [*self.skipped, *finished] for word in ("--skip", row)]
        command = [str(self.library.program(self.program)), *self.arguments, *skips]
        job = bed.job(self.library, self.ranks, command, self.seconds)
        return replace(job, env={**job.env, **self.env})

    def read(self, outcome: Outcome, section: Section) -> Output:
        output = parse(outcome.output)
        if output.version:
            section.versions[self.library.name] = output.version
        if output.unfinished:
            record_failure(section, self.library.name, output.unfinished, outcome)
            self.skipped.append(output.unfinished)
            self.abandoned = len(self.skipped) >= MOST_FAILURES
        elif not output.done or outcome.status != 0:
            record_failure(section, self.library.name,
                           f"{self.program} on {self.ranks} ranks", outcome)
            self.abandoned = not output.rows
        return output


@dataclass
class Run:
    name: str
    output: Output
    seconds: float


def run_through(bed: Bed, tasks: Sequence[Measurement], section: Section,
                deadline: float = math.inf, in_turns: bool = False) -> list[Run]:
    """Gets each row once, starting a program again after a row that fails."""
    runs = []
    pending: list[tuple[Measurement, list[str]]] = [(task, []) for task in tasks]
    while pending:
        jobs = [task.job(bed, finished) for task, finished in pending]
        cues = [task.cue for task, _ in pending if in_turns]
        again = []
        for outcome, (task, finished), job in zip(bed.run(jobs, deadline, cues), pending, jobs):
            log(job, outcome)
            if time.monotonic() >= deadline:
                continue  # no fault of the job's
            output = task.read(outcome, section)
            runs.append(Run(task.name, output, outcome.seconds))
            if output.unfinished and not task.abandoned:
                again.append((task, [*finished, *output.rows]))
        pending = again
    return runs


def collect(bed: Bed, tasks: Sequence[Measurement], section: Section) -> None:
    for run in run_through(bed, tasks, section):
        for row, figures in run.output.rows.items():
            section.add(row, run.name, figures)
