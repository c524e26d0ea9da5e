"""maint/first-run, on the ConnectX model and with a stand-in for ssh, judged by its archive."""

import json
import os
import signal
import tarfile
import time

from support import PREFIX, PROJECT, PrefixTest, process

# Hydra takes these for other machines, and hands them to the stand-in.
HOSTS = ["127.0.0.2", "127.0.0.3"]


class FirstRunTest(PrefixTest):
    def start(self, *arguments, **env):
        return process.Running([str(PROJECT / "maint/first-run"), "--prefix", str(PREFIX),
                                *arguments], env, self.scratch)

    def finish(self, running, status, verdict):
        with running:
            outcome = running.finish(120)
        self.assertEqual(outcome.status, status, outcome.output)
        with tarfile.open(self.scratch / "ib-rma-first-run.tar.gz") as tar:
            self.files = {each.name.partition("/")[2]: tar.extractfile(each).read().decode()
                          for each in tar if each.isfile()}
        self.results = json.loads(self.files["results.json"])
        self.steps = self.results["steps"]
        self.statuses = {name: step["status"] for name, step in self.steps.items()}
        self.summary = self.files["summary.txt"]
        self.assertEqual(self.results["verdict"], verdict)
        self.assertIn(verdict, self.summary.splitlines()[0])

    def test_checks_each_transport_and_measures(self):
        # The budget must hold one round on a busy machine.
        self.finish(self.start("--on", "connectx", "--only", "*/pipeline", "--only", "*/atomics",
                               "--against", "none", "--bench-seconds", "24"), 0, "PASSED")
        self.assertEqual(list(self.statuses.values()), ["ok"] * 11)
        for transport, direct, dc in ("verbs", 0, 0), ("mlx5", 1, 0), ("mlx5-dc", 1, 1):
            log = self.files[self.steps[f"{transport}/pipeline"]["log"]]
            self.assertIn("No Errors", log)
            self.assertEqual(("mlx5_doorbells" in log, "dc_requests" in log), (direct, dc))
        self.assertEqual(self.results["hosts"]["model2"]["ports"][0]["hca_id"], "mlx5_0")
        rows = self.results["bench"]["sections"]["time-connectx"]["rows"]
        self.assertGreater(rows["latency/8"]["ib-rma"]["ns"][0], 0)
        self.assertRegex(self.summary, r"latency/8 +\d+")
        self.assertIn("not hardware", self.summary)
        self.assertIn("bench/report.md", self.files)

    def test_a_failure_is_reported_and_the_rest_goes_on(self):
        self.finish(self.start("--on", "connectx", "--only", "verbs/inline*", "--only",
                               "verbs/atomics", "--only", "*/pipeline", "--bench-seconds", "0",
                               MPIR_CVAR_CH4_IB_RMA_INLINE_LIMIT="0", SOFTHCA_NO_ATOMICS="1",
                               SOFTHCA_NO_DC="1"), 1, "FAILED")
        self.assertRegex(self.summary, r"FAILED .* verbs/inline-eager-read: .*send_inline grew by")
        self.assertRegex(self.summary, r"FAILED .* verbs/atomics: .*took another path")
        self.assertIn("sizes.c:", self.files["logs/verbs.inline-eager-read.log"])
        self.assertEqual([self.statuses[f"{each}/pipeline"] for each in ("mlx5", "mlx5-dc")],
                         ["ok", "skipped"])

    def test_a_host_without_an_adapter_stops_it(self):
        self.finish(self.start("--on", "connectx", SOFTHCA_NO_ADAPTER="1"), 1, "FAILED")
        self.assertEqual(self.statuses["self-test/model1"], "FAILED")
        self.assertEqual(self.statuses["verbs/rma"], "not run")

    def with_ssh(self, script):
        ssh = self.scratch / "ssh"
        ssh.write_text(f"#!/bin/bash\n{script}\n")
        ssh.chmod(0o755)
        return {"HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": str(ssh)}

    def test_names_an_unreachable_host_and_an_unshared_checkout(self):
        # On the second host, `test` finds no directory.
        (self.scratch / "sh").write_text('#!/bin/bash\ntest() { false; }\neval "$2"\n')
        (self.scratch / "sh").chmod(0o755)
        env = self.with_ssh(f'[[ $1 != {HOSTS[0]} ]] || {{ (sleep 0.2; echo "No route to host") & '
                            'exit 255; }\nshift; eval "$*"')
        self.finish(self.start(",".join(HOSTS), "--timeout-factor", "0.1", **env,
                               PATH=f"{self.scratch}:{os.environ['PATH']}"), 1, "FAILED")
        self.assertRegex(self.summary, f"cannot start a process on {HOSTS[0]} .No route.*password")
        self.assertRegex(self.summary, f"{HOSTS[1]} does not see .* not shared")

    def test_an_interrupt_leaves_an_archive(self):
        started = self.scratch / "started"
        running = self.start(",".join(HOSTS), **self.with_ssh(f"touch {started}; sleep 60"))
        deadline = time.monotonic() + 30
        while not started.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        os.kill(running.pid, signal.SIGTERM)
        self.finish(running, 130, "INCOMPLETE")
        self.assertIn("Stopped early: interrupted", self.summary)
        self.assertEqual(set(self.statuses.values()), {"not run"})
