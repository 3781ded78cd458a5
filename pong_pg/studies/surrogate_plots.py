"""The figures that explain surrogates: their shapes, their noise, and the samples they silence."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter

from pong_pg.studies.gradients import Noise, Samples
from pong_pg.studies.illustrations import RATIOS
from pong_pg.studies.layout import FEW_VARIANTS, PAGE_WIDTH, Colours, grid, plain

SILENT = 1e-3  # A sample is silenced if it keeps less than this share of its slope.
STYLES: dict[str, dict[str, Any]] = {
    "not silenced": dict(color="#8a97a5", marker="o", markersize=2.5, alpha=0.5),
    "silenced": dict(color="#d62728", marker="x", markersize=4),
    "pushed back": dict(color="#1f5fd0", marker="+", markersize=5),
}
FARTHEST_RATIO = 10  # The axis ends at this ratio and its inverse, if not before.


def objectives_figure(shapes: Mapping[str, np.ndarray], colours: Colours) -> Figure | None:
    if not shapes:
        return None
    if len(shapes) > FEW_VARIANTS:
        figure, all_axes = grid(len(shapes), columns=5)
        figure.suptitle(
            "The objective against the ratio r, less its value at r = 1. "
            "The advantage is +1 on a solid line, and -1 on a dashed one."
        )
        for axes, (name, (positive, negative)) in zip(all_axes, shapes.items(), strict=True):
            axes.plot(RATIOS, positive, "-", RATIOS, negative, "--", color=colours[name])
            axes.set_ylim(-1, 1)
            axes.set_title(plain(name), fontsize=10)
        return figure
    figure, all_axes = grid(2, legend={name: colours[name] for name in shapes})
    for side, (axes, advantage) in enumerate(zip(all_axes, ("+1", "-1"), strict=True)):
        # Objectives often coincide, so each is drawn thinner than the one beneath it.
        for number, (name, shape) in enumerate(shapes.items(), start=1):
            width = 1.2 + 4 * (1 - number / len(shapes))
            axes.plot(RATIOS, shape[side], color=colours[name], linewidth=width)
        axes.set(title=f"Advantage {advantage}", xlabel="ratio r", ylabel="gain over r = 1")
    return figure


def noise_figure(noise: Noise | None, colours: Colours) -> Figure | None:
    """A row for each variant. Where no signal showed, an arrow starts at the least likely noise."""
    found = noise.noise_to_signal if noise else {}
    values = [x for one in found.values() for x in one if 0 < x < math.inf]
    if noise is None or not values:
        return None
    figure = Figure(figsize=(PAGE_WIDTH, 1.4 + 0.4 * len(found)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    left, right = min(*values, 1) / 2, max(*values, 1) * 3
    for row, (name, one) in enumerate(found.items()):
        if math.isnan(one.centre):
            axes.text(left * 1.1, row, "no gradient at all", va="center", fontsize=9)
            continue
        colour = colours.get(name, "grey")
        centre, low, high = np.clip(one, left, right / 1.1)
        axes.plot([low, high], [row, row], color=colour, linewidth=3, alpha=0.45)
        if one.high == math.inf:
            axes.plot(high, row, ">", color=colour)
        if one.centre < math.inf:
            axes.plot(centre, row, "o", color=colour, markersize=8)
        text = f"over {_short(low)}" if one.high == math.inf else _short(one.centre)
        axes.text(
            low if one.high == math.inf else centre, row - 0.17, text, ha="center", fontsize=9
        )
    axes.axvline(1, color="grey", linestyle=":", linewidth=1)
    axes.set(xlim=(left, right), ylim=(len(found) - 0.5, -0.7))
    axes.set_yticks(range(len(found)), [plain(name) for name in found])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _short(x)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Noise divided by signal. Further left is better.")
    axes.set_title(f"Noise in the gradient of one rollout ({noise.samples_in_a_rollout:,} samples)")
    axes.grid(axis="x", alpha=0.25)
    return figure


def _short(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def samples_figure(samples: Mapping[str, Samples]) -> Figure | None:
    """A panel for each variant. All have the same axis of ratios, so their spreads compare."""
    samples = {name: some for name, some in samples.items() if len(some.ratios)}
    if not samples:
        return None
    figure, all_axes = grid(len(samples), columns=2 if len(samples) == 4 else 3)
    widest = max(
        np.quantile(abs(np.log(some.ratios.clip(1e-9))), 0.995) for some in samples.values()
    )
    farthest = float(np.clip(np.exp(1.1 * widest), 1.3, FARTHEST_RATIO))
    ticks = [0.8, 0.9, 1, 1.1, 1.2] if farthest < 1.5 else [0.5, 0.7, 1, 1.4, 2]
    if farthest > 3:
        ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10]
    for axes, (name, some) in zip(all_axes, samples.items(), strict=True):
        shares = _draw_samples(axes, some, farthest)
        axes.set_title(f"{plain(name)}\n{shares}", fontsize=11)
        axes.set(xscale="log", xlabel="ratio after the update", ylabel="advantage")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_xlim(1 / farthest / 1.02, farthest * 1.02)
    keys = [Line2D([], [], linestyle="", **style) for style in STYLES.values()]
    figure.legend(keys, STYLES, loc="outside upper center", ncols=3, frameon=False, markerscale=2)
    return figure


def _draw_samples(axes: Axes, samples: Samples, farthest: float) -> str:
    """Returns, in words, the shares of them that are silenced and pushed back."""
    kinds = {
        "not silenced": samples.weights >= SILENT,
        "silenced": abs(samples.weights) < SILENT,
        "pushed back": samples.weights <= -SILENT,
    }
    ratios = samples.ratios.clip(1 / farthest, farthest)
    for kind, these in kinds.items():
        axes.plot(ratios[these], samples.advantages[these], linestyle="", **STYLES[kind])
    axes.axvline(1, color="black", linewidth=0.6)
    axes.axhline(0, color="black", linewidth=0.6)
    marked = [kind for kind in ("silenced", "pushed back") if kinds[kind].any()]
    return ", ".join(f"{kinds[kind].mean():.1%} {kind}" for kind in marked) or "none silenced"
