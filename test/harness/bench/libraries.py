"""The MPI libraries under comparison: finding them, and compiling the benchmarks for each."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional, Sequence

from harness import ROOT, HarnessError, mpi
from harness.bench import OURS, SOURCES, is_peer, plan

PEERS = ROOT / "build/peers"
DEBIAN_PEERS = {"mpich": ".mpich", "debian-openmpi": ".openmpi"}
SHARED = ["check.h", "coll.h"]
# gcc 12 takes MPI_STATUSES_IGNORE for an array of no elements.
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wno-stringop-overflow"]


@dataclass
class Library:
    name: str
    installation: mpi.Installation
    env: dict[str, str] = field(default_factory=dict)
    open_mpi: bool = False

    def program(self, name: str) -> Path:
        return self.installation.work / "programs" / name

    def compile(self, name: str, flags: Sequence[str] = ()) -> Path:
        source = (SOURCES / name).with_suffix(".c")
        headers = [*sorted(SOURCES.glob("*.h")), *(ROOT / "test/mpi" / each for each in SHARED)]
        self.installation.compile(self.program(name), [source], [*FLAGS, *flags], headers)
        return self.program(name)

    def in_mode(self, mode: str) -> "Library":
        return replace(self, name=f"{self.name}:{mode}",
                       env={**self.env, "MPIR_CVAR_CH4_IB_RMA_MODE": mode})

    def with_progress_thread(self) -> "Library":
        """For MPICH and its offspring. Open MPI has none for UCX."""
        return replace(self, name=f"{self.name}:thread",
                       env={**self.env, "MPIR_CVAR_ASYNC_PROGRESS": "1"})


def ours(options: argparse.Namespace) -> Library:
    return Library(OURS, mpi.Installation(options, "bench"))


def peer(name: str, prefix: Path, suffix: str = "") -> Library:
    # A packaged mpicc may name a compiler that only its packager had.
    for variable in "MPICH_CC", "OMPI_CC":
        os.environ.setdefault(variable, "cc")
    options = argparse.Namespace(prefix=prefix, softhca=None)
    installation = mpi.Installation(options, "bench", suffix)
    banner = subprocess.run([installation.mpiexec, "--version"], capture_output=True, text=True)
    # The caller's search path may lead to ib-rma's libmpi, whose name some peers share.
    env = {"LD_LIBRARY_PATH": str(installation.prefix / "lib")}
    return Library(name, installation, env, open_mpi="HYDRA" not in banner.stdout)


def installed_peers(named: Sequence[str]) -> dict[str, tuple[Path, str]]:
    """Each one's prefix, and the suffix of its commands."""
    found = {name: (Path("/usr"), suffix) for name, suffix in DEBIAN_PEERS.items()
             if Path(f"/usr/bin/mpicc{suffix}").exists()}
    found |= {each.parts[-3]: (each.parents[1], "") for each in sorted(PEERS.glob("*/bin/mpicc"))}
    for text in named:
        name, _, prefix = text.partition("=")
        if not name or not Path(prefix, "bin/mpicc").exists():
            raise HarnessError(f"--peer takes NAME=DIR, where DIR/bin/mpicc exists; not '{text}'")
        found[name] = (Path(prefix), "")
    if taken := [name for name in found if not is_peer(name)]:
        raise HarnessError(f"the name '{taken[0]}' is taken; give that peer another")
    return found


def chosen(options: argparse.Namespace) -> list[Library]:
    """ib-rma comes first."""
    peers = installed_peers(options.peer)
    names = list(peers) if options.against is None else [
        name for name in options.against.split(",") if name != "none"]
    for name in names:
        if name not in peers:
            raise HarnessError(f"no peer is called '{name}'; choose from "
                               f"{', '.join([*peers, 'none'])}, or add one with --peer")
    return [ours(options), *(peer(name, *peers[name]) for name in names)]


def for_startup(libraries: Sequence[Library], ranks: int) -> Sequence[Library]:
    """Where cores are few, only one peer: some take most of a second of CPU for each rank."""
    return libraries if ranks <= 4 * mpi.CORES else libraries[:2]


def build(libraries: Sequence[Library], programs: Sequence[str]) -> list[Library]:
    """Returns the libraries that have every program. Only ib-rma's must."""
    def build_one(library: Library) -> Optional[Library]:
        try:
            for program in programs:
                if program != plan.OWN_RATIOS or library.name == OURS:
                    library.compile(program)
        except (mpi.CompileError, OSError) as error:
            if library.name == OURS:
                raise HarnessError(f"the benchmarks do not compile:\n{error}") from error
            print(f"{library.name} is left out, since it cannot compile:\n{error}", file=sys.stderr)
            return None
        return library

    with ThreadPoolExecutor(mpi.CORES) as pool:
        return [library for library in pool.map(build_one, libraries) if library]
