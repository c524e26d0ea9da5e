"""Figures that do not depend on the machine's load: verbs, packets and memory."""

from typing import Sequence

from harness.bench import plan, rows
from harness.bench.beds import Bed
from harness.bench.libraries import Library, for_startup
from harness.bench.results import Section

PACKET_COUNTER = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"


def with_counter(ours: Library) -> dict[str, str]:
    flags = ["-shared", "-fPIC", "-Wl,--as-needed"]
    return {"LD_PRELOAD": str(ours.compile("verbs_counter.so", flags))}


def verbs(bed: Bed, libraries: Sequence[Library], wanted: plan.Plan, ranks: int) -> Section:
    """On Soft-RoCE, packets too."""
    section = Section()
    env = with_counter(libraries[0])
    arguments = ["--count", "64", "--limit", "60", "--packets", PACKET_COUNTER] \
        if bed.name == "rxe" else ["--count", "256", "--limit", "60"]
    rows.collect(bed, [
        rows.Task(library, program, 2 if program in plan.TWO_RANKS else ranks,
                  [*arguments, *patterns], 300, env)
        for program, patterns in wanted.items() for library in libraries], section)
    return section


def memory(bed: Bed, libraries: Sequence[Library], most_ranks: int) -> Section:
    section = Section()
    env = {} if bed.hosts else with_counter(libraries[0])
    for ranks in plan.STARTUP_RANKS:
        rows.collect(bed, [rows.Task(library, "startup", ranks, [], 30 + 2 * ranks, env)
                           for library in for_startup(libraries, ranks) if ranks <= most_ranks],
                     section)
    for by_library in section.rows.values():
        for figures in by_library.values():
            del figures["ns"]  # nothing made sure of a quiet machine
    return section
