"""Turns results into Markdown and plots: a run's own report, or docs/performance/results.md."""

import re
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence

from harness import ROOT, HarnessError
from harness.bench import OURS, goals, layers, plan, plots, progress, results, tables
from harness.bench.beds import TITLES
from harness.bench.results import Results, Section

PAGE = ROOT / "docs/performance/results.md"
MARKER = "<!-- maint/bench --update-docs writes the rest of this page. -->\n"

# A section's title, what its cells hold, their figures, and how many decimals they get.
COUNTS = {
    "mlx5": ("Instructions on the mlx5 path", "Instructions for whole 8-byte operations, with the "
             "provider, completions and reposting, and no waiting. They come from a model of a "
             "ConnectX-5, not from hardware. The peers use UCX's `rc_mlx5`.", ["instructions"], 0),
    "instructions": ("Instructions", "Instructions for each operation.", ["instructions"], 0),
    "verbs": ("Verbs", "Work requests / doorbells for each operation, of all ranks together.",
              ["verbs", "doorbells"], 2),
    "packets": ("Packets", "Packets for each operation on Soft-RoCE, in both directions.",
                ["packets"], 1),
    "memory": ("Memory", "KiB that a rank has gained after `MPI_Init` / after an exchange with two "
               "neighbours, by the number of ranks. On softhca this includes the adapter's queues.",
               ["init_kib", "ring_kib"], 0),
}
PROGRAM_TITLES = {
    "p2p": "Point-to-point", "rma": "RMA", "halo": "Halo exchange (Gropp and Thakur)",
    "pgas": "Distributed arrays (Underwood et al.)", "collectives": "Collectives",
    "programs": "Whole programs", "startup": "MPI_Init"}
LAYERS = ("One core under CH3, under CH4 with `MPIR_CVAR_CH4_IB_RMA_MODE=am`, and under "
          "CH4 natively, on softhca. Times are over the native one's, so less is better: the "
          "median, ± half the interquartile range. Lines are those that are not blank in "
          "`src/netmod`; for active messages, less the files of native messages, RMA and "
          "collectives.")
MODES = [OURS, f"{OURS}:p2p", f"{OURS}:am"]


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def provenance(section: Section) -> str:
    peers = [f"{name} is {version}" for name, version in sorted(section.versions.items())
             if not name.startswith(OURS) and ":" not in name]
    failed = [f"{name} in `{row}` ({why})" for name, rows in sorted(section.failures.items())
              for row, why in rows.items()]
    return " ".join([f"From `{section.command}`, on {section.machine}, {section.date}.",
                     *([f"Here {', '.join(peers)}."] if peers else []),
                     *([f"Failed: {'; '.join(failed)}."] if failed else [])])


# ---- Plots

def points(section: Section, name: str, prefix: str,
           base: Callable[[str], Optional[float]]) -> list[plots.Point]:
    """The rows that are PREFIX and a size, each over its base."""
    found = []
    for row in section.rows:
        size, own = row.removeprefix(prefix), section.median(row, name, "ns")
        if row.startswith(prefix) and size.isdigit() and int(size) and own and (unit := base(row)):
            found.append((float(size), own / unit, section.spread(row, name, "ns") or 0))
    return sorted(found)


def peer_panel(section: Section, title: str, family: str, names: Sequence[str]) -> plots.Panel:
    return plots.Panel(f"{title}: time over the best peer's", {
        name: points(section, name, f"{family}/", lambda row: tables.base_of(section, row))
        for name in names})


def halo_panel(section: Section, name: str, suffix: str) -> plots.Panel:
    def by_messages(row: str) -> Optional[float]:
        return section.median(re.sub(r"/\w+/", "/messages/", row, count=1), name, "ns")

    return plots.Panel(f"{name}, {'with' if suffix else 'no'} hints: time over send/receive's", {
        mode: points(section, name, f"halo/{mode}{suffix}/4/", by_messages)
        for mode in ("fence", "pscw", "lock", "flush")}, "bytes to each of 4 neighbours")


def panels_for(section: Section, topic: str) -> list[plots.Panel]:
    names = tables.columns(section)
    if topic == "halo":
        best = section.best_peer("halo/pscw/4/128", "ns")
        panels = [halo_panel(section, name, suffix) for suffix in ("", "_hints")
                  for name in [OURS, *(best[1:] if best else [])]]
    else:
        families = {
            "p2p": {"Ping-pong": "latency", "Stream": "bandwidth",
                    "Ping-pong, fresh": "latency_fresh", "Stream, fresh": "bandwidth_fresh"},
            "rma": {"Put": "put", "Get": "get", "Accumulate": "accumulate",
                    "Put to a vector": "put_vector"},
            "modes": {"Ping-pong": "latency", "Put": "put"}}.get(topic, {})
        panels = [peer_panel(section, title, family, MODES if topic == "modes" else names)
                  for title, family in families.items()]
    for panel in panels:
        panel.lines = {name: each for name, each in panel.lines.items() if each}
    return [panel for panel in panels if any(len(each) > 1 for each in panel.lines.values())]


# ---- Text

