"""What the runners of MPI programs share: test/mpi/run and test/suite/run."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class HarnessError(Exception):
    """The tests cannot run at all. The message says why, and what to do."""
