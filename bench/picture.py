"""Draws pico's ratios to Electric's server as SVG: a row for each load, on a logarithmic scale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from math import ceil, exp2, floor, log2
from statistics import median

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 200, 590, 84, 30
# The picture has its own background, since a page's theme need not be the system's.
STYLE = """
svg { font: 14px system-ui, sans-serif; --paper: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d1d9e0;
  --ahead: #0969da; --behind: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --rule: #3d444d; --ahead: #4493f8; --behind: #f0883e }
}
rect { fill: var(--paper) }
text { fill: var(--ink) }
.title { font-size: 16px; font-weight: 600 }
.note { fill: var(--faint); font-size: 12px }
.grid { stroke: var(--rule) }
.even { stroke: var(--faint); stroke-width: 1.5 }
.ahead { stroke: var(--ahead); fill: var(--ahead) }
.behind { stroke: var(--behind); fill: var(--behind) }
"""


@dataclass(frozen=True)
class Scale:
    """From 2 to the power of `low`, to 2 to the power of `high`."""

    low: int
    high: int

    def x(self, ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (log2(ratio) - self.low) / (self.high - self.low), 1)


def median_ratio(ratios: Sequence[float]) -> float:
    """Taken of the logarithms, so that inverse ratios have the inverse median even if their number is even."""
    return exp2(median(map(log2, ratios)))


def text(x: float, y: float, words: str, kind: str = "label", anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def axis(scale: Scale, bottom: int) -> Iterator[str]:
    for power in range(scale.low, scale.high + 1):
        x = scale.x(2**power)
        yield f'<path d="M{x} {TOP - 6}V{bottom}" class="{"grid" if power else "even"}"/>'
        yield text(x, bottom + 17, f"{2**power:g} ×", "note", "middle")
    yield text(scale.x(1) - 8, TOP - 12, "Electric is ahead", "note", "end")
    yield text(scale.x(1) + 8, TOP - 12, "pico is ahead", "note")


def marks(scale: Scale, y: int, label: str, ratios: Sequence[float]) -> Iterator[str]:
    least, middle, most = min(ratios), median_ratio(ratios), max(ratios)
    kind = "ahead" if middle >= 1 else "behind"
    yield text(LEFT - 16, y + 5, label, anchor="end")
    yield f'<path d="M{scale.x(least)} {y}H{scale.x(most)}" class="{kind}" stroke-width="3" stroke-linecap="round"/>'
    yield f'<circle cx="{scale.x(middle)}" cy="{y}" r="4.5" class="{kind}"/>'
    yield text(RIGHT + 66, y + 5, f"{middle:.2f} ×", anchor="end")
    yield text(RIGHT + 76, y + 5, f"{least:.2f} to {most:.2f}", "note")


def draw(rows: Mapping[str, Sequence[float]]) -> str:
    """Each row has a ratio for each round, which is above 1 where pico did better."""
    powers = [log2(ratio) for ratios in rows.values() for ratio in ratios]
    scale, bottom = Scale(min(-1, floor(min(powers))), max(1, ceil(max(powers)))), TOP + ROW * len(rows)
    title, height = "How many times faster pico is than Electric's server", bottom + 32
    rounds = max(map(len, rows.values()))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" rx="6"/>',
        text(16, 26, title, "title"),
        text(16, 45, f"A dot is the median of the rounds ({rounds}), and its line is their range.", "note"),
        *axis(scale, bottom),
    ]
    for number, (label, ratios) in enumerate(rows.items()):
        lines += marks(scale, TOP + ROW * number + ROW // 2, label, ratios)
    return "\n".join([*lines, "</svg>", ""])
