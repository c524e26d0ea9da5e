"""The steps of maint/first-run, and the record that it packs."""

import argparse
import datetime
import json
import math
import re
import shutil
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Iterator, Optional, Sequence

from harness import ROOT, HarnessError, bench, direct_path, directives, guest, mpi, process, report
from harness.bench import libraries, plan, results

NAME = "ib-rma-first-run"
CVAR = "MPIR_CVAR_CH4_IB_RMA_"
SOURCES = ROOT / "test/mpi"
# No -Werror: the site's compiler may be one that we have not met.
FLAGS = ["-std=gnu11", "-O1", "-g"]
PLACES = {"hosts": "the hosts' own adapters",
          "connectx": "softhca's ConnectX model, which is not hardware",
          "pair": "two guests with Soft-RoCE, which is not hardware"}
SIMULATED_HOSTS = {"connectx": ["model1", "model2"], "pair": ["guest1", "guest2"]}
TRANSPORTS = {"verbs": {f"{CVAR}TRANSPORT": "verbs"},
              "mlx5": {f"{CVAR}TRANSPORT": "mlx5", f"{CVAR}DC": "0"},
              "mlx5-dc": {f"{CVAR}TRANSPORT": "mlx5", f"{CVAR}DC": "1"}}
# Busy peers move from DC to RC, unless a rank has no queue pair to spare.
ONLY_DC = {"MPIR_CVAR_CH4_NUM_VCIS": "1", f"{CVAR}RAILS": "1", f"{CVAR}MAX_QUEUE_PAIRS": "5"}
# The summary shows these, and a simulated adapter is timed on no others.
HEADLINES = ["latency/8", "message_rate", "bandwidth/1048576", "fetch_and_op"]
LAUNCH_SECONDS = 30
OK, FAILED, SKIPPED, NOT_RUN = "ok", "FAILED", "skipped", "not run"


@dataclass
class Check:
    name: str
    program: str
    run: str  # as in a RUN comment
    counters: Sequence[str]  # each must grow, or the data went some other way
    ranks_per_host: int = 0  # with 0, only as many hosts take part as `run` has ranks

    @property
    def directive(self) -> directives.Directive:
        return directives.parse(SOURCES / f"{self.program}.c", self.run)


CHECKS = [
    Check("inline-eager-read", "sizes", "", ["send_inline", "send_eager", "rendezvous_read"]),
    Check("pipeline", "large", f"args='4194312 rendezvous_pipeline' {CVAR}ZERO_COPY=0",
          ["rendezvous_pipeline"]),
    Check("ring", "rings", f"ranks=4 {CVAR}RINGS=2 {CVAR}RING_SIZE=16K", ["ring_sent"]),
    Check("rma", "rma_transfers", "", ["put_rdma", "get_rdma"]),
    Check("atomics", "rma_atomics", "ranks=3", ["rma_adapter_atomics"], 1),
    Check("collectives", "collectives", "ranks=3", ["coll_slot_rounds"], 1),
    Check("shared-memory", "shared_memory", "ranks=3 layout=cliques", ["send_shm"]),
    Check("collectives-by-node", "collectives", "ranks=4 layout=cliques", ["send_shm"], 2),
    Check("datatypes", "datatypes", "", ["rendezvous_gather"]),
    Check("ordering", "ordering", "", ["send_rendezvous"]),
    Check("locks", "rma_locks", "ranks=4", ["rma_lock_steps"]),
    Check("stress", "stress", "ranks=3 args=2 expect=^checked", ["send_rendezvous"]),
]


def selected(patterns: Sequence[str]) -> list[tuple[str, Check]]:
    return [(transport, check) for transport in TRANSPORTS for check in CHECKS
            if any(fnmatchcase(f"{transport}/{check.name}", each) for each in patterns or ["*"])]


@dataclass
class Step:
    status: str = NOT_RUN
    detail: str = ""
    seconds: float = 0
    log: Optional[str] = None


@dataclass
class Record:
    """What results.json holds."""
    place: str
    command: str
    format: int = 1
    date: str = field(default_factory=lambda: datetime.datetime.now().astimezone().isoformat())
    verdict: str = ""
    stopped: Optional[str] = None
    steps: dict[str, Step] = field(default_factory=dict)
    hosts: dict[str, Any] = field(default_factory=dict)  # from ib-rma-info
    bench: Any = None  # maint/bench's own results.json


