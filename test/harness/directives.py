"""Reads the RUN comments by which the programs in test/mpi say how to run them."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Optional

from harness import HarnessError, guest
from harness.mpi import FEATURES, LAYOUTS
from harness.process import Outcome

# What runs on a bed of softhca's generic adapter also runs on its twin on the ConnectX model.
CONNECTX_TWINS = {"ib": "connectx", "adversarial": "connectx-adversarial"}
# The adapters to run on. softhca's, and Soft-RoCE in one guest or two.
BEDS = ("ib", "roce", "adversarial", "none", *CONNECTX_TWINS.values(), *guest.BEDS)
TWO_HOSTS = ("pair", "lossy")
DEFAULT_BEDS = ("ib", "roce", "adversarial", "rxe")

WITHOUT_COMMENT = ["ranks=4 on=ib,rxe",
                   "name=shm ranks=4 layout=cliques on=ib,adversarial",
                   "name=am ranks=4 layout=cliques on=ib MPIR_CVAR_CH4_IB_RMA_MODE=am"]

FAILED_CHECK = re.compile(r"^\S+:\d+: rank -?\d+: ", re.MULTILINE)  # as check.h prints it


@dataclass
class Directive:
    """One RUN comment. docs/testing.md explains each field."""
    source: Path
    name: str
    ranks: int = 2
    on: tuple[str, ...] = DEFAULT_BEDS
    twins: tuple[str, ...] = ()  # the beds that follow from `on`
    layout: str = "nolocal"
    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    softhca: list[str] = field(default_factory=list)
    launcher: list[str] = field(default_factory=list)
    under: list[str] = field(default_factory=list)
    cflags: list[str] = field(default_factory=list)
    cores: Optional[int] = None
    memlock: Optional[int] = None
    timeout: int = 60
    repeat: Optional[int] = None
    needs: tuple[str, ...] = ()
    expect: list[re.Pattern[str]] = field(default_factory=list)
    reject: list[re.Pattern[str]] = field(default_factory=list)
    fails: bool = False
    may_fail: bool = False
    ours: bool = False
    full: bool = False

    def judge(self, outcome: Outcome) -> Optional[str]:
        """What is wrong with the outcome."""
        if outcome.status is None:
            return "timed out"
        if (outcome.status != 0) != self.fails and not self.may_fail:
            return f"exit status {outcome.status}" + (", where a failure was due" * self.fails)
        for pattern in self.expect:
            if not pattern.search(outcome.output):
                return f"the output lacks /{pattern.pattern}/"
        for pattern in self.reject:
            if pattern.search(outcome.output):
                return f"the output has /{pattern.pattern}/"
        # Where the status must be bad anyway, it cannot tell that another rank's check failed.
        if (self.fails and any("No Errors" in pattern.pattern for pattern in self.expect)
                and FAILED_CHECK.search(outcome.output)):
            return "a check failed"
        if outcome.status == 0 and '#include "check.h"' in self.source.read_text():
            lines = outcome.output.splitlines()
            if "No Errors" not in lines or (len(lines) > 1 and not self.expect):
                return "the output is not just 'No Errors'"
        return None

    def rounds(self) -> list[dict[str, str]]:
        """What each round adds to the environment."""
        if self.repeat is None:
            return [{}]
        return [{"IB_RMA_TEST_ROUND": str(number + 1)} for number in range(self.repeat)]

    def judge_rounds(self, outcomes: Iterable[Outcome]) -> tuple[int, Outcome, Optional[str]]:
        """Stops at the first bad round, or the last. Gives its index, its outcome with the time
        of all so far, and what is wrong."""
        seconds = 0.0
        for index, outcome in enumerate(outcomes):
            seconds += outcome.seconds
            if problem := self.judge(outcome):
                break
        if problem and self.repeat:
            problem = f"round {index + 1} of {self.repeat}: {problem}"
        return index, Outcome(outcome.status, outcome.output, seconds), problem


def one_of(value: str, valid: tuple[str, ...]) -> str:
    if value not in valid:
        raise ValueError(f"'{value}' is not one of {', '.join(valid)}")
    return value


def parse(source: Path, text: str) -> Directive:
    directive = Directive(source, source.stem)
    excepted: list[str] = []
    for word in shlex.split(text):
        key, _, value = word.partition("=")
        if word in ("fails", "may_fail", "ours", "full"):
            setattr(directive, word, True)
        elif key in ("ranks", "cores", "memlock", "timeout", "repeat"):
            setattr(directive, key, int(value))
        elif key in ("args", "softhca", "launcher", "under", "cflags"):
            setattr(directive, key, shlex.split(value))
        elif key in ("expect", "reject"):
            getattr(directive, key).append(re.compile(value, re.MULTILINE))
        elif key == "name":
            directive.name += f".{value}"
        elif key == "on":
            directive.on = tuple(one_of(bed, BEDS) for bed in value.split(","))
        elif key == "except":
            excepted += [one_of(bed, BEDS) for bed in value.split(",")]
        elif key == "needs":
            directive.needs = tuple(one_of(each, tuple(FEATURES)) for each in value.split(","))
        elif key == "layout":
            directive.layout = one_of(value, tuple(LAYOUTS))
        elif re.match(r"[A-Z][A-Z0-9_]*=", word):
            directive.env[key] = value
        else:
            raise ValueError(f"'{word}' is not understood; see docs/testing.md")
    if (directive.fails or directive.may_fail) and not directive.expect:
        raise ValueError("'fails' needs an expect= that tells this failure from any other")
    if directive.repeat is not None and directive.repeat < 1:
        raise ValueError("repeat= must be at least 1")
    if directive.memlock is not None and not set(directive.on) <= set(guest.BEDS):
        raise ValueError("memlock= needs on=rxe: nothing else pins memory")
    if directive.layout == "node" or directive.cores is not None:
        if set(directive.on) & set(TWO_HOSTS):
            raise ValueError("layout=node and cores= need one machine, unlike pair and lossy")
    elif "rxe" in directive.on:
        directive.on += TWO_HOSTS
    directive.on = tuple(bed for bed in BEDS if bed in directive.on and bed not in excepted)
    directive.twins = tuple(twin for bed, twin in CONNECTX_TWINS.items()
                            if bed in directive.on and not {twin, "connectx"} & set(excepted))
    if not directive.on:
        raise ValueError("except= leaves no bed")
    return directive


def read(source: Path) -> list[Directive]:
    text = re.sub(r"\n// {6}(?=\S)", " ", source.read_text())  # joins continuation lines
    try:
        directives = [parse(source, line) for line in
                      re.findall(r"^// RUN:(.*)$", text, re.MULTILINE) or WITHOUT_COMMENT]
    except (ValueError, re.error) as error:
        raise HarnessError(f"{source}: in a RUN comment, {error}") from None
    runs = [(directive.name, bed) for directive in directives for bed in directive.on]
    if len(set(runs)) != len(runs):
        raise HarnessError(f"{source}: two RUN comments share a name and a bed; add name=")
    return directives