class Writer:
    """Plots go to DIRECTORY, beside the text. With None there are none."""

    def __init__(self, directory: Optional[Path]) -> None:
        self._directory = directory

    def text(self, measured: Results, with_goals: bool) -> str:
        if self._directory:
            for stale in self._directory.glob("time-*.svg"):
                stale.unlink()
        parts = list(self._goals(measured)) if with_goals else []
        for kind, (title, meaning, figures, digits) in COUNTS.items():
            if section := measured.get(kind):
                parts += [f"## {title}", paragraph(f"{meaning} {provenance(section)}"),
                          tables.mlx5(section) if kind == "mlx5"
                          else tables.counts(section, figures, digits)]
        for bed in TITLES:
            if (section := measured.get(f"time-{bed}")) and section.rows:
                parts += self._times(section, bed)
        for bed in TITLES:
            if (section := measured.get(f"progress-{bed}")) and section.rows:
                parts += self._progress(section, bed)
        if (section := measured.get("layers")) and section.rows:
            parts += ["## Layers: CH3 and CH4 (Huang et al.)",
                      paragraph(f"{LAYERS} {provenance(section)}"), layers.table(section)]
        return "\n\n".join(parts) + "\n"

    def _goals(self, measured: Results) -> Iterator[str]:
        bed = "native" if "time-native" in measured else "softhca"
        timed = measured.get(f"time-{bed}", Section())
        yield "## Goals"
        yield paragraph("For the default build, with error checking on. Times between nodes are on "
                        f"{TITLES[bed]}, and the halo is 128 bytes to each of 4 neighbours.")
        yield tables.goal_table([*goals.instruction_goals(measured.get("instructions", Section())),
                                 *goals.time_goals(timed),
                                 *goals.node_goals(measured.get("time-node", Section()))])
        behind = sorted(((ratio, row) for row, ratio in goals.other_rows(timed).items()
                         if ratio > goals.TOLERANCE), reverse=True)
        if behind:
            yield paragraph("Of the other rows, ib-rma is furthest behind in " + ", ".join(
                f"`{row}` ({ratio:.2f} ×)" for ratio, row in behind[:8]) + ".")

    def _times(self, section: Section, bed: str) -> Iterator[str]:
        rounds = max((len(section.values(row, OURS, "ns")) for row in section.rows), default=0)
        yield f"## Time on {TITLES[bed]}"
        yield paragraph("Each library's time over the best peer's, so less is better: the median "
                        f"of up to {rounds} rounds, ± half the interquartile range. "
                        f"{provenance(section)}")
        if bed == "rxe":
            yield tables.times(section, list(section.rows))
            return
        own = [row for row in section.rows if section.values(row, OURS, "ratio")]
        topics = [(program, title, [row for row in section.rows
                                    if plan.program_of(row) == program and row not in own])
                  for program, title in PROGRAM_TITLES.items()]
        topics.append(("modes", "Three designs: all native, native messages, none (Huang et al.)",
                       [row for row in section.rows if MODES[-1] in section.rows[row]]))
        for topic, title, rows in topics:
            if rows:
                yield f"### {title}"
                yield from self._plot(section, f"time-{bed}-{topic}.svg", title, topic)
                yield self._folded(tables.times(section, rows, MODES if topic == "modes" else ()),
                                   len(rows))
        if own:
            yield "### Small collectives, within ib-rma"
            yield paragraph("`latency` is over a one-way message. `posted/ALGORITHM/N` is an "
                            "allreduce beside N unrelated receives, over one beside none.")
            yield tables.counts(replace(section, rows={row: section.rows[row] for row in own}),
                                ["ratio"], 2)

    def _progress(self, section: Section, bed: str) -> Iterator[str]:
        yield f"## Progress outside MPI, on {TITLES[bed]}"
        yield paragraph(f"{progress.MEANING} {provenance(section)}")
        yield tables.goal_table(list(progress.judge(section)))
        for family in progress.FAMILIES:
            if table := progress.table(section, family):
                yield from [paragraph(family.meaning), table]

    def _plot(self, section: Section, file: str, title: str, topic: str) -> Iterator[str]:
        if self._directory and (panels := panels_for(section, topic)):
            (self._directory / file).write_text(plots.chart(panels))
            yield f"![{title}]({file})"

    def _folded(self, table: str, rows: int) -> str:
        if not self._directory or rows <= 15:
            return table
        return f"<details><summary>All {rows} rows</summary>\n\n{table}\n\n</details>"


def prepare_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise HarnessError(f"cannot write to {directory}: {error.strerror}; choose another with "
                           "--output") from error


def write_report(measured: Results, directory: Path) -> None:
    prepare_directory(directory)
    results.save(measured, directory / "results.json")
    (directory / "report.md").write_text(Writer(directory).text(measured, with_goals=True))


def update_page(measured: Results) -> None:
    """Sections that were not measured this time stay as they are."""
    prose, marker, _ = PAGE.read_text().partition(MARKER)
    if not marker:
        raise HarnessError(f"{PAGE} lacks the line {MARKER}")
    for section in measured.values():
        if "--allow-load" in section.command or "'" in section.command:
            raise HarnessError("the docs take only whole runs on a quiet machine, and these "
                               f"figures are from: {section.command}")
    stored = PAGE.parent / "results.json"
    merged = results.load(stored) if stored.exists() else {}
    merged |= {name: section for name, section in measured.items() if section.rows}
    results.save(merged, stored)
    figures = Writer(PAGE.parent).text(merged, with_goals=True)
    PAGE.write_text(f"{prose}{marker}\n{figures}")