def launch_problem(host: str, outcome: process.Outcome, prefix: Path) -> Optional[str]:
    if "checkout: shared" in outcome.output:
        return None
    if "checkout: missing" in outcome.output:
        return (f"{host} does not see the files just written in {ROOT}, so the checkout is not "
                "shared. Put it on a file system that every host mounts at the same path")
    if re.search(r"hydra_pmi_proxy: .*(not found|No such file)", outcome.output):
        return (f"{host} does not see the installation {prefix}. Install on a file system that "
                "every host mounts at the same path, and name it with --prefix")
    if library := re.search(r"error while loading shared libraries: ([^:]+)", outcome.output):
        return f"{host} lacks {library[1]}. Install it there"
    # The remote shell knows the cause, and mpiexec's own lines may overtake it.
    said = min(outcome.output.strip().splitlines(), key=lambda line: line.startswith("[mpiexec@"),
               default="no answer in time")
    return (f"cannot start a process on {host} ({said}). Check the name, that `ssh {host} true` "
            "needs no password, and that no firewall keeps it from connecting back to this "
            "machine; under a batch system, run inside an allocation that has it")


def path_problem(transport: str, check: Check, outcome: process.Outcome) -> Optional[str]:
    """Right data prove nothing about a path that they did not take."""
    direct = ["mlx5_doorbells"] if transport != "verbs" else []
    dc = ["dc_requests"] if transport == "mlx5-dc" else []
    for counter in [*check.counters, "doorbells", *direct, *dc]:
        if direct_path.total(outcome, counter) == 0:
            return f"the data were right, but took another path: {counter} stayed at 0"
    for counter in sorted({"mlx5_doorbells", "dc_requests"} - {*direct, *dc}):
        if direct_path.total(outcome, counter) > 0:
            return f"the data were right, but took another path: {counter} grew"
    return None


