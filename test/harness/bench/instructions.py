"""Counts instructions between the application and the verbs library, with callgrind."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Iterable, Optional, Sequence

from harness import HarnessError
from harness.bench import WORK, rows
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


def name_profiles(scratch: Path, directory: Path, library: Library) -> None:
    """Callgrind only numbers them; the row's name is inside."""
    for path in scratch.glob("[01].*"):
        row = re.search(r"Trigger: Client Request: (\w+)", path.read_text(errors="replace"))
        if row:
            shutil.move(path, profiles(directory, library, row[1])[int(path.stem)])


def measure(bed: Bed, libraries: Sequence[Library], patterns: Sequence[str],
            keep: Optional[Path]) -> Section:
    if not shutil.which("valgrind"):
        raise HarnessError("counting instructions needs valgrind")
    section = Section()
    for library in libraries:
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            directory = keep or Path(scratch)
            directory.mkdir(parents=True, exist_ok=True)
            rank = "OMPI_COMM_WORLD_RANK" if library.open_mpi else "PMI_RANK"
            task = rows.Task(library, PROGRAM, 2, list(patterns), 300)
            job = bed.job(library, 2, [
                "valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no", "--fair-sched=yes",
                "--collect-atstart=no", f"--callgrind-out-file={scratch}/%q{{{rank}}}",
                str(library.program(PROGRAM)), *patterns], task.seconds)
            outcome, = bed.run([job])
            rows.log(job, outcome)
            name_profiles(Path(scratch), directory, library)
            for row, figures in task.read(outcome, section).rows.items():
                counts = [above_verbs(path.read_text(errors="replace").splitlines(), PROGRAM)
                          / figures["operations"] for path in profiles(directory, library, row)]
                section.add(row, library.name, {"instructions": round(sum(counts), 1), **{
                    side: round(count, 1) for side, count in zip(SIDES, counts)}})
    return section
