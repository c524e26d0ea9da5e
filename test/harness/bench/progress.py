"""What goes on while a rank is outside MPI: the run, its tables and its goals."""

import time
from dataclasses import dataclass
from typing import Callable, Iterator, Optional, Sequence

from harness.bench import OURS, plan, rows, tables, timing
from harness.bench.beds import Bed
from harness.bench.goals import Goal
from harness.bench.libraries import Library
from harness.bench.results import Section

MOST_SECONDS = 160
MOST_ROUNDS = 5
FIGURES = ["ns", "transfer_ns", "overlap", "overlap_of_work", "wakeups", "slowdown"]
MEANING = ("Two ranks; each figure is the median of its rounds. `:thread` is that peer with "
           "`MPIR_CVAR_ASYNC_PROGRESS=1`. Open MPI has no such thread for UCX.")

Figures = dict[str, float]


def entrants(libraries: Sequence[Library]) -> list[Library]:
    ours, *peers = libraries
    return [ours, *peers, *(peer.with_progress_thread() for peer in peers if not peer.open_mpi)]


def measure(bed: Bed, libraries: Sequence[Library], settings: timing.Settings) -> Section:
    limit = 60 if settings.allow_load else 10
    arguments = ["--limit", str(limit), *([] if bed.hosts else ["--pin"]), *settings.patterns]
    # Whole jobs take turns, since a progress thread would spin during the others' rows.
    group = timing.Group(plan.PROGRESS, [
        rows.Task(library, plan.PROGRESS, 2, arguments, 4 * limit)
        for library in entrants(libraries)], figures=FIGURES, in_turns=False)
    section = Section()
    timing.run_rounds(bed, [group], range(MOST_ROUNDS), time.monotonic() + settings.budget,
                      settings, section)
    return section


def medians(section: Section, row: str, name: str) -> Figures:
    return {figure: value for figure in FIGURES
            if (value := section.median(row, name, figure)) is not None}


def percent(share: float, digits: int = 0) -> str:
    return f"{min(max(share, 0), 1) + 0.0:.{digits}%}"


def slowdown(own: Figures) -> str:
    return f"{max(own['slowdown'], 0) + 0.0:.1%}"


# ---- Tables

@dataclass
class Family:
    prefix: str
    meaning: str
    cell: Callable[[Figures], str]


FAMILIES = [
    Family("away/", "The partner's wait while rank 0 sleeps for 100 ms / the transfer itself, with "
           "rank 0 in `MPI_Wait`; in ms.",
           lambda own: f"{own['ns'] / 1e6:.1f} / {own['transfer_ns'] / 1e6:.1f}"),
    Family("computing/", "Overlap with computing for a fixed time / with a fixed amount of work.",
           lambda own: f"{percent(own['overlap'])} / {percent(own['overlap_of_work'])}"),
    Family("wakeups/", "Wake-ups of the service thread for 1,000 operations, at the rank with "
           "more.",
           lambda own: f"{own['wakeups']:.2f}"),
    Family("unmatched/", "Slowdown of 100 ms of work, with 16 receives posted that nothing "
           "matches.", slowdown),
    Family("stencil/", "A step of the stencil, in ms, with its halo exchanged before or during the "
           "interior.", lambda own: f"{own['ns'] / 1e6:.2f}"),
]


def table(section: Section, family: Family) -> Optional[str]:
    chosen = [row for row in section.rows if row.startswith(family.prefix)]
    names = [name for name in tables.columns(section)
             if any(name in section.rows[row] or row in section.failures.get(name, {})
                    for row in chosen)]
    return tables.table(["Row", *names], [
        [f"`{row}`", *tables.cells(section, row, names,
                                   lambda name: family.cell(medians(section, row, name)))]
        for row in chosen]) if chosen else None


# ---- Goals

def worst_of(section: Section, prefix: str, goal: Goal, excess: Callable[[Figures], float],
             text: Callable[[Figures], str]) -> Goal:
    """The goal is met if no row has failed, and none has an excess above 0."""
    own = {row: figures for row in section.rows
           if row.startswith(prefix) and (figures := medians(section, row, OURS))}
    if failed := [row for row in section.failures.get(OURS, {}) if row.startswith(prefix)]:
        goal.measured, goal.met = f"`{failed[0]}` failed", False
    elif own:
        row = max(own, key=lambda row: excess(own[row]))
        goal.measured, goal.met = f"{text(own[row])} in `{row}`", excess(own[row]) <= 0
    return goal


def judge(section: Section) -> Iterator[Goal]:
    """Each by its worst row."""
    def allowed(own: Figures) -> float:
        return 2 * own["transfer_ns"] + 2e6

    yield worst_of(section, "away/", Goal("The partner's wait", "at most 2 × the transfer + 2 ms"),
                   lambda own: own["ns"] / allowed(own) - 1,
                   lambda own: f"{own['ns'] / 1e6:.1f} of {allowed(own) / 1e6:.1f} ms")
    for side in "sender", "receiver":
        yield worst_of(section, f"computing/{side}/",
                       Goal(f"Overlap, the {side} computing for a fixed time", "at least 90%"),
                       lambda own: 0.9 - own["overlap"], lambda own: percent(own["overlap"], 1))
    # The program prints three decimals.
    yield worst_of(section, "wakeups/", Goal("Wake-ups for 1,000 operations", "under 1"),
                   lambda own: own["wakeups"] - 0.9995, lambda own: f"{own['wakeups']:.2f}")
    yield worst_of(section, "unmatched/", Goal("Slowdown by unmatched receives", "at most 0.5%"),
                   lambda own: own["slowdown"] - 0.005, slowdown)
    yield worst_of(section, "unmatched/", Goal("Wake-ups by unmatched receives", "none"),
                   lambda own: own["wakeups"], lambda own: f"{own['wakeups']:g}")
