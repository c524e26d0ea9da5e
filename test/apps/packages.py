"""Fetches the applications. They are unpacked rather than installed, because Debian's ScaLAPACK
would bring in Open MPI and make that the machine's default."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

from harness import ROOT, HarnessError

PACKAGES = ["netpipe-mpich2", "scalapack-mpi-test", "scalapack-test-common",
            "libscalapack-mpich2.2", "libcoarrays-mpich-dev", "libcaf-mpich-3", "nwchem-mpich",
            "nwchem-data"]

UNPACKED = ROOT / "build/apps/debian"
USR = UNPACKED / "usr"
LIB = USR / "lib" / str(sysconfig.get_config_var("MULTIARCH"))


def fetch() -> None:
    if UNPACKED.exists():
        return
    UNPACKED.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=UNPACKED.parent) as scratch:
        download = subprocess.run(["apt-get", "download", *PACKAGES], cwd=scratch,
                                  capture_output=True, text=True)
        if download.returncode != 0:
            raise HarnessError("apt-get cannot download the applications; try apt-get update:\n"
                               + download.stderr)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, "root"], cwd=scratch, check=True)
        Path(scratch, "root").rename(UNPACKED)
