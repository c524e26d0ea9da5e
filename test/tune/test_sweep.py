"""ib-rma-tune as an MPI job on softhca. IB_RMA_PREFIX names the installation."""

import os
import signal
import subprocess
import time
from pathlib import Path

from support import ROOT, ToolTest

BIN = Path(os.environ.get("IB_RMA_PREFIX", ROOT / "build/prefix")).absolute() / "bin"
SMALL = ["-o", "site.json", "--bytes", "64,16K", "--samples", "1"]


def job(ranks, *words):
    return [BIN / "softhca", BIN / "mpiexec", "-n", str(ranks), BIN / "ib-rma-tune", *words]


def environment(**more):
    return {**os.environ, "MPIR_CVAR_CH4_IB_RMA_YIELD": "always",
            **(more or {"MPIR_CVAR_NOLOCAL": "1"})}


class Sweep(ToolTest):
    def samples(self):
        return {(collective, point["ranks"], point["bytes"], algorithm): times
                for collective, series in self.load("site.json")["measurements"].items()
                for point in series["points"] for algorithm, times in point["nanoseconds"].items()}

    def test_every_algorithm_is_measured(self):
        self.execute(job(4, *SMALL), env=environment())
        samples = self.samples()
        self.assertEqual({len(times) for times in samples.values()}, {1})
        self.assertEqual({key[1] for key in samples}, {2, 3, 4})
        self.assertIn(("bcast", 4, 16384, "scatter_doubling"), samples)
        self.assertNotIn(("bcast", 3, 16384, "scatter_doubling"), samples)
        self.assertIn(("alltoall", 3, 64, "slots_bruck"), samples)
        for line in self.execute([BIN / "ib-rma-tune", "check", "site.json"]).splitlines():
            self.assertEqual("built-in" in line, line.startswith("node_"))

    def test_the_ranks_of_a_node_get_trees_of_their_own(self):
        self.execute(job(6, *SMALL), env=environment(MPIR_CVAR_NUM_CLIQUES="2"))
        self.assertEqual({key[:2] for key in self.samples() if key[0].endswith("scan")},
                         {("scan", 2), ("node_scan", 2), ("node_scan", 3)})
        self.assertNotIn("built-in", self.execute([BIN / "ib-rma-tune", "check", "site.json"]))

    def test_an_interrupted_sweep_is_resumed(self):
        words = ["-o", "site.json", "--collectives", "reduce", "--max-bytes", "4K"]
        with subprocess.Popen(job(2, *words, "--samples", "99"), cwd=self.scratch, text=True,
                              env=environment(), stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT) as running:
            while not (self.scratch / "site.json").exists() and running.poll() is None:
                time.sleep(0.01)
            time.sleep(0.05)
            running.send_signal(signal.SIGINT)
            self.assertIn("Interrupted", running.communicate(timeout=60)[0])
        before = self.samples()
        wanted = max(map(len, before.values())) + 1
        self.execute(job(2, *words, "--samples", str(wanted)), env=environment())
        for key, times in self.samples().items():
            self.assertEqual(len(times), wanted)
            self.assertEqual(times[:len(before[key])], before[key])

    def test_running_out_of_time_says_how_to_go_on(self):
        self.assertIn("Run the same command again",
                      self.execute(job(2, "-o", "site.json", "--time", "0.001"), 3, environment()))

    def test_one_rank_of_each_node_takes_part(self):
        self.execute(job(4, *SMALL, "--collectives", "bcast"),
                     env=environment(MPIR_CVAR_NUM_CLIQUES="2"))
        self.assertEqual({key[1] for key in self.samples()}, {2})

    def test_refusals(self):
        self.assertIn("at least 2 ranks", self.execute(job(1, *SMALL), 1, environment()))
        self.assertIn("bcast needs more nodes", self.execute(
            job(2, *SMALL, "--collectives", "bcast"), 1, environment(MPIR_CVAR_NOLOCAL="0")))
        self.assertIn("the job has 2",
                      self.execute(job(2, *SMALL, "--ranks", "3"), 1, environment()))
        (self.scratch / "site.json").write_text("precious")
        self.assertIn("--restart", self.execute(job(2, *SMALL), 1, environment()))
        self.assertEqual((self.scratch / "site.json").read_text(), "precious")
        forced = environment(MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_BCAST_INTRA_ALGORITHM="binomial")
        self.assertIn("did not run the bcast", self.execute(job(2, *SMALL, "--restart"), 1, forced))
