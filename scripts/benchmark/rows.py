"""Figures taken in alternating rounds, their ratios, and tables of them."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from .programs import MeasurementError

WEFT, LIBFABRIC, UCX, BARE = "Weft", "libfabric", "UCX", "bare loop"

# A library measured against itself strays this far, so a ratio this close to its target meets it.
TOLERANCE = 0.94

UNITS = {
    "latency": "ns",
    "rate": "M/s",
    "stream": "GB/s",
    "write-rate": "M/s",
    "write-stream": "GB/s",
    "read": "ns",
    "fetch-add": "ns",
    "startup": "ms",
    "memory": "MiB",
}

T = TypeVar("T")


def alternate(name: str, contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Runs the contenders back to back, reversing their order each round. One that fails is reported and left out."""
    if sys.stderr.isatty():
        print(f"\x1b[K{name}\r", end="", file=sys.stderr, flush=True)
    samples: dict[str, list[T]] = {contender: [] for contender in contenders}
    for number in range(rounds):
        for contender in list(samples)[:: -1 if number % 2 else 1]:
            try:
                samples[contender].append(contenders[contender]())
            except MeasurementError as error:
                print(f"bench: {name} failed on {contender}: {error}", file=sys.stderr)
                del samples[contender]
    return samples


def format_figure(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


@dataclass
class Row:
    name: str
    unit: str
    samples: dict[str, list[float]]
    # How many times better than each peer the subject has to be.
    targets: dict[str, float] = field(default_factory=dict)
    subject: str = WEFT
    tolerance: float = TOLERANCE

    def figure(self, contender: str) -> str:
        return format_figure(median(self.samples[contender])) if contender in self.samples else ""

    def ratios(self, peer: str) -> list[float]:
        """How many times better the subject was than `peer` in each round."""
        pairs = zip(self.samples.get(self.subject, []), self.samples.get(peer, []), strict=False)
        return [ours / theirs if self.unit.endswith("/s") else theirs / ours for ours, theirs in pairs]

    def ratio(self, peer: str) -> str:
        ratios = self.ratios(peer)
        return f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})" if ratios else ""

    def misses(self) -> list[str]:
        """The peers against which the target is not shown to be met."""
        return [
            peer
            for peer, target in self.targets.items()
            if not self.ratios(peer) or median(self.ratios(peer)) < target * self.tolerance
        ]


def render(header: Sequence[str], lines: Iterable[Sequence[str]], markdown: bool) -> str:
    """The first column is aligned left, and the others right."""
    table = [list(header), *map(list, lines)]
    widths = [max(3, *(len(line[column]) for line in table)) for column in range(len(header))]
    if markdown:
        table.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in table]
    return "\n".join(f"| {' | '.join(line)} |" if markdown else "  ".join(line).rstrip() for line in padded)


def report(rows: Sequence[Row], peers: Sequence[str], markdown: bool) -> bool:
    """Prints the rows with their ratios to `peers`. Returns whether no row misses.

    Markdown is for readers of the docs and has no targets, so there a row misses only if it could not be measured.
    """
    peers = [peer for peer in peers if any(peer in row.samples or peer in row.targets for row in rows)]
    header = ["Case", rows[0].subject, *peers, *(f"vs {peer}" for peer in peers)]
    lines = [
        [f"{row.name} ({row.unit})", *map(row.figure, [row.subject, *peers]), *map(row.ratio, peers)] for row in rows
    ]
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)
    if markdown:
        print(render(header, lines, markdown), flush=True)
        return all(row.ratios(peer) for row in rows for peer in row.targets)

    for row, line in zip(rows, lines, strict=True):
        line.append(f"{row.targets[peers[0]]:.3g}" if peers[0] in row.targets else "")
        line.append("MISS: " + ", ".join(row.misses()) if row.misses() else "met")
    print(render([*header, "Target", "Result"], lines, markdown))
    missed = sum(bool(row.misses()) for row in rows)
    print(f"\nFigures are medians. A ratio says how many times better {rows[0].subject} is: median (least-most).")
    print(f"{missed} of {len(rows)} rows miss.", flush=True)
    return missed == 0
