"""Draws figures against message size as SVG, with both axes logarithmic."""

import math
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from .programs import format_size

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 80, 690, 56, 370
# Told apart without colour too.
STYLES = (("#0072b2", "none"), ("#d55e00", "7 3"), ("#009e73", "2 3"))

Curve = Sequence[tuple[int, float]]


def text(x: float, y: float, words: str, anchor: str, extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str, dashes: str = "none", width: int = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return (
        f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"/>'
    )


def draw(title: str, curves: Mapping[str, Curve]) -> str:
    points = [point for curve in curves.values() for point in curve] or [(1, 1.0)]
    first, last = (bound(math.log2(size) for size, _ in points) for bound in (min, max))
    low = math.floor(min(math.log10(value) for _, value in points))
    high = math.floor(max(math.log10(value) for _, value in points)) + 1

    def x_of(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(size) - first) / (last - first or 1)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"',
        '  font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 32, title, "start", 'font-size="16" font-weight="bold"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "message size (bytes)", "middle"),
    ]
    for decade in range(low, high + 1):
        y = y_of(10**decade)
        parts += [line([(LEFT, y), (RIGHT, y)], "#ccc"), text(LEFT - 8, y + 4, f"{10**decade:,}", "end")]
    for power in range(math.ceil(first / 2) * 2, math.floor(last) + 1, 2):
        x = x_of(1 << power)
        parts += [line([(x, TOP), (x, BOTTOM)], "#eee"), text(x, BOTTOM + 18, format_size(1 << power), "middle")]
    for index, ((name, curve), (colour, dashes)) in enumerate(zip(curves.items(), STYLES, strict=False)):
        x = RIGHT - 105 * (len(curves) - index)
        parts += [
            line([(x_of(size), y_of(value)) for size, value in curve], colour, dashes, 2),
            line([(x, 28), (x + 28, 28)], colour, dashes, 2),
            text(x + 34, 32, name, "start"),
        ]
    return "\n".join([*parts, "</svg>", ""])
