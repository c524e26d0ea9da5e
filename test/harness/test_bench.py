"""Tests of maint/bench's parts that need no MPI. Jobs are shell scripts that play a benchmark."""

import contextlib
import io
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

from harness import HarnessError, guest
from harness.bench import (beds, checks, document, goals, instructions, libraries, plan, progress,
                           results, rows, timing, turns)

# Prints the rows a, b and c, less those skipped, and does as its first argument says in b.
PLAYER = r"""
fault=$1
for row in a b c; do
    [[ " $* " == *" --skip $row "* ]] && continue
    echo "{\"begin\": \"$row\"}"
    [[ $row == b ]] && $fault
    echo "{\"row\": \"$row\", \"ns\": 5}"
done
echo '{"done": true}'
"""

# Two ranks that take turns for the rows named, and note each in a file. One row hangs, one aborts.
TURN_TAKER = r"""
import os, socket, sys, time
name, *rows = sys.argv[1:]
is_first = os.fork() != 0
for row in rows:
    with socket.socket(socket.AF_UNIX) as harness:
        harness.connect(os.environ["BENCH_TURNS"])
        harness.send(f"2 {ord(row[0])} {row}\n".encode())
        harness.recv(1)
    time.sleep(60 if row == "hangs" else 0)
    if row == "fails":
        sys.exit(3)
    if is_first:
        print(name, row, file=open("order", "a"), flush=True)
"""


class PlayedBed(beds.Bed):
    def job(self, library, ranks, command, seconds):
        return guest.Job(["bash", "-c", PLAYER, "-", library.fault, *command], {}, seconds)


def player(name, fault="true"):
    library = SimpleNamespace(name=name, fault=fault, program=Path)
    return rows.Task(library, "p2p", 2, [], 2)


def section_of(table, figure="ns"):
    section = results.Section()
    for row, by_library in table.items():
        for name, value in by_library.items():
            section.add(row, name, {figure: value})
    return section


class WithScratch(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.object(beds, "WORK", self.scratch))
        self.enterContext(mock.patch.object(rows, "LOG", self.scratch / "log"))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))