class FirstRun:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self._options, self._work = options, work
        self._on: str = options.on
        self._hosts: list[str] = options.hosts or SIMULATED_HOSTS[self._on]
        self._checks = selected(options.only)
        self._factor: float = options.timeout_factor * guest.SLOWDOWN.get(self._on, 1)
        self.record = Record(PLACES[self._on], report.shell_line(sys.argv, {}))
        # All are listed at once, so that the record of a broken run shows what it lacks.
        names = [f"{kind}/{host}" for kind in ("launch", "self-test") for host in self._hosts]
        names += [f"{transport}/{check.name}" for transport, check in self._checks]
        self.record.steps = {name: Step() for name in [*names, "bench"]}
        (work / "logs").mkdir()

    def run(self) -> None:
        self._mpi = mpi.Installation(self._options, "first-run")
        libraries.installed_peers(self._options.peer)  # refuses a bad one now, not minutes later
        version = [str(self._mpi.prefix / "bin/mpichversion")]
        (self._work / "logs/mpichversion.log").write_text(
            process.run(version, {}, self._work, LAUNCH_SECONDS).output)
        self._reach_hosts()
        self._test_hosts()
        self._check_data()
        self._measure()

    def _job(self, hosts: Sequence[str], ranks: int, command: Sequence[str], env: dict[str, str],
             seconds: float) -> guest.Job:
        launcher = [self._mpi.mpiexec, "-ppn", "1", "-hosts", ",".join(hosts)]
        if self._on == "connectx":
            launcher = [*self._mpi.softhca(["--model", "connectx"]), self._mpi.mpiexec]
        # The directory that we run in may not exist there.
        return guest.Job([*launcher, "-wdir", "/", "-n", str(ranks), *command], env,
                         math.ceil(seconds * self._factor))

    def _in_turn(self, jobs: Sequence[guest.Job],
                 seconds: float = math.inf) -> Iterator[process.Outcome]:
        """Ends early, once SECONDS have passed."""
        deadline = time.monotonic() + seconds
        outcomes = guest.run_all(jobs, self._mpi.work, seconds, "pair") if self._on == "pair" else (
            process.run(job.command, job.env, self._work, job.timeout) for job in jobs)
        for outcome in outcomes:
            late = time.monotonic() > deadline
            if late and outcome.output.startswith("the guest stopped"):
                return
            yield outcome
            if late and self._on != "pair":
                return

    def _on_each_host(self, command: Sequence[str]) -> list[tuple[str, guest.Job, process.Outcome]]:
        jobs = [self._job([host], 1, command, {}, LAUNCH_SECONDS) for host in self._hosts]
        if self._on == "pair":
            return list(zip(self._hosts, jobs, list(self._in_turn(jobs))))
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(zip(self._hosts, jobs,
                            pool.map(lambda job: next(self._in_turn([job])), jobs)))

    def _note(self, name: str, status: str, detail: str = "",
              ran: Optional[tuple[guest.Job, process.Outcome]] = None) -> None:
        step = self.record.steps[name] = Step(status, detail)
        if ran:
            job, outcome = ran
            step.seconds, step.log = round(outcome.seconds, 1), f"logs/{name.replace('/', '.')}.log"
            (self._work / step.log).write_text(
                f"$ {report.shell_line(job.command, job.env)}\n{outcome.output}")
        print(self._line(name), flush=True)

    def _line(self, name: str) -> str:
        step = self.record.steps[name]
        return (f"{step.status:8}{step.seconds:6.1f} s  {name}"
                + (f": {step.detail}" if step.detail else "")
                + (f" [{step.log}]" if step.log and step.status == FAILED else ""))

    def _require(self, kind: str, what: str) -> None:
        if bad := [host for host in self._hosts
                   if self.record.steps[f"{kind}/{host}"].status != OK]:
            raise HarnessError(f"{', '.join(bad)}: {what}. Mend that, or name other hosts")

    def _reach_hosts(self) -> None:
        # The directory is new, so a copy of the checkout does not have it.
        script = ('echo "name: $(uname -n)"; uname -srm; echo "processors: $(nproc)"; '
                  'if test -d "$1"; then echo checkout: shared; else echo checkout: missing; fi')
        names: dict[str, str] = {}
        for host, job, outcome in self._on_each_host(["sh", "-c", script, "-", str(self._work)]):
            problem = launch_problem(host, outcome, self._mpi.prefix)
            name = re.search(r"^name: (.+)", outcome.output, re.MULTILINE)
            if name and not problem and self._on != "connectx":
                if (first := names.setdefault(name[1], host)) != host:
                    problem = f"{first} and {host} are both {name[1]}. Name different machines"
            self._note(f"launch/{host}", FAILED if problem else OK, problem or "", (job, outcome))
        self._require("launch", "no job can run there")

    def _test_hosts(self) -> None:
        command = [str(self._mpi.prefix / "bin/ib-rma-info"), "--self-test", "--json"]
        for host, job, outcome in self._on_each_host(command):
            try:
                # The launcher and libibverbs may print around it.
                info, _ = json.JSONDecoder().raw_decode(outcome.output, outcome.output.index("{\n"))
            except ValueError:
                why = "timed out" if outcome.status is None else outcome.output.strip()[:200]
                self._note(f"self-test/{host}", FAILED, f"ib-rma-info gave no result: {why}",
                           (job, outcome))
                continue
            self.record.hosts[host] = info
            remarks = [f"{each['name']}: {each['text']}" for each in info["checks"]
                       if each["verdict"] != "ok" or each["name"] == "start-up"]
            self._note(f"self-test/{host}", OK if info["usable"] and outcome.status == 0
                       else FAILED, "; ".join(remarks), (job, outcome))
        self._require("self-test", "ib-rma cannot use an adapter there")

    def _lack(self, transport: str) -> Optional[tuple[str, str]]:
        """Why the transport cannot be checked. One that failed its self-test is a finding."""
        direct = [] if transport == "verbs" else [("transport", "mlx5")]
        for name, sign in direct + ([("DC", "passed")] if transport == "mlx5-dc" else []):
            for host, info in self.record.hosts.items():
                found = next(each for each in info["checks"] if each["name"] == name)
                if not found["text"].startswith(sign):
                    return (SKIPPED if found["verdict"] == "ok" else FAILED,
                            f"on {host}, ib-rma-info says {name}: {found['text']}")
        return None

    def _compile(self, program: str) -> None:
        try:
            self._mpi.compile(self._mpi.work / "programs" / program, [SOURCES / f"{program}.c"],
                              FLAGS, sorted(SOURCES.glob("*.h")))
        except (mpi.CompileError, OSError) as error:
            raise HarnessError(f"test/mpi/{program}.c does not compile. Run this where the "
                               f"installation's mpicc works.\n{error}") from None

    def _check_job(self, transport: str, check: Check) -> guest.Job:
        directive = check.directive
        ranks = max(directive.ranks, check.ranks_per_host * len(self._hosts))
        # Real hosts need no pretended nodes to use shared memory.
        natural = directive.layout == "cliques" and self._on != "connectx"
        env = {**({} if natural else mpi.LAYOUTS[directive.layout]), **TRANSPORTS[transport],
               direct_path.REPORT: "1", **directive.env}
        # Only RC has rings, so that check covers the move from DC to RC instead.
        if transport == "mlx5-dc" and "ring_sent" not in check.counters:
            env |= ONLY_DC
        hosts = self._hosts[:2] if natural and not check.ranks_per_host else self._hosts
        command = [str(self._mpi.work / "programs" / check.program), *directive.args]
        return self._job(hosts, ranks, command, env, directive.timeout)

    def _check_data(self) -> None:
        with ThreadPoolExecutor(mpi.CORES) as pool:
            list(pool.map(self._compile, {check.program for _, check in self._checks}))
        series: dict[str, list[Check]] = {}
        for transport, check in self._checks:
            if lack := self._lack(transport):
                self._note(f"{transport}/{check.name}", *lack)
            else:
                series.setdefault(transport, []).append(check)
        deadline = time.monotonic() + self._options.check_seconds * self._factor
        for done, (transport, checks) in enumerate(series.items()):
            # A transport that hangs must leave the others their time.
            share = (deadline - time.monotonic()) / (len(series) - done)
            jobs = [self._check_job(transport, check) for check in checks]
            for index, outcome in enumerate(self._in_turn(jobs, share)):
                check = checks[index]
                problem = check.directive.judge(direct_path.without_report(outcome))
                if problem and (line := directives.FAILED_CHECK.search(outcome.output)):
                    problem = outcome.output[line.start():].splitlines()[0].replace(f"{ROOT}/", "")
                problem = problem or path_problem(transport, check, outcome)
                self._note(f"{transport}/{check.name}", FAILED if problem else OK, problem or "",
                           (jobs[index], outcome))
            for name in (f"{transport}/{check.name}" for check in checks):
                if self.record.steps[name].status == NOT_RUN:
                    self._note(name, NOT_RUN, "time ran out; raise --check-seconds")

    def _measure(self) -> None:
        options = self._options
        if options.bench_seconds == 0:
            self._note("bench", SKIPPED, "--bench-seconds is 0")
            return
        # A guest may write to this directory alone.
        output = bench.WORK / self._work.name
        command = [str(ROOT / "maint/bench"), "time", "--no-install", "--output", str(output),
                   "--prefix", str(self._mpi.prefix), "--budget", f"{options.bench_seconds:g}",
                   *(f"--peer={each}" for each in options.peer),
                   *([f"--against={options.against}"] if options.against else []),
                   *(["--on", "connectx"] if self._on == "connectx"
                     else ["--hosts", ",".join(self._hosts)]),
                   *([] if self._on == "hosts" else ["--allow-load", *HEADLINES])]
        limit = math.ceil(options.bench_seconds + 120 * self._factor)
        if self._on == "pair":
            # Compiling there would take minutes.
            libraries.build(libraries.chosen(options), plan.PROGRAMS)
            command = [str(guest.GUEST / "run"), *guest.BEDS["pair"], "--scratch", str(bench.WORK),
                       "--timeout", str(limit), *command]
        print(f"Measuring, for up to {options.bench_seconds:g} s", flush=True)
        job = guest.Job(command, {}, limit)
        try:
            outcome = process.run(job.command, job.env, ROOT, job.timeout)
        finally:
            if output.exists():
                shutil.move(output, self._work / "bench")
                if bench.LOG.exists():
                    shutil.copy(bench.LOG, self._work / "logs/bench-jobs.log")
        problem = "timed out" if outcome.status is None else (
            f"exit status {outcome.status}" if outcome.status else "")
        self._note("bench", FAILED if problem else OK, problem, (job, outcome))

    def _figures(self) -> list[str]:
        path = self._work / "bench/results.json"
        try:
            sections = results.load(path)
        except HarnessError:
            return []
        self.record.bench = json.loads(path.read_text())
        lines = ["", "Median nanoseconds for each operation; all rows are in bench/report.md."]
        for section in sections.values():
            names = [name for name in section.libraries() if ":" not in name]
            lines.append(" " * 20 + "".join(f"{name:>16}" for name in names))
            for row in HEADLINES:
                medians = [section.median(row, name, "ns") for name in names]
                lines.append(f"{row:20}" + "".join(
                    f"{'-' if each is None else round(each):>16}" for each in medians))
            lines += [f"{name} failed in {row}: {why}"
                      for name, rows in section.failures.items() for row, why in rows.items()]
            if bench.RAW not in names:
                lines.append("No figures for raw verbs: they need perftest on the first two hosts.")
            if not any(map(bench.is_peer, names)):
                lines.append("No figures for another MPI: name one with --peer NAME=DIR.")
        return lines

    def pack(self, archive: Path) -> str:
        """Returns the summary, less its list of steps."""
        record = self.record
        statuses = [step.status for step in record.steps.values()]
        record.verdict = "FAILED" if FAILED in statuses else (
            "INCOMPLETE" if record.stopped or NOT_RUN in statuses else "PASSED")
        counts = ", ".join(f"{statuses.count(each)} {each.lower()}"
                           for each in (OK, FAILED, SKIPPED, NOT_RUN))
        head = [f"ib-rma's first run: {record.verdict} ({counts})",
                f"On {', '.join(self._hosts)}: {record.place}",
                *([f"Stopped early: {record.stopped}"] if record.stopped else []),
                *(self._line(name) for name, step in record.steps.items() if step.status == FAILED),
                *self._figures()]
        steps = ["", f"{record.date}: {record.command}", *map(self._line, record.steps), ""]
        (self._work / "summary.txt").write_text("\n".join([*head, *steps]))
        (self._work / "results.json").write_text(json.dumps(asdict(record), indent=1) + "\n")
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(self._work, NAME)
        return "\n".join(head)
