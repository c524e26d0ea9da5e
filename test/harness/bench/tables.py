"""Markdown tables of one section each. They are padded, so as to read well in a terminal too."""

from typing import Callable, Optional, Sequence

from harness.bench import OURS, RAW, goals, is_peer
from harness.bench.results import Section

VERDICTS = {True: "yes", False: "**no**", None: ""}


def table(header: Sequence[str], body: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(3, *(len(line[column]) for line in [header, *body]))
              for column in range(len(header))]
    rule = ["-" * (width - 1) + ("-" if column < text_columns else ":")
            for column, width in enumerate(widths)]
    return "\n".join("| " + " | ".join(
        cell.ljust(width) if column < text_columns else cell.rjust(width)
        for column, (cell, width) in enumerate(zip(line, widths))) + " |"
        for line in [header, rule, *body])


def columns(section: Section) -> list[str]:
    """ib-rma, the peers, raw verbs."""
    names = section.libraries()
    return [*([OURS] if OURS in names else []), *sorted(filter(is_peer, names)),
            *([RAW] if RAW in names else [])]


def cells(section: Section, row: str, names: Sequence[str],
          cell: Callable[[str], str]) -> list[str]:
    return [cell(name) if name in section.rows[row]
            else "failed" if row in section.failures.get(name, {}) else "" for name in names]


def counts(section: Section, figures: Sequence[str], digits: int) -> str:
    names = columns(section)

    def cell(row: str, name: str) -> str:
        # Adding 0.0 turns a negative zero into a plain one.
        return " / ".join(f"{round(section.median(row, name, figure) or 0, digits) + 0.0:g}"
                          for figure in figures)

    return table(["Row", *names], [
        [f"`{row}`", *cells(section, row, names, lambda name: cell(row, name))]
        for row in section.rows])


def ratio_cell(section: Section, row: str, name: str, base: float) -> str:
    ratio = (section.median(row, name, "ns") or 0) / base
    spread = section.spread(row, name, "ns")
    return f"{ratio:.{2 if ratio >= 0.1 else 3}f}" + ("" if spread is None else f" ±{spread:.0%}")


def base_of(section: Section, row: str) -> Optional[float]:
    """The best peer's time, or with no peer ib-rma's."""
    best = section.best_peer(row, "ns")
    return best[0] if best else section.median(row, OURS, "ns")


def times(section: Section, rows: Sequence[str], names: Sequence[str] = ()) -> str:
    names = names or [name for name in columns(section)
                      if any(name in section.rows[row] for row in rows)]
    return table(["Row", "1 × in µs", *names], [
        [f"`{row}`", f"{base / 1e3:.{3 if base < 1e3 else 1 if base < 1e5 else 0}f}",
         *cells(section, row, names, lambda name: ratio_cell(section, row, name, base or 1))]
        for row in rows if (base := base_of(section, row))])


def mlx5(section: Section) -> str:
    names = columns(section)
    return table(["Operation", "Row", *names, "Over the best peer", "Goal", "Met"], [
        [goal.subject, f"`{row}`",
         *cells(section, row, names,
                lambda name: f"{section.median(row, name, 'instructions'):,.0f}"),
         goal.measured if goal.met is not None else "", goal.target, VERDICTS[goal.met]]
        for row, goal in goals.mlx5_goals(section) if row in section.rows], 2)


def goal_table(judged: Sequence[goals.Goal]) -> str:
    return table(["Figure", "Goal", "Measured", "Met"], [
        [goal.subject, goal.target, goal.measured, VERDICTS[goal.met]] for goal in judged], 4)
