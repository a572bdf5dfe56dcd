"""Draws figures against message size as SVG, with both axes logarithmic."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .programs import format_size

# Told apart without colour too.
STYLES = (("#0072b2", "solid"), ("#d55e00", "dashed"), ("#009e73", "dotted"))
# Text stays text, and the same figures give the same file.
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "weft"}

Curve = Sequence[tuple[int, float]]


def draw(path: Path, title: str, curves: Mapping[str, Curve]) -> None:
    figure = Figure(figsize=(7.2, 4.2), layout="tight")
    axes = figure.subplots()
    for (name, curve), (colour, dashes) in zip(curves.items(), cycle(STYLES)):
        sizes, values = [size for size, _ in curve], [value for _, value in curve]
        axes.plot(sizes, values, label=name, gid=name, color=colour, linestyle=dashes, linewidth=2)
    axes.set(title=title, xlabel="message size (bytes)", yscale="log")
    axes.set_xscale("log", base=4)
    axes.xaxis.set_major_formatter(lambda size, _: format_size(int(size)))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.minorticks_off()
    axes.grid(color="#e0e0e0")
    axes.legend()
    with matplotlib.rc_context(SVG_SETTINGS):
        figure.savefig(path, format="svg", metadata={"Date": None})
