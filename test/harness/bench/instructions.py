"""Counts instructions with callgrind: on softhca's generic adapter those between the application
and the verbs library, and on its ConnectX model all of them, down to the doorbell."""

import re
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterable, Optional, Sequence

from harness import HarnessError, direct_path
from harness.bench import LOG, WORK, is_peer, rows
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section

PROGRAM = "instructions"
VERBS_LIBRARY = "libsofthca.so"
SIDES = ["origin", "target"]


def above_verbs(profile: Iterable[str], program: str) -> int:
    """All that a profile counted, less the program's own code and its calls into verbs."""
    objects: dict[str, str] = {}
    caller = callee = ""
    is_call = False
    total = 0
    for line in profile:
        if named := re.match(r"(c?)ob=\((\d+)\) ?(.*)", line):
            name = objects.setdefault(named[2], Path(named[3]).name)
            caller, callee = (caller, name) if named[1] else (name, "")
        elif line.startswith("calls="):
            is_call = True
        elif re.match(r"[-+*\d]", line):
            cost = sum(map(int, line.split()[1:2]))
            if not is_call:
                total += cost if caller != program else 0
            else:
                # The verbs library's cost includes whatever it has libc do.
                total -= cost if callee == VERBS_LIBRARY != caller else 0
                is_call, callee = False, ""
    return total


def profiles(directory: Path, library: Library, row: str) -> list[Path]:
    return [directory / f"{library.name}.{row}.{side}" for side in SIDES]


def name_profiles(scratch: Path, directory: Path, library: Library, suffix: str) -> None:
    """Callgrind only numbers them; the row's name is inside."""
    for path in scratch.glob("[01].*"):
        row = re.search(r"Trigger: Client Request: (\w+)", path.read_text(errors="replace"))
        if row:
            shutil.move(path, profiles(directory, library, row[1] + suffix)[int(path.stem)])


@dataclass
class Series:
    """Rows that one job counts. They get the suffix, which says how the job differs."""

    rows: Sequence[str]
    suffix: str = ""
    arguments: Sequence[str] = ()
    settings: dict[str, str] = field(default_factory=dict)  # ib-rma's


ABOVE_VERBS = [Series(["isend_batch", "isend_alone", "send_recv", "message_window", "put", "get",
                       "put_window"])]
WHOLE_PATH = [Series(["ping_pong", "window", "put_alone", "get_alone", "probe"]),
              Series(["ping_pong"], "_no_ring", settings={"MPIR_CVAR_CH4_IB_RMA_RINGS": "0"}),
              Series(["ping_pong", "window"], "_threads", ["--threads"])]


def count(bed: Bed, library: Library, series: Series, keep: Optional[Path],
          section: Section) -> None:
    """A row that fails ends its job, and the next job leaves it out."""
    rank = "OMPI_COMM_WORLD_RANK" if library.open_mpi else "PMI_RANK"
    task = rows.Task(library, PROGRAM, 2, [], 300)
    left = list(series.rows)
    while left:
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            directory = keep or Path(scratch)
            directory.mkdir(parents=True, exist_ok=True)
            job = bed.job(library, 2, [
                "valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no", "--fair-sched=yes",
                "--collect-atstart=no", f"--callgrind-out-file={scratch}/%q{{{rank}}}",
                str(library.program(PROGRAM)), "--limit", "90", *series.arguments, *left],
                task.seconds)
            job.env.update({} if is_peer(library.name) else series.settings)
            direct = bed.name == "connectx" and not is_peer(library.name)
            job.env.update(direct_path.SETTINGS if direct else {})
            outcome, = bed.run([job])
            rows.log(job, outcome)
            name_profiles(Path(scratch), directory, library, series.suffix)
            read = Section()
            output = task.read(outcome, read)
            if direct and output.done and not direct_path.total(outcome, "mlx5_doorbells"):
                raise HarnessError(f"ib-rma counted no doorbell on its direct path; see {LOG}")
            for name, figures in output.rows.items():
                row = name + series.suffix
                counts = [above_verbs(path.read_text(errors="replace").splitlines(), PROGRAM)
                          / figures["operations"] for path in profiles(directory, library, row)]
                section.add(row, library.name, {"instructions": round(sum(counts), 1), **{
                    side: round(count, 1) for side, count in zip(SIDES, counts)}})
                if bed.name == "connectx":
                    section.add(row, library.name, {"posted": figures["posted"]})
        section.versions |= read.versions
        for name, why in read.failures.get(library.name, {}).items():
            section.failures.setdefault(library.name, {})[name + series.suffix] = why
        left = [row for row in left
                if output.unfinished and row not in [*output.rows, output.unfinished]]


def measure(bed: Bed, libraries: Sequence[Library], patterns: Sequence[str],
            keep: Optional[Path]) -> Section:
    if not shutil.which("valgrind"):
        raise HarnessError("counting instructions needs valgrind")
    section = Section()
    for series in WHOLE_PATH if bed.name == "connectx" else ABOVE_VERBS:
        chosen = [row for row in series.rows
                  if any(fnmatchcase(row + series.suffix, each) for each in patterns or ["*"])]
        for library in libraries:
            # Our settings change nothing for a peer, so its plain rows stand.
            known = [row for row in chosen if series.settings and is_peer(library.name)
                     and library.name in section.rows.get(row, {})]
            for row in known:
                section.rows.setdefault(row + series.suffix, {})[library.name] = \
                    section.rows[row][library.name]
            count(bed, library, replace(series, rows=[row for row in chosen if row not in known]),
                  keep, section)
    return section
