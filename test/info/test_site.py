"""What a site configures: its settings file, and its lists of adapters."""

import re
import tempfile
import unittest
from pathlib import Path

from test_info import PREFIX, survey


class SiteTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.file = Path(scratch.name, "site.conf")

    def survey(self, text, **options):
        self.file.write_bytes(text)
        return survey(SETTINGS_FILE=str(self.file), **options)

    def test_the_environment_overrides_the_file(self):
        report = self.survey(b"# site\nrings = 3\neager_limit = 4k\n", EAGER_LIMIT="2K")
        self.assertEqual({row["name"].removeprefix(PREFIX): (row["value"], row["source"])
                          for row in report["settings"] if row["source"] != "default"},
                         {"RINGS": ("3", f"{self.file}, line 2"),
                          "EAGER_LIMIT": ("2K", "environment")})
        self.assertEqual(report["checks"]["settings"]["verdict"], "ok")

    def test_faults_of_the_file_are_named(self):
        for text, status, message in [(b"\nrngs=3", 0, f"line 2: .* Did you mean {PREFIX}RINGS"),
                                      ("RINGS=3".encode("utf-16"), 1, "not as UTF-16"),
                                      (b"#" * 2**21, 1, "at most 1 MiB")]:
            checks = self.survey(text, status=status)["checks"]
            self.assertRegex(checks["settings"]["text"], message)
        for path in self.file.parent, self.file.with_name("absent"):
            self.assertIn(f"{path} cannot be read",
                          survey(status=1, SETTINGS_FILE=str(path))["checks"]["settings"]["text"])

    def test_lists_of_adapters(self):
        def used(adapters):
            report = survey(softhca=["--adapters", "3"], ADAPTER=adapters)
            return ("".join(port["hca_id"][-1] for port in report["ports"]
                            if re.search("^chosen|striped", port["verdict"])),
                    report["checks"]["adapters"]["text"])

        self.assertEqual(used("softhca0, SOFTHCA2:1"), ("02", "large transfers use 2 adapters"))
        self.assertEqual(used("^softhca0"), ("12", "large transfers use 2 adapters"))
        self.assertEqual(used("softhca1")[0], "1")
        self.assertIn("nothing is striped", used("softhca1")[1])
        self.assertIn("names sofhca2, which this host lacks", used("^sofhca2")[1])
        self.assertIn("either those to use",
                      survey(status=1, ADAPTER="softhca0,^softhca1")["checks"]["port"]["text"])
