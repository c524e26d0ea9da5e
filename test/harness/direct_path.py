"""On the ConnectX model, makes ib-rma take its direct path, and proves by counter that it did."""

import re
from dataclasses import replace
from typing import Mapping, Optional

from harness.process import Outcome

TRANSPORT = "MPIR_CVAR_CH4_IB_RMA_TRANSPORT"
REPORT = "MPIR_CVAR_CH4_IB_RMA_REPORT"
# For a run that does not set these itself.
SETTINGS = {TRANSPORT: "mlx5", REPORT: "1"}
REPORT_LINE = re.compile(
    r"ib-rma: rank \d+: (?:(\w+) (\d+)|transport \w+|no registration is cached: .*)\n")


def total(outcome: Outcome, counter: str) -> int:
    return sum(int(value) for name, value in REPORT_LINE.findall(outcome.output) if name == counter)


def without_report(outcome: Outcome) -> Outcome:
    return replace(outcome, output=REPORT_LINE.sub("", outcome.output))


class Proof:
    """Some jobs never use the adapter, or end without a report. But not all of them may."""

    def __init__(self) -> None:
        self.asked = 0
        self.shown = 0

    def judge(self, outcome: Outcome, env: Mapping[str, str]) -> Optional[str]:
        if env.get(TRANSPORT) != "mlx5":
            return None
        direct = total(outcome, "mlx5_doorbells")
        self.asked += 1
        self.shown += direct > 0
        if direct == 0 and total(outcome, "doorbells") > 0:
            return "its doorbells were rung through verbs, not by the direct mlx5 path"
        return None

    def finish(self, whole_set: bool) -> int:
        """An exit status. A few tests that were picked by name may all be of the silent kind."""
        if self.asked:
            print(f"{self.shown} of {self.asked} jobs counted doorbells on the direct mlx5 path")
        return 1 if whole_set and self.asked and not self.shown else 0
