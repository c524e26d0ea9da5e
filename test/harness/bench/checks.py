"""What CI runs: every benchmark for its results alone, and the bounds on ib-rma's counts."""

import math
from dataclasses import dataclass, replace
from typing import Optional, Sequence

from harness import HarnessError, report
from harness.bench import LOG, OURS, SOURCES, counts, instructions, plan, progress, raw, rows
from harness.bench.beds import Bed
from harness.bench.libraries import Library
from harness.bench.results import Section
from harness.process import Outcome

BOUNDS = SOURCES / "bounds"
EXECUTED = ["instructions", "mlx5"]  # above verbs, and on the ConnectX model
OVERSUBSCRIBED = {"MPIR_CVAR_CH4_IB_RMA_YIELD": "always"}


def run_task(bed: Bed, task: rows.Measurement, name: str, results: report.Report,
             figure: str = "") -> None:
    """It must finish all its rows, each with a positive FIGURE if one is named."""
    job = task.job(bed)
    outcome, = bed.run([job])
    section = Section()
    output = task.read(outcome, section)
    problem = next((f"{row}: {why}" for failed in section.failures.values()
                    for row, why in failed.items()), None)
    if not problem and not output.rows:
        problem = "it printed no row"
    if not problem and figure and not all(each.get(figure, 0) > 0 for each in output.rows.values()):
        problem = f"a row has no {figure}"
    results.result(name, report.shell_line(job.command, job.env), outcome, problem)


def check_programs(bed: Bed, ours: Library, peers: Sequence[Library], verbose: bool) -> int:
    results = report.Report(ours.installation.work, verbose)
    for program in plan.PROGRAMS:
        for ranks in [2] if program in plan.TWO_RANKS else [2, 5]:
            run_task(bed, rows.Task(ours, program, ranks, ["--check"], 120, OVERSUBSCRIBED),
                     f"{program} on {ranks} ranks", results)
    run_task(bed, rows.Task(ours, "p2p", 2, ["--seconds", "0.01", "latency/8"], 60, OVERSUBSCRIBED),
             "a timed row", results, "ns")
    # The program leaves these rows out if it finds no counter.
    run_task(bed, rows.Task(ours, plan.PROGRESS, 2, ["--check", "wakeups/stream/8"], 60,
                            OVERSUBSCRIBED), "a row of wake-ups", results)
    for peer in progress.entrants([ours, *peers])[1:]:
        run_task(bed, rows.Task(peer, plan.PROGRESS, 2, ["--check", "away/irecv"], 120),
                 f"{plan.PROGRESS} of {peer.name}", results, "ns")
    # Counted verbs show that a peer's traffic really passes through the adapter.
    some_rows = {"p2p": ["latency/8", "latency/1048576"], "rma": ["put/8", "fetch_and_op"]}
    for peer in peers:
        for program, patterns in some_rows.items():
            run_task(bed, rows.Task(peer, program, 2, ["--count", "16", *patterns], 120,
                                    counts.with_counter(ours)),
                     f"{program} of {peer.name}", results, "verbs")
            # UCX is confined to rc_mlx5 and ud_mlx5 there.
            run_task(bed.on_connectx(), rows.Task(peer, program, 2, ["--check", *patterns], 120),
                     f"{program} of {peer.name} on the ConnectX model", results)
    for program in raw.COUNTERPARTS:
        for task in raw.tasks(ours, program)[:3]:
            for place in bed, bed.on_connectx():
                run_task(place, replace(task, iterations=20, seconds=60),
                         f"{task.program} of {task.size} bytes on {place.name}", results, "ns")
    return results.finish()


@dataclass
class Bound:
    figure: str
    row: str
    most: float


def read_bounds(text: str) -> list[Bound]:
    bounds = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                figure, row, most = words
                if figure not in (*EXECUTED, "verbs", "doorbells"):
                    raise ValueError
                bounds.append(Bound(figure, row, float(most)))
            except ValueError:
                raise HarnessError(f"{BOUNDS}:{number}: expected 'instructions', 'mlx5', 'verbs' "
                                   "or 'doorbells', a row and a number") from None
    return bounds


def judge(bound: Bound, value: Optional[float]) -> Optional[str]:
    if value is None or value <= 0:
        return f"not measured; see {LOG}"
    if value > bound.most:
        return f"above {bound.most:g}; if that is meant, run 'maint/bench guard --update-bounds'"
    return None


def with_slack(figure: str, value: float) -> float:
    """Occasional credits and acknowledgements move the verbs by a few hundredths."""
    if figure in EXECUTED:
        return math.ceil(value * 1.03)
    return math.ceil(value * 105 + 5) / 100


def guard(bed: Bed, ours: Library, update: bool, verbose: bool) -> int:
    text = BOUNDS.read_text()
    bounds = read_bounds(text)
    executed = {kind: instructions.measure(place, [ours], wanted, None)
                for kind, place in zip(EXECUTED, [bed, bed.on_connectx()])
                if (wanted := [bound.row for bound in bounds if bound.figure == kind])}
    posted = counts.verbs(bed, [ours], plan.narrowed({}, sorted({
        bound.row for bound in bounds if bound.figure not in EXECUTED})), 2)
    results = report.Report(ours.installation.work, verbose)
    for bound in bounds:
        value = executed[bound.figure].median(bound.row, OURS, "instructions") \
            if bound.figure in EXECUTED else posted.median(bound.row, OURS, bound.figure)
        if update and value:
            bound.most = with_slack(bound.figure, value)
        results.result(f"{bound.figure} of {bound.row}: {value or 0:g}", "maint/bench guard",
                       Outcome(0, "", 0), judge(bound, value))
    if update:
        comments = [line for line in text.splitlines() if line.startswith("#")]
        lines = [f"{bound.figure:13} {bound.row:24} {bound.most:g}" for bound in bounds]
        BOUNDS.write_text("\n".join([*comments, *lines, ""]))
    return results.finish()
