"""Tests of ib-rma-info, and of docs/settings.md against what it reports.

IB_RMA_BUILD names the directory that holds ib-rma-info and softhca. With UPDATE_DOCS=1 the tables
of docs/settings.md are rewritten.
"""

import json
import os
import re
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["IB_RMA_BUILD"]).resolve()
REFERENCE = Path(__file__).resolve().parents[2] / "docs/settings.md"
PREFIX = "MPIR_CVAR_CH4_IB_RMA_"


def run(*arguments, softhca=(), **settings):
    environment = {name: value for name, value in os.environ.items() if PREFIX not in name}
    environment.update({PREFIX + name: value for name, value in settings.items()})
    return subprocess.run([BUILD / "softhca", *softhca, BUILD / "ib-rma-info", *arguments],
                          env=environment, capture_output=True, text=True, timeout=120)


def survey(*arguments, status=0, **options):
    result = run("--json", *arguments, **options)
    assert result.returncode == status, result.stdout + result.stderr
    report = json.loads(result.stdout)
    report["checks"] = {check["name"]: check for check in report["checks"]}
    return report


class InfoTest(unittest.TestCase):
    def test_a_usable_node_passes_its_self_test(self):
        report = survey("--self-test")
        self.assertTrue(report["usable"])
        self.assertEqual(report["checks"]["self-test"]["verdict"], "ok")
        self.assertEqual(report["checks"]["registration cache"]["verdict"], "ok")

    def test_a_self_test_fails_when_nothing_arrives(self):
        report = survey("--self-test", status=1, softhca=["--ud-loss", "1"], CONNECT_TIMEOUT="1")
        self.assertIn("no answer in 1 s", report["checks"]["self-test"]["text"])

    def test_it_says_which_port_and_why(self):
        report = survey(softhca=["--adapters", "2", "--link-layer", "roce"], ADAPTER="softhca1")
        verdicts = [port["verdict"] for port in report["ports"]]
        self.assertRegex(verdicts[0], "^not chosen: .*ADAPTER")
        self.assertRegex(verdicts[1], "^chosen")
        self.assertEqual(report["checks"]["port"]["text"], "softhca1:1 with GID index 3")

    def test_a_node_with_no_adapter_is_not_usable(self):
        result = run(softhca=["--no-adapter"])
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"FAILED +port: (?s:.*) cannot run ib-rma")

    def test_settings_are_shown_and_judged(self):
        self.assertRegex(run(EAGER_LIMIT="16384").stdout, PREFIX + "EAGER_LIMIT +16K +8K\n")
        self.assertIn("YIELD=often is not valid",
                      survey(status=1, YIELD="often")["checks"]["settings"]["text"])
        misspelled = survey(EAGRE_LIMIT="1K")["checks"]["settings"]
        self.assertEqual(misspelled["verdict"], "warning")
        self.assertIn(f"mean {PREFIX}EAGER_LIMIT?", misspelled["text"])

    def test_a_cache_that_is_off_draws_a_warning(self):
        self.assertEqual(survey(REG_CACHE="0")["checks"]["registration cache"]["verdict"],
                         "warning")

    def test_arguments(self):
        self.assertRegex(run("--version").stdout, r"^ib-rma-info \d+\.\d+\.\d+\n$")
        self.assertEqual(run("--jsno").returncode, 2)

    def test_the_reference_is_in_step(self):
        report = survey()
        tables = {
            "Setting": [f"| `{row['name'].removeprefix(PREFIX)}` | {row['default']} | "
                        f"{row['description']} | {row['valid']} |" for row in report["settings"]],
            "Counter": [f"| `{row['name'].removeprefix('ib_rma_')}` | {row['description']} |"
                        for row in report["counters"]],
        }
        text = expected = REFERENCE.read_text()
        for title, rows in tables.items():
            expected, found = re.subn(rf"(?m)^(\| {title} \|.*\n\|-.*\n)(\|.*\n)*",
                                      lambda table: table[1] + "\n".join(rows) + "\n", expected)
            self.assertEqual(found, 1)
        if os.environ.get("UPDATE_DOCS"):
            REFERENCE.write_text(text := expected)
        self.assertEqual(text, expected, "rewrite the tables: run this test with UPDATE_DOCS=1")
