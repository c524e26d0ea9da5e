"""Each run of an application: its command, and what in its output is the answer."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Optional

from apps.packages import LIB, USR
from harness import conda

HERE = Path(__file__).resolve().parent

MESSAGES = "send_inline|send_eager|send_rendezvous"


@dataclass
class Case:
    name: str
    ranks: int
    command: list[str]
    answer: str  # a regular expression for all its parts
    counters: list[str]  # regular expressions; for each, a counter of that name must have moved
    wrong: Optional[str] = None  # how the program itself reports a wrong result
    tolerance: float = 0  # for each number of the answer
    directory: Optional[Path] = None  # where it finds its input; it writes nothing there
    env: dict[str, str] = field(default_factory=dict)
    layout: str = "nolocal"
    needs_fortran: bool = True
    conda: Optional[str] = None  # its environment, unless it is Debian's

    def answer_in(self, output: str) -> list[str]:
        return [word for match in re.finditer(self.answer, output, re.MULTILINE)
                for word in match[0].split()]

    def agree(self, first: str, second: str) -> bool:
        try:
            return math.isclose(float(first), float(second), rel_tol=0, abs_tol=self.tolerance)
        except ValueError:
            return first == second


def netpipe() -> Iterator[Case]:
    # -z is missing because it hangs on Debian's MPICH too.
    modes: dict[str, list[str]] = {
        "blocking": [], "preposted": ["-a"], "synchronous": ["-S"], "streaming": ["-s"],
        "both-ways": ["-2", "-a"], "unaligned": ["-O", "1,3"]}
    for name, options in modes.items():
        yield Case(f"netpipe/{name}", 2,
                   [str(USR / "bin/NPmpich2"), "-i", "-n", "5", "-u", str(4 << 20),
                    "-o", "/dev/null", *options],
                   # The other rank's output may come between the two.
                   answer=r"\d+ bytes +\d+ times -->|Integrity check passed",
                   wrong="Integrity check failed", counters=[MESSAGES, "rendezvous_read"],
                   needs_fortran=False)


def scalapack() -> Iterator[Case]:
    directory = LIB / "scalapack/mpich-tests"
    # Drivers in double precision. In xdllt, ScaLAPACK's PDLACON deadlocks, on other MPIs too.
    drivers = """xdlu xddblu xddtlu xdgblu xdpbllt xdptllt xdinv xdqr xdls xdbrd xdhrd xdtrd
        xdsvd xdsep xdgsep xdnep""".split()
    for driver in drivers:
        yield Case(f"scalapack/{driver}", 4, [str(directory / driver)], directory=directory,
                   answer=r"\d+ tests completed and \w+|\b(PASSED|Passed)\b",
                   wrong=r"\b(FAILED|Failed)\b", counters=[MESSAGES],
                   needs_fortran=False)


def coarrays() -> Iterator[Case]:
    images = {"coarray_burgers_pde": 2, "get_array": 2,
              "coarray_distributed_transpose": 2, "send_array": 2, "issue-515-mimic-mpi-gatherv": 2,
              "issue-552-send_by_ref-singleton": 2, "issue-493-coindex-slice": 8, "sync_team": 8,
              "team_number": 8}
    # The first kill an image, which needs an OpenCoarrays that is built for it. The others fail or
    # time out on Debian's MPICH.
    left_out = ("image_fail", "issue-488", "sendget_convert", "alloc_comp_multidim_shape")
    for program in sorted(LIB.glob("open-coarrays/mpich/bin/OpenCoarrays-*-tests/*")):
        if not program.name.startswith(left_out):
            yield Case(f"coarrays/{program.name}", images.get(program.name, 4), [str(program)],
                       answer="(?i)test passed", wrong="(?i)test failed", counters=[])


def nwchem() -> Iterator[Case]:
    for task in "scf", "dft":
        for suffix, ranks, layout in ("", 3, "nolocal"), ("-two-nodes", 4, "cliques"):
            yield Case(f"nwchem/{task}{suffix}", ranks,
                       [str(USR / "bin/nwchem.mpich"), str(HERE / f"{task}.nw")],
                       answer=r"Total (SCF|DFT) energy = +\S+", tolerance=1e-8,
                       counters=["get_rdma|rma_served"], layout=layout,
                       env={"NWCHEM_BASIS_LIBRARY": f"{USR}/share/nwchem/libraries/"})


def conda_forge() -> Iterator[Case]:
    python = str(conda.prefix_of("petsc") / "bin/python")
    serial = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    yield Case("conda/petsc", 3, [python, str(HERE / "petsc_solve.py")], conda="petsc", env=serial,
               answer=r"Norm by \w+: \S+", tolerance=1e-6, counters=[MESSAGES])
    yield Case("conda/mpi4py", 3, [python, str(HERE / "mpi4py_solve.py")], conda="petsc",
               env=serial, answer=r"Eigenvalue: \S+", tolerance=1e-8,
               counters=[MESSAGES, "get_rdma"])
    yield Case("conda/lammps", 4,
               [str(conda.prefix_of("lammps") / "bin/lmp"), "-in", str(HERE / "melt.lammps")],
               conda="lammps", env=serial, answer=r"^Energies: .*", tolerance=1e-8,
               counters=[MESSAGES], needs_fortran=False)


def all_cases() -> list[Case]:
    return [*netpipe(), *scalapack(), *coarrays(), *nwchem(), *conda_forge()]


SHORT = ["netpipe/blocking", "netpipe/preposted", "scalapack/xdinv", "scalapack/xdgblu",
         "coarrays/atomics", "coarrays/co_sum_test", "coarrays/strided_sendget",
         "coarrays/static_event_post_issue_293", "coarrays/teams_coarray_get",
         "coarrays/comp_allocated_2", "nwchem/scf", "conda/petsc", "conda/mpi4py", "conda/lammps"]
