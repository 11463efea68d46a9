#!/usr/bin/env python3
"""Draws docs/performance.svg from the comparison tables of docs/performance.md."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW, LABELS, PANEL, OCTAVE, TOP = 20, 150, 330, 48, 40


def ratios(page: str, heading: str) -> dict[str, float]:
    """Each workload's entry in the Ratio column of the first table under a heading."""
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    table = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)[0]
    header, _, *rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    return {row[0]: float(row[header.index("Ratio")].strip("*")) for row in rows}


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def panel(title: str, bars: list[float], parity: int) -> list[str]:
    shapes = [text(parity, TOP - 16, f"{title}: times as fast as the best peer")]
    for k, ratio in enumerate(bars):
        length, y = OCTAVE * math.log2(ratio), TOP + k * ROW
        colour = "#2a7ab0" if ratio >= 1 else "#c8553d"
        shapes.append(
            f'<rect x="{parity + min(length, 0):.1f}" y="{y}" width="{abs(length):.1f}" height="14" fill="{colour}"/>'
        )
        shapes.append(text(parity + max(length, 0) + 5, y + 11, f"{ratio:.2f}"))
    return [*shapes, f'<path d="M{parity} {TOP - 5}v{len(bars) * ROW + 5}" stroke="#555"/>']


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    names = list(ratios(page, "GPU"))
    shapes = [text(LABELS - 10, TOP + k * ROW + 11, name, "end") for k, name in enumerate(names)]
    for column, device in enumerate(["GPU", "CPU"]):
        measured = ratios(page, device)
        shapes += panel(device, [measured[name] for name in names], LABELS + 30 + column * PANEL)
    size = f'width="{LABELS + 2 * PANEL + 30}" height="{TOP + len(names) * ROW + 10}"'
    (DOCS / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
