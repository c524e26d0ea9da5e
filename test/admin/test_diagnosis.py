"""Why a job hangs, and what a job has done."""

import contextlib
import json
import os
import re
import subprocess
import time
from xml.etree import ElementTree

from support import BIN, PROJECT, PrefixTest

from harness import process

SETTING = "MPIR_CVAR_CH4_IB_RMA_"
NODE_EACH = {"MPIR_CVAR_NOLOCAL": "1", SETTING + "YIELD": "always"}

# The core's, one in shared memory, and MPICH's.
WINDOWS = NODE_EACH, {"ALLOCATE": "1"}, {}


class DiagnosisTest(PrefixTest):
    def setUp(self):
        super().setUp()
        self.output_of(BIN / "mpicc", PROJECT / "test/admin/troubled.c", "-o", "troubled")

    def until_shown(self, look, text):
        deadline = time.monotonic() + 30
        while text not in (seen := look()) and time.monotonic() < deadline:
            time.sleep(0.02)
        self.assertIn(text, seen)
        return seen

    @contextlib.contextmanager
    def hung(self, ranks, kind, **env):
        """Gives the job's output so far, and what a rank says once it says a given text."""
        log = self.scratch / "log"
        (self.scratch / "go").unlink(missing_ok=True)
        command = ["timeout", "100", BIN / "softhca", BIN / "mpiexec", "-n", str(ranks),
                   "./troubled", kind]

        def ask(rank, text):
            output = self.until_shown(log.read_text, f"rank {rank} is process ")
            pid = re.search(rf"rank {rank} is process (\d+)", output)[1]
            return self.until_shown(lambda: self.output_of(BIN / "ib-rma-info", "--pid", pid), text)

        with log.open("w") as file, subprocess.Popen(command, cwd=self.scratch, stdout=file,
                                                     stderr=file, env=os.environ | env) as job:
            try:
                yield log.read_text, ask
            finally:
                (self.scratch / "go").touch()
        self.assertEqual(job.returncode, 0, log.read_text())

    def test_a_wrong_tag_is_plain(self):
        for layout in NODE_EACH, {}, {**NODE_EACH, "MPIR_CVAR_CH4_NUM_VCIS": "2"}:
            with self.hung(2, "tag", **layout) as (output, ask):
                ask(1, "receive from rank 0")
                self.assertRegex(
                    ask(1, "unexpected message from rank 0, tag 7, MPI_COMM_WORLD, 1048576 bytes"),
                    "receive from rank 0, tag 8, MPI_COMM_WORLD, up to 4 bytes(?s:.*)world rank 0:")
                self.assertRegex(ask(0, "send to world rank 1, tag 7, MPI_COMM_WORLD, 1048576 "
                                        "bytes: awaits its receive"),
                                 "world rank 1: " + ("connected" if layout else "on this node"))
                self.assertNotIn("waits", output())

    def test_a_probe_is_shown(self):
        with self.hung(2, "tag", PROBE="1") as (_, ask):
            ask(1, "probe for")
            self.assertIn("probe for a message from rank 0, tag 8, MPI_COMM_WORLD",
                          ask(1, "unexpected message from rank 0, tag 7"))

    def test_a_collective_does_not_take_the_data_of_another(self):
        for layout in NODE_EACH, {}:
            with self.hung(2, "order", **layout) as (output, ask):
                ask(1, "allreduce on MPI_COMM_WORLD, held up by world rank 0")
            self.assertEqual(re.findall(r"sum (\d+)", output()), ["2", "2"])

    def test_a_missing_fence_is_shown(self):
        for layout in WINDOWS:
            with self.hung(2, "fence", **layout) as (_, ask):
                ask(1, "is in MPI_Win_fence, and awaits that of rank 0" if layout is NODE_EACH
                    else "barrier on window ")

    def test_locks_and_collectives_are_shown(self):
        for layout in WINDOWS:
            with self.hung(3, "lock", **layout) as (output, ask):
                ask(0, "of 3 ranks, 64 bytes: holds the exclusive lock of rank 2")
                ask(1, "awaits the lock of rank 2")
                ask(2, "bcast on solver, held up by world rank 0")
                everyone = self.output_of(BIN / "ib-rma-info", "--pid",
                                          *re.findall(r"is process (\d+)", output()))
                self.assertEqual(sorted(re.findall(r"rank (\d) on", everyone)), ["0", "1", "2"])
                self.assertEqual(everyone.count("  window "), 2)

    def test_a_missing_post_is_shown(self):
        for layout in WINDOWS:
            with self.hung(2, "post", **layout) as (_, ask):
                self.assertIn("awaits MPI_Win_complete", ask(1, "awaits MPI_Win_post"))
                ask(0, "no message, collective or epoch")

    def test_ranks_that_wait_speak_once_after_the_timeout(self):
        for layout in WINDOWS:
            with self.hung(3, "lock", **layout, MPIR_CVAR_PROGRESS_TIMEOUT="1") as (output, _):
                self.until_shown(output, "awaits the lock of rank 2")
                self.until_shown(output, "bcast on solver")
                time.sleep(1.2)
                self.assertEqual(sorted(re.findall(r"rank (\d) on \S+ waits", output())),
                                 ["1", "2"])

    def test_a_process_that_is_no_rank_is_refused(self):
        for pid, status, text in (os.getpid(), 1, "is no rank"), ("4x", 2, "process ids"):
            outcome = process.run([f"{BIN}/ib-rma-info", "--pid", str(pid)], {}, self.scratch, 60)
            self.assertEqual(outcome.status, status)
            self.assertIn(text, outcome.output)

    def summarize(self, path):
        # Only rank 0 is told, and that by the site's file.
        (self.scratch / "site.conf").write_text(f"summary = {path}\nreg_cache = off\n")
        return self.output_of(BIN / "softhca", BIN / "mpiexec", "-env", SETTING + "SETTINGS_FILE",
                              "site.conf", "-n", 1, "./troubled", "slow", ":",
                              "-n", 2, "./troubled", "slow", **NODE_EACH)

    def test_a_job_is_summarized(self):
        self.summarize("job")
        summary = json.loads((self.scratch / "job.json").read_text())
        self.assertEqual(summary["sizes"], {"up to 8 bytes": 201, "up to 1 MiB": 1})
        self.assertEqual(summary["bytes_between_bins"], [[0, 800, 808], [0, 0, 2**20], [0, 0, 0]])
        self.assertEqual(summary["counters"]["ib_rma_send_rendezvous"]["total"], 1)
        self.assertEqual(summary["by_rank"]["percent of time waiting"]["least_rank"], 0)
        self.assertGreater(summary["by_rank"]["percent of time waiting"]["median"], 0)
        page = (self.scratch / "job.txt").read_text()
        self.assertRegex(page, r"rendezvous +1 +0\.5%")
        self.assertIn("The registration cache is off on 1 of the ranks, such as 0", page)
        self.assertNotIn("gave up the core", page)
        titles = ElementTree.parse(self.scratch / "job.svg").iterfind(".//{*}title")
        self.assertEqual([title.text for title in titles],
                         ["0 to 1: 800 bytes", "0 to 2: 808 bytes", "1 to 2: 1 MiB"])

    def test_a_summary_of_one_node_has_every_rank(self):
        (self.scratch / "go").touch()
        for ranks in 3, 6:
            self.output_of(BIN / "mpiexec", "-n", ranks, "./troubled", "lock",
                           **{SETTING + "SUMMARY": f"{self.scratch}/"})
            summary = json.loads((self.scratch / "ib-rma-summary.json").read_text())
            self.assertEqual(sum(summary["protocols"].values()), sum(summary["sizes"].values()))
            self.assertEqual([sum(row) > 0 for row in summary["bytes_between_bins"]],
                             [True] * ranks)

    def test_a_summary_counts_the_bytes_of_rma(self):
        self.output_of(BIN / "softhca", BIN / "mpiexec", "-n", 3, "./troubled", "rma", **NODE_EACH,
                       **{SETTING + "SUMMARY": str(self.scratch / "job")})
        sent = json.loads((self.scratch / "job.json").read_text())["bytes_between_bins"]
        # The rest is what makes the window.
        self.assertEqual([[size // 1000 for size in row] for row in sent],
                         [[0, 8, 20], [0, 0, 0], [0, 0, 0]])

    def test_a_summary_names_the_rank_whose_buffer_cannot_be_cached(self):
        self.output_of(BIN / "softhca", BIN / "mpiexec", "-n", 2, "./troubled", "shared",
                       **NODE_EACH, **{SETTING + "SUMMARY": str(self.scratch / "job")})
        self.assertIn("cannot be cached on 1 of the ranks, such as 1",
                      (self.scratch / "job.txt").read_text())

    def test_a_summary_that_cannot_be_written_is_printed(self):
        self.assertRegex(self.summarize("absent/job"),
                         r"cannot be written to absent/job.txt(?s:.*)a job of 3 ranks")
