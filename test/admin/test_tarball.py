"""make dist packs every file of the project, and nothing that was built.

IB_RMA_BUILD names a directory where the core has been configured.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
GENERATED = {"Makefile.in", "aclocal.m4", "configure"}


def git_files(*options):
    listing = subprocess.check_output(["git", "ls-files", "-z", *options], cwd=PROJECT, text=True)
    return {name for name in listing.split("\0") if (PROJECT / name).is_file()}


@unittest.skipUnless((PROJECT / ".git").exists(), "only a git checkout has a list of its files")
class TarballTest(unittest.TestCase):
    def test_contents(self):
        with tempfile.TemporaryDirectory() as scratch:
            top = Path(scratch) / "dist"
            subprocess.run(["make", "-s", "-C", os.environ["IB_RMA_BUILD"], "distdir",
                            f"distdir={top}"], check=True, timeout=300)
            packed = {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}
            tracked = git_files()
            self.assertEqual(tracked - packed, set(), "add these to EXTRA_DIST in Makefile.am")
            extra = packed - tracked - git_files("--others", "--exclude-standard")
            self.assertEqual({name for name in extra if not name.startswith("build-aux/")},
                             GENERATED)
            for name in tracked:
                self.assertEqual(os.access(top / name, os.X_OK),
                                 os.access(PROJECT / name, os.X_OK), name)
