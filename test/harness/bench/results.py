"""Measurements, and the JSON file that keeps them. docs/performance.md describes the format."""

import datetime
import json
import os
import platform
import re
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Optional

from harness import HarnessError
from harness.bench import is_peer

FORMAT = 1


def this_machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


@dataclass
class Section:
    """The figures of one kind from one run. Only figures of one section are ever compared."""

    command: str = ""
    machine: str = field(default_factory=this_machine)
    date: str = field(default_factory=lambda: datetime.date.today().isoformat())
    versions: dict[str, str] = field(default_factory=dict)
    # rows[row][library][figure] holds a value for each round.
    rows: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)  # [library][row]: why

    def add(self, row: str, library: str, figures: dict[str, float]) -> None:
        known = self.rows.setdefault(row, {}).setdefault(library, {})
        for figure, value in figures.items():
            known.setdefault(figure, []).append(value)

    def values(self, row: str, library: str, figure: str) -> list[float]:
        return self.rows.get(row, {}).get(library, {}).get(figure, [])

    def median(self, row: str, library: str, figure: str) -> Optional[float]:
        values = self.values(row, library, figure)
        return statistics.median(values) if values else None

    def spread(self, row: str, library: str, figure: str) -> Optional[float]:
        """Half the interquartile range, as a share of the median."""
        values = self.values(row, library, figure)
        if len(values) < 2 or statistics.median(values) == 0:
            return None
        lower, middle, upper = statistics.quantiles(values, method="inclusive")
        return (upper - lower) / 2 / middle

    def best_peer(self, row: str, figure: str) -> Optional[tuple[float, str]]:
        """Every figure is a cost, so the least is best."""
        return min(((value, name) for name in self.rows.get(row, {}) if is_peer(name)
                    and (value := self.median(row, name, figure)) is not None), default=None)

    def libraries(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))


Results = dict[str, Section]


def load(path: Path) -> Results:
    try:
        stored = json.loads(path.read_text())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
        return {name: Section(**section) for name, section in stored["sections"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise HarnessError(f"cannot read results from {path}: {error}") from error


def save(results: Results, path: Path) -> None:
    sections = {name: asdict(section) for name, section in sorted(results.items())}
    text = json.dumps({"format": FORMAT, "sections": sections}, indent=1)
    # One line for each row keeps the file small and its differences readable.
    path.write_text(re.sub(r"\n {5,}|\n {4}(?=})", "", text) + "\n")
