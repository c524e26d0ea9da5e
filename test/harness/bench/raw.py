"""Raw verbs, by perftest: the limit that an MPI library can approach."""

import re
import socket
from dataclasses import dataclass
from typing import Sequence

from harness import guest
from harness.bench import RAW, SOURCES, rows
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section
from harness.process import Outcome

MIB = 1 << 20
# The rows of each program that perftest has a counterpart of: its program, bytes and iterations.
COUNTERPARTS = {
    "p2p": {
        **{f"latency/{size}": ("ib_write_lat", size, 2000) for size in (8, 64)},
        "message_rate": ("ib_write_bw", 8, 5000),
        **{f"bandwidth/{size * MIB}": ("ib_write_bw", size * MIB, 256 // size)
           for size in (1, 4, 16)}},
    "rma": {"fetch_and_op": ("ib_atomic_lat", 8, 2000)},
}
GUEST_SLOWDOWN = 10


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Task:
    """One row. Any library lends its mpiexec."""

    launcher: Library
    row: str
    program: str
    size: int
    iterations: int
    seconds: int = 10
    abandoned: bool = False
    name = RAW

    @property
    def cue(self) -> str:
        return self.row

    def job(self, bed: Bed, finished: Sequence[str] = ()) -> guest.Job:
        in_guest = bed.name == "rxe"
        iterations = max(5, self.iterations // (GUEST_SLOWDOWN if in_guest else 1))
        command = [str(SOURCES / "perftest"), bed.hosts[0] if bed.hosts else "localhost",
                   str(unused_port()), self.program, "--iters", str(iterations)]
        command += [] if "atomic" in self.program else ["--size", str(self.size)]
        command += ["--noPeak"] if self.program.endswith("_bw") else []
        command += ["--perform_warm_up"] if self.size >= MIB else []
        command += ["--gid-index", "1"] if in_guest else []
        return bed.job(self.launcher, 2, command, self.seconds)

    def read(self, outcome: Outcome, section: Section) -> rows.Output:
        line = re.search(rf"^ *{self.size}((\s+[\d.]+){{4}})", outcome.output, re.MULTILINE)
        if outcome.status != 0 or not line:
            rows.record_failure(section, RAW, self.row, outcome)
            self.abandoned = True
            return rows.Output()
        _, _, mib_per_second, last = map(float, line[1].split())
        if self.program.endswith("_lat"):
            nanoseconds = last * 1e3  # the median, in microseconds
        elif self.size < MIB:
            nanoseconds = 1e3 / last  # millions of messages a second
        else:
            nanoseconds = self.size / MIB / mib_per_second * 1e9
        return rows.Output({self.row: {"ns": round(nanoseconds, 3)}}, done=True)


def tasks(launcher: Library, program: str) -> list[Task]:
    return [Task(launcher, row, *how) for row, how in COUNTERPARTS.get(program, {}).items()]
