"""Compiles single programs of MPICH's suite, which spares its configure and its full build."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterable, Optional

from harness import HarnessError
from harness.mpi import CORES, CompileError, Installation

# Holds what the suite's configure would find on Linux.
CONFIGURATION = Path(__file__).resolve().parent / "include"


def makefile_variables(path: Path) -> dict[str, list[str]]:
    """The assignments in a Makefile.am, without the words that refer to other variables."""
    variables: dict[str, list[str]] = {}
    text = path.read_text().replace("\\\n", " ")
    for name, value in re.findall(r"^(\w+)[ \t]*\+?=(.*)$", text, re.MULTILINE):
        words = shlex.split(value, comments=True)
        variables.setdefault(name, []).extend(word for word in words if not re.search("[$@]", word))
    return variables


class Builder:
    def __init__(self, source: Path, mpi: Installation) -> None:
        self._source = source
        self._mpi = mpi
        self._headers = [CONFIGURATION / "mpitestconf.h"]
        # DTPools includes "../dtpoolsconf.h", which the last directory leads to.
        self._flags = ["-w", f"-I{source}/include", f"-I{source}/dtpools/include",
                       f"-I{CONFIGURATION}"]

    def path(self, program: str) -> Path:
        return self._mpi.work / "programs" / program

    def build(self, programs: Iterable[str]) -> dict[str, str]:
        """Returns the compiler's messages for each program that does not compile."""
        shared = [f"dtpools/src/{path.name}" for path in (self._source / "dtpools/src").glob("*.c")]
        shared = [*sorted(shared), "util/mtest.c", "util/mtest_common.c"]
        names = sorted(set(programs))
        with ThreadPoolExecutor(CORES) as pool:
            self._shared = list(pool.map(self._support_object, shared))
            self._single, self._threads, self._dtypes = pool.map(
                self._support_object,
                ["util/mtest_single.c", "util/mtest_thread.c", "util/dtypes.c"])
            errors = pool.map(self._program, names)
            return {name: error for name, error in zip(names, errors) if error is not None}

    def _support_object(self, name: str) -> Path:
        target = self._mpi.work / "support" / Path(name).with_suffix(".o").name
        try:
            # These fill and verify every buffer, so they earn their optimisation.
            self._mpi.compile(target, [self._source / name], ["-O1", *self._flags], self._headers)
        except CompileError as error:
            raise HarnessError(f"cannot compile {name}:\n{error}") from None
        return target

    def _program(self, program: str) -> Optional[str]:
        directory, name = (self._source / program).parent, Path(program).name
        makefile = directory / "Makefile.am"
        variables = makefile_variables(makefile)
        sources = [directory / file for file in variables.get(f"{name}_SOURCES", [f"{name}.c"])
                   if file.endswith(".c")]
        flags = ["-O0", "-g1", *self._flags, *variables.get(f"{name}_CPPFLAGS", [])]
        threaded = "Makefile_threads" in makefile.read_text()
        objects = [*self._shared, self._threads if threaded else self._single]
        if threaded:
            flags.append("-DMTEST_USE_THREAD")
        if directory.name == "datatype" and f"{name}_LDADD" in variables:
            objects.append(self._dtypes)
        try:
            self._mpi.compile(self.path(program), [*sources, *objects], flags, self._headers)
        except CompileError as error:
            return str(error)
        return None
