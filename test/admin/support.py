"""What the tests of an installed prefix share. IB_RMA_PREFIX names it."""

import os
import sys
import tempfile
import unittest
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT / "test"))

from harness import process  # noqa: E402

PREFIX = Path(os.environ.get("IB_RMA_PREFIX", PROJECT / "build/prefix")).resolve()
BIN = PREFIX / "bin"
EXAMPLE = PREFIX / "share/doc/ib-rma/examples/heat.c"
REPORTING = {"MPIR_CVAR_CH4_IB_RMA_REPORT": "1", "MPIR_CVAR_CH4_IB_RMA_YIELD": "always"}


class PrefixTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def output_of(self, *command: object, **env: str) -> str:
        outcome = process.run([str(word) for word in command], env, self.scratch, 120)
        self.assertEqual(outcome.status, 0, outcome.output)
        return outcome.output

    def assert_verbs_carried(self, output: str, ranks: int) -> None:
        for rank in range(ranks):
            self.assertRegex(output, rf"(?m)^ib-rma: rank {rank}: \w*work_requests [1-9]")

    def assert_example_runs(self, program: object, launcher: object = BIN / "mpiexec") -> None:
        output = self.output_of(BIN / "softhca", launcher, "-n", 2, program,
                                MPIR_CVAR_NOLOCAL="1", **REPORTING)
        self.assertIn("2 ranks: 0 cells differ", output)
        self.assert_verbs_carried(output, 2)
