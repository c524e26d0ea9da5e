"""The parts of maint/bench. See docs/performance.md."""

from harness import ROOT

SOURCES = ROOT / "test/bench"
WORK = ROOT / "build/bench"
LOG = WORK / "jobs.log"

OURS = "ib-rma"
# perftest's figures stand beside the libraries' under this name.
RAW = "verbs"


def is_peer(name: str) -> bool:
    return name != RAW and name.split(":")[0] != OURS
