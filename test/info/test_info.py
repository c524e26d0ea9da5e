"""Tests of ib-rma-info, and of docs/settings.md against what it reports.

IB_RMA_BUILD names the directory that holds ib-rma-info and softhca. With UPDATE_DOCS=1 the tables
of docs/settings.md and docs/generated/counters.md are rewritten.
"""

import ctypes
import errno
import json
import os
import platform
import re
import resource
import struct
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["IB_RMA_BUILD"]).resolve()
DOCS = Path(__file__).resolve().parents[2] / "docs"
REFERENCE = DOCS / "settings.md"
COUNTERS = DOCS / "generated/counters.md"
PREFIX = "MPIR_CVAR_CH4_IB_RMA_"


def run(*arguments, softhca=(), confine=None, **settings):
    environment = {name: value for name, value in os.environ.items() if PREFIX not in name}
    environment["MPI_LOCALRANKID"] = "0"
    environment.update({PREFIX + name: value for name, value in settings.items()})
    return subprocess.run([BUILD / "softhca", *softhca, BUILD / "ib-rma-info", *arguments],
                          env=environment, capture_output=True, text=True, timeout=120,
                          preexec_fn=confine)


def prctl(*arguments):
    return ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5]))


def limit_memlock(kib):
    def confine():
        capbset_drop, ipc_lock = 24, 14
        prctl(capbset_drop, ipc_lock)  # fails for a user, who lacks it anyway
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (kib * 1024, kib * 1024))
    return confine


def refuse_userfaultfd():
    """As the seccomp profile of a container does."""
    userfaultfd = {"x86_64": 323, "aarch64": 282, "ppc64le": 364}[platform.machine()]
    load_number, skip_unless, answer = 0x20, 0x15, 0x06
    steps = [(load_number, 0, 0, 0), (skip_unless, 0, 1, userfaultfd),
             (answer, 0, 0, 0x50000 | errno.EPERM), (answer, 0, 0, 0x7fff0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    no_new_privs, set_seccomp, mode_filter = 38, 22, 2
    assert prctl(no_new_privs, 1) == prctl(set_seccomp, mode_filter, ctypes.addressof(program)) == 0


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
        self.assertEqual(report["checks"]["port"]["text"],
                         "softhca1:1 with GID index 3 and traffic class 106")

    def test_it_says_which_ports_are_rails(self):
        softhca = ["--adapters", "3", "--speed", "100,100,10"]
        verdicts = [port["verdict"] for port in survey(softhca=softhca)["ports"]]
        self.assertRegex(verdicts[1], "striped over it")
        self.assertEqual(verdicts[2], "not chosen: slower than softhca0:1")
        self.assertNotIn("striped over it", run(softhca=softhca, RAILS="1").stdout)

    def test_xdr_is_faster_than_ndr(self):
        ports = survey(softhca=["--adapters", "2", "--speed", "400,800"])["ports"]
        self.assertEqual([port["megabits_per_second"] for port in ports], [400000, 800000])
        self.assertEqual(ports[0]["verdict"], "not chosen: slower than softhca1:1")

    def test_it_speaks_as_ibv_devinfo_does(self):
        for softhca in [], ["--link-layer", "roce"], ["--port-state", "down", "--mtu", "1024"]:
            theirs = subprocess.check_output([BUILD / "softhca", *softhca, "ibv_devinfo"],
                                             text=True, timeout=120)
            ours = run(softhca=softhca).stdout
            for field in "hca_id", "node_guid", "state", "link_layer", "active_mtu", "port_lid":
                value = re.search(rf"\b{field}:\s+(\S+)", theirs)[1]
                self.assertRegex(ours, rf"\b{field} +{value}\b")

    def test_a_low_limit_on_locked_memory_is_given_a_remedy(self):
        low = survey(confine=limit_memlock(6144))["checks"]["memlock"]
        self.assertEqual(low["verdict"], "warning")
        self.assertRegex(low["text"], "is 6144 KiB.*limits.conf")
        too_low = survey(status=1, confine=limit_memlock(64))["checks"]["start-up"]
        self.assertRegex(too_low["text"], "is 64 KiB.*limits.conf")

    def test_a_refused_userfaultfd_is_given_a_remedy(self):
        checks = survey("--self-test", confine=refuse_userfaultfd)["checks"]
        self.assertEqual(checks["registration cache"]["verdict"], "warning")
        self.assertRegex(checks["registration cache"]["text"], "userfaultfd is refused.*seccomp")
        self.assertEqual(checks["self-test"]["verdict"], "ok")

    def test_a_tuning_file_is_read(self):
        self.assertIn("TUNING_FILE=absent.json: cannot be opened",
                      survey(status=1, TUNING_FILE="absent.json")["checks"]["settings"]["text"])
        survey(TUNING_FILE=str(REFERENCE.parents[1] / "test/tune/version-1.json"))

    def test_sizes_take_suffixes(self):
        rows = survey(RING_SIZE="64K", STRIPE_MIN="1048576", UNEXPECTED_LIMIT="1M")["settings"]
        self.assertEqual([row["value"] for row in rows if row["value"] != row["default"]],
                         ["1M", "1M", "64K"])

    def test_a_node_with_no_adapter_is_not_usable(self):
        result = run(softhca=["--no-adapter"])
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"FAILED +port: (?s:.*) cannot run ib-rma")

    def test_settings_are_shown_and_judged(self):
        self.assertRegex(run(EAGER_LIMIT="16384").stdout, PREFIX + "EAGER_LIMIT +16K +8K +env")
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
        text = REFERENCE.read_text()
        # The equivalents are written in the page. A new setting gets a ? there, until someone has.
        written = dict(re.findall(r"(?m)^\| `(\w+)` \|(?:[^|\n]*\|){3} (.*\|.*) \|$", text))
        equivalents = {PREFIX + name: cells for name, cells in written.items()}
        tables = {
            "Setting": [f"| `{row['name'].removeprefix(PREFIX)}` | {row['default']} | "
                        f"{row['description']} | {row['valid']} | "
                        f"{equivalents.get(row['name'], '? | ?')} |" for row in report["settings"]],
            "Counter": [f"| `{row['name'].removeprefix('ib_rma_')}` | {row['description']} |"
                        for row in report["counters"]],
        }
        for page, title in (REFERENCE, "Setting"), (COUNTERS, "Counter"):
            rows = "".join(f"{row}\n" for row in tables[title])
            expected, found = re.subn(rf"(?m)^(\| {title} \|.*\n\|-.*\n)(\|.*\n)*",
                                      lambda table: table[1] + rows, page.read_text())
            self.assertEqual(found, 1)
            if os.environ.get("UPDATE_DOCS"):
                page.write_text(expected)
            self.assertEqual(page.read_text(), expected,
                             "rewrite the tables: run this test with UPDATE_DOCS=1")
        text = REFERENCE.read_text()
        self.assertEqual([line for line in text.splitlines() if "| ? |" in line], [],
                         "name the equivalents in UCX and MVAPICH, or put - for none")
