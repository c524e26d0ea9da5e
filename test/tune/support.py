"""Runs ib-rma-tune in a scratch directory."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any, Optional, Sequence, Union

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "test/tune/version-1.json"
Word = Union[str, Path]


class ToolTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def execute(self, command: Sequence[Word], status: int = 0,
                env: Optional[dict[str, str]] = None) -> str:
        """Returns standard output and standard error together."""
        result = subprocess.run(command, cwd=self.scratch, env=env, text=True, timeout=120,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.assertEqual(result.returncode, status, result.stdout)
        return result.stdout

    def load(self, name: Word) -> Any:
        return json.loads((self.scratch / name).read_text())

    def store(self, name: str, document: Any) -> None:
        (self.scratch / name).write_text(json.dumps(document))
