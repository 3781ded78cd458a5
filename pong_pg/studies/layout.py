"""What a study's figures share: their sizes, colours, panels and labels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pong_pg.support.errors import printable

FEW_VARIANTS = 4  # with more than this, overlapping bands cannot be read
MAX_VARIANTS = 40  # what lies beyond this is not drawn
PAGE_WIDTH, PAPER_WIDTH = 11, 5  # inches

Colours = dict[str, Any]
"""The colour of each variant, by its name."""


def colours_of(names: Sequence[str]) -> Colours:
    """The palette has ten strong colours, each followed by a pale one. The strong go first."""
    palette = colormaps["tab20"]
    return {name: palette(2 * i % 20 + i // 10 % 2) for i, name in enumerate(names)}


def plain(name: str) -> str:
    """A user's name, made short enough to fit, and kept from being read as a formula.

    It is cut in its middle, since names often differ only at the end.
    """
    short = name if len(name) <= 36 else f"{name[:17]}…{name[-18:]}"
    return printable(short).replace("$", r"\$")


def grid(count: int, columns: int = 3, legend: Colours | None = None) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    row_height = 2.1 if columns > 3 else 3.2
    legend_height = 0.25 * (1 + len(legend or {}) // 5)
    figure = Figure(figsize=(PAGE_WIDTH, row_height * rows + legend_height), layout="constrained")
    if legend:
        add_legend(figure, dict(list(legend.items())[:MAX_VARIANTS]), columns=5)
    return figure, [add_panel(figure, rows, columns, place + 1) for place in range(count)]


def add_panel(figure: Figure, rows: int, columns: int, place: int) -> Axes:
    axes = figure.add_subplot(rows, columns, place)
    axes.grid(alpha=0.25)
    axes.tick_params(labelsize=8 if columns > 3 else 10)
    return axes


def add_legend(figure: Figure, colours: Colours, columns: int) -> None:
    lines = [Line2D([], [], color=colour, linewidth=2.5) for colour in colours.values()]
    names = [plain(name) for name in colours]
    figure.legend(lines, names, loc="outside upper center", ncols=columns, frameon=False)


def label_line_ends(axes: Axes, ends: Mapping[str, float], colours: Colours) -> None:
    """Write each name to the right of the plot, as near to where its line ends as there is room."""
    low, high = axes.get_ylim()
    names = sorted(ends, key=ends.__getitem__)
    wanted = np.array([(ends[name] - low) / (high - low) for name in names])
    # Labels that would overlap are pushed up, and then the other way, and the two are averaged.
    room = 0.055 * np.arange(len(names))
    raised = np.maximum.accumulate(wanted - room)
    lowered = np.minimum.accumulate((wanted - room)[::-1])[::-1]
    heights = room + np.clip((raised + lowered) / 2, 0.02, 0.98 - room.max(initial=0))
    for name, end, height in zip(names, wanted, heights, strict=True):
        axes.annotate(
            plain(name),
            xy=(1, end),
            xytext=(1.03, height),
            xycoords="axes fraction",
            color=colours[name],
            fontweight="bold",
            verticalalignment="center",
            arrowprops=dict(arrowstyle="-", color=colours[name], linewidth=0.8, relpos=(0, 0.5)),
        )
