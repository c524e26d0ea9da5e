"""Times all libraries in one interleaved run, within a budget and only while the machine is quiet.

A group is one program on every library, in turns. Rounds of all groups repeat until the budget is
spent. A group counts whole or not at all, so that all libraries see the same moments.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Sequence

from harness.bench import plan, raw, rows
from harness.bench.beds import Bed
from harness.bench.libraries import Library, for_startup
from harness.bench.results import Section

MOST_ROUNDS = 15
# Of one core.
TOLERATED_LOAD = 0.15
# Of the budget, for starting jobs of more than two ranks.
STARTUP_SHARE = 0.12


@dataclass
class Settings:
    budget: float
    row_seconds: float
    ranks: int
    allow_load: bool
    patterns: Sequence[str]


@dataclass
class Group:
    name: str
    tasks: list[rows.Measurement]
    seconds: float = 0  # when it last ran, less the jobs that failed
    figures: Sequence[str] = ("ns", "ratio")
    in_turns: bool = True


def others_cpu_seconds() -> float:
    """Of all other processes and their past children. Call it while we have no children."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.parent.name) != os.getpid():
                ticks += sum(map(int, stat.read_bytes().rpartition(b")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def program_group(bed: Bed, libraries: Sequence[Library], program: str, patterns: list[str],
                  settings: Settings) -> Group:
    slowdown = (4 if bed.name == "rxe" else 1) * (5 if settings.allow_load else 1)
    row_seconds = settings.row_seconds * (8 if bed.name == "rxe" else 1)
    # A hang costs a row's limit, and a library loses only a few rows before it is dropped.
    limit = round(3 * slowdown * max(1, settings.ranks / 4) + 20 * row_seconds)
    arguments = ["--seconds", str(row_seconds), "--limit", str(limit)]
    arguments += [] if bed.hosts else ["--pin"]
    ranks = 2 if program in plan.TWO_RANKS else settings.ranks

    def task(library: Library, wanted: list[str]) -> rows.Task:
        return rows.Task(library, program, ranks, [*arguments, *wanted],
                         round(6 * limit + 400 * row_seconds))

    group = Group(program, [task(library, patterns) for library in libraries])
    if bed.name == "node" or (bed.name == "rxe" and not settings.patterns):
        return group
    if not settings.patterns and program in plan.TIMED_IN_EACH_MODE:
        group.tasks += [task(libraries[0].in_mode(mode), plan.TIMED_IN_EACH_MODE[program])
                        for mode in ("p2p", "am")]
    group.tasks += [replace(each, seconds=3 * limit) for each in raw.tasks(libraries[0], program)
                    if any(fnmatchcase(each.row, pattern) for pattern in patterns)]
    return group


def run_group(bed: Bed, group: Group, turn: int, deadline: float, settings: Settings,
              section: Section) -> None:
    tasks = [task for task in group.tasks if not task.abandoned]
    if not tasks:
        return
    # No library is always first.
    tasks = tasks[turn % len(tasks):] + tasks[:turn % len(tasks)]
    start, load = time.monotonic(), others_cpu_seconds()
    finished = rows.run_through(bed, tasks, section, deadline, group.in_turns)
    seconds = time.monotonic() - start
    # CPU time comes in ticks, which would swamp a very short group.
    load = (others_cpu_seconds() - load) / max(1, seconds)
    if time.monotonic() >= deadline:
        print(f"{group.name}: cut short by the budget, and left out", file=sys.stderr)
        return
    group.seconds = seconds - sum(run.seconds for run in finished if not run.output.done)
    # The ranks of a job that failed may be orphans, whose time counts as someone else's.
    orphaned = sum(2 * run.seconds for run in finished if not run.output.done) / seconds
    # On a cluster our own ranks are the children of sshd or of the batch system.
    if load - orphaned > TOLERATED_LOAD and not settings.allow_load and not bed.hosts:
        print(f"{group.name}: left out, since other processes used {load:.0%} of a core",
              file=sys.stderr)
        return
    print(f"{bed.name}, round {turn + 1}: {group.name}, {seconds:.1f} s", file=sys.stderr)
    for run in finished:
        for row, figures in run.output.rows.items():
            section.add(row, run.name, {key: figures[key] for key in group.figures
                                        if key in figures})


def run_rounds(bed: Bed, groups: Sequence[Group], turns: range, deadline: float,
               settings: Settings, section: Section) -> None:
    for turn in turns:
        for group in groups:
            if time.monotonic() + group.seconds < deadline:
                run_group(bed, group, turn, deadline, settings, section)


def time_large_startups(bed: Bed, libraries: Sequence[Library], expected: float, deadline: float,
                        settings: Settings, section: Section) -> None:
    """Once each, for as long as they are likely to fit."""
    for ranks in plan.STARTUP_RANKS[1:]:
        if ranks > settings.ranks and time.monotonic() + expected < deadline:
            group = Group(f"startup on {ranks} ranks", [
                rows.Task(library, "startup", ranks, [], 10 + ranks)
                for library in (libraries if bed.hosts else for_startup(libraries, ranks))])
            start = time.monotonic()
            run_group(bed, group, 0, deadline, settings, section)
            expected = 2 * (time.monotonic() - start)


def measure(bed: Bed, libraries: Sequence[Library], settings: Settings) -> Section:
    section = Section()
    deadline = time.monotonic() + settings.budget
    special = {"rxe": plan.TIMED_IN_GUEST, "node": plan.TIMED_ON_NODE}
    wanted = plan.narrowed(special.get(bed.name, plan.TIMED), settings.patterns)
    groups = {program: program_group(bed, libraries, program, patterns, settings)
              for program, patterns in wanted.items()}
    if bed.name not in special and not settings.patterns:
        groups[plan.OWN_RATIOS] = program_group(bed, libraries[:1], plan.OWN_RATIOS, [], settings)
    run_rounds(bed, list(groups.values()), range(1), deadline, settings, section)
    if "startup" in groups:
        share = min(deadline, time.monotonic() + STARTUP_SHARE * settings.budget)
        time_large_startups(bed, libraries, 4 * groups["startup"].seconds, share, settings, section)
    run_rounds(bed, list(groups.values()), range(1, MOST_ROUNDS), deadline, settings, section)
    return section
