"""Runs benchmark programs and reads their rows. A row that fails is reported and then skipped."""

import json
import re
import sys
from dataclasses import dataclass, field, replace
from typing import Optional, Sequence

from harness import guest
from harness.bench import LOG
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section
from harness.process import Outcome

# A library that loses this many rows of one program is not asked again.
MOST_FAILURES = 4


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

    @property
    def name(self) -> str:
        return self.library.name

    def job(self, bed: Bed) -> guest.Job:
        skips = [word for row in self.skipped for word in ("--skip", row)]
        command = [str(self.library.program(self.program)), *self.arguments, *skips]
        job = bed.job(self.library, self.ranks, command, self.seconds)
        return replace(job, env={**job.env, **self.env})

    def read(self, outcome: Outcome, section: Section) -> Output:
        """Notes the library's version, and any failure."""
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


def collect(bed: Bed, tasks: Sequence[Task], section: Section) -> None:
    """Gets each row once, starting a program again after a row that fails."""
    while tasks:
        jobs = [task.job(bed) for task in tasks]
        again = []
        for outcome, task, job in zip(bed.run(jobs), tasks, jobs):
            log(job, outcome)
            output = task.read(outcome, section)
            for row, figures in output.rows.items():
                section.add(row, task.library.name, figures)
                task.arguments = [*task.arguments, "--skip", row]
            if output.unfinished and not task.abandoned:
                again.append(task)
        tasks = again
