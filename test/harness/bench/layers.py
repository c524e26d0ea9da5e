"""Huang et al.'s comparison of MPICH's layers: one core under CH3, and under CH4 in two ways."""

import argparse
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterator, Sequence

from harness import ROOT, HarnessError, mpi
from harness.bench import OURS, instructions, libraries, plan, rows, tables, timing
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section

DEFAULT_CH3_PREFIX = ROOT / "build/ch3/prefix"
CH3, CH4_AM = f"{OURS}:ch3", f"{OURS}:am"
HEADINGS = {CH3: "CH3", CH4_AM: "CH4, active messages", OURS: "CH4, native"}

TIMED: plan.Plan = {
    "p2p": ["latency/8", "latency/4096", "latency/1048576", "bandwidth/4096", "bandwidth/1048576",
            "message_rate"],
    "halo": [f"halo/{mode}/4/128" for mode in ("messages", "fence", "pscw", "lock")],
}
# The others rely on a target that need not call MPI.
COUNTED = ["send_recv", "message_window"]

GLUE = ROOT / "src/netmod"
NATIVE_ONLY = ["ib_rma_p2p.*", "ib_rma_request.*", "ib_rma_rma*", "ib_rma_coll*",
               "ib_rma_shortcut*"]


def lines_of(device: str, left_out: Sequence[str] = ()) -> int:
    return sum(bool(line.strip()) for path in (GLUE / device).glob("*.[ch]")
               if not any(fnmatchcase(path.name, pattern) for pattern in left_out)
               for line in path.read_text().splitlines())


def contestants(options: argparse.Namespace) -> list[Library]:
    """The native one comes first."""
    native = libraries.ours(options)
    prefix: Path = options.ch3_prefix.resolve()
    if not (prefix / "bin/mpicc").exists():
        raise HarnessError(f"{prefix} holds no MPICH; build it as docs/ch3.md says, or give "
                           "--ch3-prefix")
    ch3 = Library(CH3, mpi.Installation(argparse.Namespace(prefix=prefix, softhca=None), "bench"),
                  {"LD_LIBRARY_PATH": str(prefix / "lib"), "MPIR_CVAR_NEMESIS_NETMOD": OURS})
    for library, device in (native, "ch4"), (ch3, "ch3"):
        if device not in library.installation.features:
            raise HarnessError(f"{library.installation.prefix} is not a build of {device}")
    if len(libraries.build([native, ch3], [*TIMED, instructions.PROGRAM])) != 2:
        raise HarnessError("the benchmarks do not compile for CH3")
    return [native, native.in_mode("am"), ch3]


def measure(bed: Bed, chosen: Sequence[Library], settings: timing.Settings) -> Section:
    section = instructions.measure(bed, chosen, COUNTED, None)
    deadline = time.monotonic() + settings.budget
    groups = [timing.program_group(bed, chosen, program, patterns,
                                   replace(settings, patterns=patterns))
              for program, patterns in TIMED.items()]
    for group in groups:
        group.tasks = [task for task in group.tasks if isinstance(task, rows.Task)]  # no perftest
    timing.run_rounds(bed, groups, range(timing.MOST_ROUNDS), deadline, settings, section)
    if not set(TIMED) <= set(map(plan.program_of, section.rows)):
        section.rows.clear()  # counts alone must not replace a whole comparison
        return section
    own = {CH3: lines_of("ch3"), CH4_AM: lines_of("ch4", NATIVE_ONLY), OURS: lines_of("ch4")}
    for name, lines in own.items():
        section.add("glue", name, {"lines": lines, "shared_lines": lines_of("common")})
    return section


def table(section: Section) -> str:
    def body() -> Iterator[list[str]]:
        names = list(HEADINGS)
        for row in section.rows:
            if base := section.median(row, OURS, "ns"):
                yield [f"`{row}`, time over {base / 1e3:.{2 if base < 1e5 else 0}f} µs",
                       *tables.cells(section, row, names,
                                     lambda name: tables.ratio_cell(section, row, name, base or 1))]
        counts = [*((f"`{row}`, instructions", row, "instructions") for row in COUNTED),
                  ("Lines of glue for this layer", "glue", "lines"),
                  ("Lines of glue that all share", "glue", "shared_lines")]
        for title, row, figure in counts:
            if row in section.rows:
                yield [title, *tables.cells(section, row, names, lambda name:
                                            f"{section.median(row, name, figure):.0f}")]

    return tables.table(["Figure", *HEADINGS.values()], list(body()))
