"""Line charts as SVG, with both axes logarithmic. Clusters seldom have a plot library."""

import math
from dataclasses import dataclass
from html import escape
from typing import Iterator, Sequence

WIDTH, HEIGHT, LEGEND_HEIGHT = 400, 270, 28
LEFT, RIGHT, TOP, BOTTOM = 52, 380, 34, 230
# Okabe and Ito's, which readers with colour blindness can tell apart.
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"]

Point = tuple[float, float, float]  # x, y, and y's spread as a share of it


@dataclass
class Panel:
    title: str
    lines: dict[str, list[Point]]
    x_label: str = "bytes"


def size_text(size: float) -> str:
    for unit, suffix in (1 << 20, "M"), (1 << 10, "K"):
        if size >= unit:
            return f"{size / unit:g}{suffix}"
    return f"{size:g}"


def text(x: float, y: float, words: str, anchor: str = "middle", weight: str = "normal") -> str:
    return (f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">'
            f'{escape(words)}</text>')


def line(points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def draw(panel: Panel, colours: dict[str, str]) -> Iterator[str]:
    points = [point for each in panel.lines.values() for point in each]
    xs = sorted({x for x, _, _ in points})
    lowest = math.floor(math.log2(min(1, *(y / (1 + spread) for _, y, spread in points))))
    highest = math.ceil(math.log2(max(2, *(y * (1 + spread) for _, y, spread in points))))

    def place(x: float, y: float) -> tuple[float, float]:
        across = math.log2(x / xs[0]) / (math.log2(xs[-1] / xs[0]) or 1)
        up = (math.log2(y) - lowest) / (highest - lowest)
        return LEFT + across * (RIGHT - LEFT), BOTTOM - up * (BOTTOM - TOP)

    yield text((LEFT + RIGHT) / 2, TOP - 14, panel.title, weight="bold")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 34, panel.x_label)
    for power in range(lowest, highest + 1):
        y = place(xs[0], 2.0 ** power)[1]
        yield line([(LEFT, y), (RIGHT, y)], "#777" if power == 0 else "#e4e4e4")
        yield text(LEFT - 8, y + 4, f"{2 ** power}×" if power >= 0 else f"1/{2 ** -power}", "end")
    for x in xs[::math.ceil(len(xs) / 7)]:
        yield text(place(x, 1)[0], BOTTOM + 18, size_text(x))
    # The first line is drawn last, on top.
    for name, each in reversed(panel.lines.items()):
        yield line([place(x, y) for x, y, _ in each], colours[name], 1.8)
        for x, y, spread in each:
            yield line([place(x, y / (1 + spread)), place(x, y * (1 + spread))], colours[name])
            across, down = place(x, y)
            yield f'<circle cx="{across:.1f}" cy="{down:.1f}" r="2.5" fill="{colours[name]}"/>'


def chart(panels: Sequence[Panel]) -> str:
    """Two panels to a row, over one legend."""
    names = dict.fromkeys(name for panel in panels for name in panel.lines)
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}
    width, height = 2 * WIDTH, math.ceil(len(panels) / 2) * HEIGHT + LEGEND_HEIGHT
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
             f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>']
    for index, panel in enumerate(panels):
        parts += [f'<g transform="translate({index % 2 * WIDTH},{index // 2 * HEIGHT})">',
                  "".join(draw(panel, colours)), "</g>"]
    x, y = LEFT, height - 12
    for name, colour in colours.items():
        parts += [line([(x, y - 4), (x + 16, y - 4)], colour, 3), text(x + 21, y, name, "start")]
        x += 38 + 7 * len(name)
    return "\n".join([*parts, "</svg>\n"])
