"""Draws speed-ups as a bar chart in SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

WIDTH, LEFT, RIGHT, TOP = 860, 370, 50, 64
BAR, GAP = 15, 12
COLOURS = ("#1f6fb2", "#e08a1e", "#4b9b5f", "#a0459c")


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'


def bar_chart(title: str, series: Mapping[str, Mapping[str, float]]) -> str:
    """`series` maps each legend entry to its ratios, by the labels of the rows."""
    labels: Sequence[str] = list(dict.fromkeys(label for ratios in series.values() for label in ratios))
    highest = math.ceil(max(ratio for ratios in series.values() for ratio in ratios.values()))
    scale = (WIDTH - LEFT - RIGHT) / highest
    row_height = len(series) * BAR + GAP
    bottom = TOP + len(labels) * row_height
    parts = ['<rect width="100%" height="100%" fill="white"/>', text(12, 22, title, 'font-weight="bold"')]
    for tick in range(highest + 1):
        x = LEFT + tick * scale
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        parts.append(text(x, bottom + 16, f"{tick}\N{MULTIPLICATION SIGN}", 'text-anchor="middle"'))
    for row, label in enumerate(labels):
        parts.append(text(LEFT - 8, TOP + (row + 0.5) * row_height - 2, label, 'text-anchor="end"'))
    for index, (name, ratios) in enumerate(series.items()):
        fill, legend_x = f'fill="{COLOURS[index % len(COLOURS)]}"', LEFT + 120 * index
        parts.append(f'<rect x="{legend_x}" y="35" width="12" height="12" {fill}/>')
        parts.append(text(legend_x + 18, 46, name))
        for label, ratio in ratios.items():
            y = TOP + labels.index(label) * row_height + index * BAR
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="{BAR - 2}" {fill}/>')
            parts.append(text(LEFT + ratio * scale + 5, y + BAR - 4, f"{ratio:.1f}", 'font-size="12"'))
    size = f'width="{WIDTH}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])
