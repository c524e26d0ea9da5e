"""Which rows of which programs make up each kind of figure."""

from fnmatch import fnmatchcase
from typing import Sequence

Plan = dict[str, list[str]]  # a program's name, and patterns for its rows

# How each program's row names begin.
FAMILIES = {
    "p2p": ["latency", "bandwidth", "latency_fresh", "bandwidth_fresh", "message_rate", "posted",
            "unexpected", "vector", "overlap", "wildcard", "probe", "persistent"],
    "rma": ["put", "get", "accumulate", "get_accumulate", "rput", "rget", "fetch_and_op",
            "compare_and_swap", "put_scattered", "get_scattered", "put_vector", "epoch",
            "busy_target", "win_create"],
    "halo": ["halo"],
    "pgas": ["put_rate", "get_rate", "random_access", "random_access_hints"],
    "collectives": ["barrier", "bcast", "reduce", "allreduce", "allgather", "alltoall", "gather",
                    "scatter", "reduce_scatter", "scan", "gatherv", "scatterv", "allgatherv",
                    "alltoallv", "neighbor_allgather"],
    "programs": ["stencil", "cg"],
    "startup": ["startup"],
}
# It compares ib-rma with itself, through settings that no peer has.
OWN_RATIOS = "coll_ratios"
# It has a section of its own, in which peers also run with their progress threads.
PROGRESS = "progress"
PROGRAMS = [*FAMILIES, OWN_RATIOS, PROGRESS]
TWO_RANKS = ["p2p", "rma", OWN_RATIOS, PROGRESS]
STARTUP_RANKS = [2, 8, 32, 128]

TIMED: Plan = {**{program: ["*"] for program in FAMILIES}, "halo": ["halo/*/4/*", "halo/*/128"]}
TIMED_ON_NODE: Plan = {
    "p2p": [*(f"{family}/{size}" for family in ("latency", "bandwidth")
              for size in (8, 256, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20)),
            "wildcard/*", "probe/*", "persistent/*"],
    "collectives": ["*"],
    "programs": ["*"],
}
# The guest is slow: only the rows that have goals.
TIMED_IN_GUEST: Plan = {
    "p2p": ["latency/8", "message_rate", "bandwidth/1048576"],
    "rma": ["fetch_and_op", "epoch/exclusive"],
    "halo": [f"halo/{mode}/4/128" for mode in ("messages", "fence_hints", "pscw")],
}
# Huang et al. compare designs on these.
TIMED_IN_EACH_MODE: Plan = {
    "p2p": ["latency/*", "bandwidth/*", "message_rate"],
    "rma": ["put/*", "get/*", "fetch_and_op", "epoch/*"],
}
COUNTED: Plan = {
    "p2p": ["latency/8", "latency/4096", "latency/1048576", "message_rate"],
    "rma": ["put/8", "get/8", "accumulate/8", "fetch_and_op", "compare_and_swap", "*_scattered",
            "epoch/*"],
    "halo": ["halo/*/4/128"],
    "collectives": ["barrier/*", "*/8"],
}


def program_of(row: str) -> str:
    family = row.split("/")[0]
    return next((program for program, each in FAMILIES.items() if family in each), "")


def narrowed(plan: Plan, patterns: Sequence[str]) -> Plan:
    """The rows that the user names replace the plan's."""
    if not patterns:
        return plan
    named = {program: [pattern for pattern in patterns
                       if any(fnmatchcase(family, pattern.split("/")[0]) for family in families)]
             for program, families in FAMILIES.items()}
    return {program: each for program, each in named.items() if each}