class Running(WithScratch):
    def time_group(self, tasks, seconds=60, allow_load=True, hosts=()):
        section = results.Section()
        timing.run_group(PlayedBed("native", [], hosts), timing.Group("p2p", tasks), 0,
                         time.monotonic() + seconds,
                         timing.Settings(seconds, 0.01, 2, allow_load, []), section)
        return section

    def test_a_row_that_aborts_or_hangs_costs_only_itself(self):
        section = self.time_group([player("good"), player("aborts", "exit 1"),
                                   player("hangs", "sleep 60")])
        self.assertEqual(section.failures,
                         {"aborts": {"b": "aborted"}, "hangs": {"b": "timed out"}})
        self.assertEqual(list(section.rows["b"]), ["good"])
        for row in "a", "c":
            self.assertEqual(section.rows[row],
                             {name: {"ns": [5]} for name in ("good", "aborts", "hangs")})

    def test_jobs_take_turns_row_by_row(self):
        def job(words, seconds=60):
            return guest.Job(["python3", "-c", TURN_TAKER, *words.split()], {}, seconds)

        def whole(name):
            return guest.Job(["sh", "-c", f"echo {name} >>order"], {}, 60)

        outcomes = turns.run_all(
            [whole("unheard"), whole("cued"), job("A a b z"), job("B b fails z"),
             job("C a hangs z", 3), job("D z", 3)],
            ["x", "b", None, None, None, None], self.scratch, time.monotonic() + 120)
        self.assertEqual((self.scratch / "order").read_text().splitlines(),
                         ["A a", "C a", "A b", "B b", "cued", "A z", "D z", "unheard"])
        # D outlives its limit, since it only waited.
        self.assertEqual([outcome.status for outcome in outcomes], [0, 0, 0, 3, None, 0])

    def test_a_group_cut_by_the_budget_gives_no_figure_and_blames_nobody(self):
        section = self.time_group([player("good"), player("slow", "sleep 60")], seconds=0.5)
        self.assertEqual((section.rows, section.failures), ({}, {}))

    def test_times_under_load_are_dropped(self):
        for used, hosts, kept in (0, [], True), (60, [], False), (60, ["a", "b"], True):
            with mock.patch.object(timing, "others_cpu_seconds", side_effect=[0, used]):
                section = self.time_group([player("good")], allow_load=False, hosts=hosts)
            self.assertEqual(bool(section.rows), kept)

    def test_another_process_counts_as_load(self):
        # A compiler that ends during the scan would take its time out of the sum.
        def only_other(path, pattern, glob=Path.glob):
            return [stat for stat in glob(path, pattern) if stat.parent.name == str(other.pid)]

        spin = ("import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()")
        with subprocess.Popen(["python3", "-c", spin], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            with mock.patch.object(Path, "glob", only_other):
                seconds = timing.others_cpu_seconds()
            other.communicate(b"\n")
        self.assertGreater(seconds, 0.2)

    def test_patterns_choose_programs(self):
        self.assertEqual(plan.narrowed(plan.TIMED, ["put/8", "halo/*", "nonsense"]),
                         {"rma": ["put/8"], "halo": ["halo/*"]})


class Counting(unittest.TestCase):
    def test_instructions_leave_out_the_program_and_all_below_verbs(self):
        profile = """\
ob=(1) /x/prog
fn=(1) main
1 7
cob=(2) /x/libmpi.so
calls=1 0
+1 1130
ob=(2)
2 100
cob=(3) /x/libsofthca.so
calls=1 0
* 1000
calls=1 0
* 5
cob=(4) /x/libc.so
calls=1 0
-1 30
ob=(3)
3 600
cob=(4)
calls=1 0
+2 400
ob=(4)
4 430
totals: 1137"""
        self.assertEqual(instructions.above_verbs(profile.splitlines(), "prog"), 130)

    def test_a_bound_fails_when_passed_or_not_measured(self):
        bound, = checks.read_bounds("# comment\n\nverbs put/8 1.1\n")
        self.assertEqual([checks.judge(bound, value) is None for value in (1.1, 1.2, 0, None)],
                         [True, False, False, False])
        for line in "verbs put/8", "time put/8 1", "verbs put/8 many":
            self.assertRaisesRegex(HarnessError, "bounds:2: ", checks.read_bounds, f"\n{line}")


class Reporting(WithScratch):
    TIMES = {"latency/8": {"ib-rma": 1100, "ib-rma:am": 900, "old": 1900, "new": 1400,
                           "verbs": 1000},
             "latency/64": {"ib-rma": 2200, "new": 2000},
             "message_rate": {"ib-rma": 100, "new": 250},
             "bandwidth/1048576": {"ib-rma": 100, "verbs": 99},
             "bandwidth/4194304": {"ib-rma": 100, "verbs": 90}}

    def test_goals(self):
        judged = [(goal.measured, goal.met) for goal in goals.time_goals(section_of(self.TIMES))]
        self.assertEqual(judged[:4], [("100 ns (best peer: 400)", True), ("0.90 ×", False),
                                      ("2.50 ×", False), ("not measured", None)])
        self.assertEqual(judged[-1], ("0 of 1 rows", False))

    def test_the_mlx5_table_judges_each_row_and_wants_rma_posted(self):
        section = section_of({"ping_pong": {"ib-rma": 600, "old": 2000, "new": 1000},
                              "window": {"ib-rma": 600, "new": 1500}, "probe": {"ib-rma": 100},
                              "put_alone": {"ib-rma": 100, "new": 500},
                              "get_alone": {"ib-rma": 100, "new": 500}}, "instructions")
        section.add("put_alone", "ib-rma", {"posted": 1})
        section.add("get_alone", "ib-rma", {"posted": 0})
        self.assertEqual({row: goal.met for row, goal in goals.mlx5_goals(section)
                          if goal.met is not None},
                         {"ping_pong": True, "window": False, "put_alone": True,
                          "get_alone": False})
        self.assertRegex(document.Writer(None).text({"mlx5": section}, False),
                         r"(?s)not from\s+hardware.*`ping_pong` +\| +600 \| +1,000 \| +2,000 \| "
                         r"+0\.60 × \| +0\.6 × \| +yes.*0\.20 ×, not posted")

    def test_progress_is_judged_by_its_worst_rows(self):
        section = results.Section()
        for row, figures in {"away/irecv": {"ns": 3e6, "transfer_ns": 1e6},
                             "away/ialltoall": {"ns": 7e6, "transfer_ns": 2e6},
                             "computing/sender/8": {"overlap": 0.9, "overlap_of_work": -0.2},
                             "wakeups/stream/8": {"wakeups": 1},
                             "unmatched/8": {"slowdown": 0.001, "wakeups": 0}}.items():
            section.add(row, "ib-rma", figures)
        section.add("away/irecv", "new:thread", {"ns": 100e6, "transfer_ns": 4e6})
        section.failures = {"ib-rma": {"computing/receiver/8": "aborted"}}
        self.assertEqual([goal.met for goal in progress.judge(section)],
                         [False, True, False, False, True, True])
        self.assertRegex(document.Writer(None).text({"progress-softhca": section}, False),
                         r"(?s)7\.0 of 6\.0 ms in `away/ialltoall`.*`away/irecv` +\| +3\.0 / 1\.0 "
                         r"\| +100\.0 / 4\.0.*90% / 0%")

    def test_peers_also_run_with_a_progress_thread_if_they_have_one(self):
        entrants = progress.entrants([libraries.Library(name, None, open_mpi=name == "open")
                                      for name in ("ib-rma", "mpich", "open")])
        self.assertEqual({each.name: each.env for each in entrants},
                         {"ib-rma": {}, "mpich": {}, "open": {},
                          "mpich:thread": {"MPIR_CVAR_ASYNC_PROGRESS": "1"}})

    def test_the_page_keeps_its_prose_and_the_sections_not_measured(self):
        page, data = self.scratch / "page.md", self.scratch
        page.write_text(f"prose\n{document.MARKER}stale")
        counted = section_of({"put": {"ib-rma": 187}}, "instructions")
        with mock.patch.object(document, "PAGE", page):
            document.update_page({"instructions": counted})
            document.update_page({"time-softhca": section_of(self.TIMES),
                                  "instructions": results.Section()})
            for command in "time --allow-load", "time 'put/8'":
                self.assertRaisesRegex(HarnessError, command, document.update_page,
                                       {"time-rxe": results.Section(command)})
        self.assertRegex(page.read_text(), r"(?s)^prose\n.*at most 200 +\| 187 +\| yes.*"
                         r"\(time-softhca-p2p.svg.*`latency/64` .* 1\.10 \|")
        self.assertNotIn("stale", page.read_text())
        self.assertEqual(results.load(data / "results.json")["instructions"], counted)
        ElementTree.parse(data / "time-softhca-p2p.svg")

    def test_an_unusable_directory_or_peer_is_refused(self):
        (self.scratch / "bin").mkdir()
        (self.scratch / "bin/mpicc").touch()
        self.assertRaisesRegex(HarnessError, "--output", document.prepare_directory,
                               self.scratch / "bin/mpicc")
        for name in "ib-rma", "verbs":
            self.assertRaisesRegex(HarnessError, "taken", libraries.installed_peers,
                                   [f"{name}={self.scratch}"])

    def test_a_broken_results_file_is_refused(self):
        for text in "", "[]", '{"format": 2, "sections": {}}', '{"format": 1, "sections": []}':
            (self.scratch / "file").write_text(text)
            self.assertRaisesRegex(HarnessError, "cannot read", results.load, self.scratch / "file")
