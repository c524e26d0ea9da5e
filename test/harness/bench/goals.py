"""The project's goals for speed, each judged against one section of results."""

import statistics
from dataclasses import dataclass
from typing import Iterator, Optional

from harness.bench import OURS, RAW, plan
from harness.bench.results import Section

TOLERANCE = 1.05
LARGE_ROWS = [f"bandwidth/{size << 20}" for size in (1, 4, 16)]
SYNCHRONISATION_ROWS = {
    "fetch_and_op": "fetch_and_op and flush", "epoch/exclusive": "lock, put, unlock",
    "halo/fence_hints/4/128": "halo by fence", "halo/pscw/4/128": "halo by PSCW"}
# On the ConnectX model, with the most that ib-rma may spend over the best peer.
MLX5_ROWS = {
    "ping_pong": ("`MPI_Send` + `MPI_Recv`, through a ring", 0.6),
    "ping_pong_no_ring": ("The same, from a peer with no ring", 0.75),
    "ping_pong_threads": ("The same, with a ring, under `MPI_THREAD_MULTIPLE`", 0.6),
    "window": ("A message in a window of 32, both ends", 0.35),
    "window_threads": ("The same under `MPI_THREAD_MULTIPLE`", 0.35),
    "put_alone": ("One `MPI_Put`", 0.4),
    "get_alone": ("One `MPI_Get`", 0.4),
    "probe": ("`MPI_Iprobe` that finds nothing", 0.6)}
POSTED_ROWS = ["put_alone", "get_alone"]


@dataclass
class Goal:
    subject: str
    target: str
    measured: str = "not measured"
    met: Optional[bool] = None


def against_peers(section: Section, row: str, figure: str, peer_row: str = "") -> Optional[float]:
    own, best = section.median(row, OURS, figure), section.best_peer(peer_row or row, figure)
    return own / best[0] if own is not None and best and best[0] > 0 else None


def ratio_goal(subject: str, ratio: Optional[float], bound: float, of: str = "the best peer",
               at_least: bool = False) -> Goal:
    target = f"at {'least' if at_least else 'most'} {bound:g} × {of}"
    if ratio is None:
        return Goal(subject, target)
    return Goal(subject, target, f"{ratio:.2f} ×", ratio >= bound if at_least else ratio <= bound)


def instruction_goals(section: Section) -> Iterator[Goal]:
    for row, subject, most in [("isend_batch", "`MPI_Isend` in a batch", 220),
                               ("isend_alone", "`MPI_Isend` alone", 220),
                               ("put", "`MPI_Put`", 200)]:
        goal = Goal(f"Instructions, {subject}", f"at most {most}")
        if (own := section.median(row, OURS, "instructions")) is not None:
            best = section.best_peer(row, "instructions")
            goal.measured = f"{own:.0f}" + (f" (best peer: {best[0]:.0f})" if best else "")
            goal.met = own <= most
        yield goal
    yield ratio_goal("Instructions, a whole window of messages",
                     against_peers(section, "message_window", "instructions"), 0.6)


def mlx5_goals(section: Section) -> Iterator[tuple[str, Goal]]:
    """Each row with its goal. An RMA call that keeps its operation back has not met it."""
    for row, (subject, bound) in MLX5_ROWS.items():
        goal = ratio_goal(subject, against_peers(section, row, "instructions"), bound)
        goal.target = f"{bound:g} ×"
        if row in POSTED_ROWS:
            goal.target += ", posted"
            posted = section.median(row, OURS, "posted")
            if goal.met is not None and (posted or 0) < 1:
                goal.measured, goal.met = f"{goal.measured}, not posted", False
        yield row, goal


def latency_goal(section: Section) -> Goal:
    own, limit = (section.median("latency/8", name, "ns") for name in (OURS, RAW))
    best = section.best_peer("latency/8", "ns")
    goal = ratio_goal("8-byte latency above raw verbs", None, 0.5)
    if own and limit and best:
        above, peer_above = own - limit, best[0] - limit
        goal.measured = f"{above:.0f} ns (best peer: {peer_above:.0f})"
        goal.met = above <= 0.5 * peer_above
    return goal


def bandwidth_goal(section: Section) -> Goal:
    ratios = [limit / own for row in LARGE_ROWS if (own := section.median(row, OURS, "ns"))
              and (limit := section.median(row, RAW, "ns"))]
    return ratio_goal("Bandwidth from 1 MiB, at its worst", min(ratios, default=None), 0.97,
                      "raw verbs", at_least=True)


def other_rows(section: Section) -> dict[str, float]:
    """ib-rma's time over the best peer's, in the rows that have no goal of their own."""
    with_goals = ["latency/8", "message_rate", *LARGE_ROWS, *SYNCHRONISATION_ROWS]
    return {row: ratio for row in section.rows if row not in with_goals
            and (ratio := against_peers(section, row, "ns")) is not None}


def node_goals(section: Section) -> Iterator[Goal]:
    ratios = {row: ratio for row in section.rows if plan.program_of(row) != "programs"
              and (ratio := against_peers(section, row, "ns")) is not None}
    yield ratio_goal("Time on one node, geometric mean of all calls",
                     statistics.geometric_mean(ratios.values()) if ratios else None, 0.85)
    worst = max(ratios, key=ratios.__getitem__, default="")
    goal = ratio_goal("Time on one node, the worst row", ratios.get(worst), 1.15)
    goal.measured += f" (`{worst}`)" if worst else ""
    yield goal


def time_goals(section: Section) -> Iterator[Goal]:
    yield latency_goal(section)
    yield bandwidth_goal(section)
    cost = against_peers(section, "message_rate", "ns")
    yield ratio_goal("8-byte message rate", 1 / cost if cost else None, 3, at_least=True)
    for row, subject in SYNCHRONISATION_ROWS.items():
        yield ratio_goal(f"Time, {subject}", against_peers(section, row, "ns"), 0.6)
    yield ratio_goal("Time, halo by PSCW against messages",
                     against_peers(section, "halo/pscw/4/128", "ns", "halo/messages/4/128"), 1,
                     "the best peer's send and receive")
    goal = Goal("Time, every other row", f"at most {TOLERANCE} × the best peer")
    if ratios := other_rows(section):
        within = sum(ratio <= TOLERANCE for ratio in ratios.values())
        rows = len(ratios) + len(section.failures.get(OURS, {}))
        goal.measured, goal.met = f"{within} of {rows} rows", within == rows
    yield goal
