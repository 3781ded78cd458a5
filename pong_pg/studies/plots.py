"""A study's figures. Each variant keeps one colour, and a panel with nothing in it is left out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from pong_pg.algorithms.metrics import NOISE, own_columns, spread_columns
from pong_pg.studies.analysis import Analysis, Group
from pong_pg.studies.illustrations import RATIOS
from pong_pg.studies.statistics import Band, band_of, mean_estimate

FEW, MOST = 4, 40  # with more than a few variants, each gets a panel; past the most, none does
TITLES = NOISE | {
    "points_won": "Share of points won",
    "window_score": "Score in one rollout",
    "score": "Score of recent training games",
    "entropy": "Entropy",
    "kl": "KL of an update",
    "clip_fraction": "Clip fraction",
}
SCORES = {"score": "Final score", "score_sticky": "Final score with sticky actions"}


def draw_all(analysis: Analysis, shapes: Iterable[Any]) -> Iterator[tuple[str, Figure]]:
    groups = analysis.groups[:MOST]
    runs = [run for group in groups for run in group.runs if run.counts]
    known = {name: None for run in runs for name, x in run.metrics.items() if np.isfinite(x).any()}
    # Whole games of Pong end too late in a short run to make a curve.
    progress = [name for name in ("points_won", "window_score", "score") if name in known][:1]
    figures = {"scores": _scores(analysis)}
    if len(groups) > FEW and progress:
        figures["curves"] = _a_curve_each(analysis, progress[0])
    else:
        figures["curves"] = _curves(
            groups, [(x, y) for y in progress for x in ("frames", "seconds")]
        )
    inside = [name for name in ("entropy", "kl", "clip_fraction") if name in known]
    figures["diagnostics"] = _curves(groups, [("frames", name) for name in inside])
    figures["measurements"] = _measurements(groups) if NOISE.keys() <= known.keys() else None
    figures["own-metrics"] = _curves(groups, [("frames", name) for name in own_columns(known)[:12]])
    figures["tuning"] = _tuning(analysis)
    figures["objectives"] = _objectives(groups, list(shapes))
    return ((name, figure) for name, figure in figures.items() if figure)


def _colour(number: int) -> Any:
    return colormaps["tab20"](2 * number % 20 + number // 10 % 2)


def _plain(name: str) -> str:
    """A user's name as text, not as a formula, and short enough to fit."""
    return (name if len(name) <= 36 else name[:35] + "…").replace("$", r"\$")


def _grid(
    count: int, named: Sequence[Group] = (), small: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = min(count, 5 if small else 3)
    rows = -(-count // columns)
    height = (2.1 if small and count > 3 else 3.2) * rows + 0.25 * (1 + len(named) // 5)
    figure = Figure(figsize=(11, height), layout="constrained")
    if named:
        lines = [Line2D([], [], color=_colour(i), linewidth=2.5) for i in range(len(named))]
        names = [_plain(group.name) for group in named]
        figure.legend(lines, names, loc="outside upper center", ncols=5, frameon=False)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.tick_params(labelsize=8 if small else 10)
    return figure, panels


def _scores(analysis: Analysis) -> Figure | None:
    ranking = [group for group in analysis.ranking[: 3 * MOST] if analysis.scores(group)]
    if not ranking:
        return None
    keys = sorted(SCORES, key=lambda key: key != analysis.judged_on)[: 1 + analysis.has_sticky]
    figure = Figure(figsize=(11, 1.2 + 0.36 * len(ranking)), layout="constrained")
    for axes, key in zip(
        figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True
    ):
        for row, group in enumerate(ranking):
            scores, colour = analysis.scores(group, key), _colour(analysis.groups.index(group))
            centre, low, high = mean_estimate(scores)
            axes.plot(
                [low, high], [row, row], color=colour, linewidth=9, alpha=0.3, solid_capstyle="butt"
            )
            heights = row + np.linspace(-0.15, 0.15, len(scores)) * (len(scores) > 1)
            axes.plot(scores, heights, "o", color=colour, markersize=4)
            axes.plot(centre, row, "|", color="black", markersize=16)
            if group is analysis.baseline:
                axes.axvline(centre, color="grey", linestyle=":", linewidth=1)
        axes.set(title=SCORES[key], ylim=(len(ranking) - 0.5, -0.5))
        axes.set_yticks(range(len(ranking)), [_plain(group.name) for group in ranking])
        axes.grid(axis="x", alpha=0.25)
        if analysis.score_range:
            axes.set_xlim(analysis.score_range[0] - 1, analysis.score_range[1] + 1)
    return figure


def _band(group: Group, x: str, y: str) -> Band | None:
    return band_of(
        [(r.metrics[x], r.metrics[y]) for r in group.runs if r.counts and y in r.metrics]
    )


def _draw(axes: Axes, band: Band | None, colour: Any, shaded: bool = True) -> None:
    if band:
        axes.plot(band.x, band.mean, color=colour, linewidth=1.8, marker="o" * (len(band.x) < 3))
        if shaded:
            axes.update_datalim([(band.x[0], value) for value in band.seen])
            limits = axes.dataLim.frozen()  # with few seeds, an interval can dwarf the curves
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
            axes.dataLim.set(limits)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curves(
    groups: Sequence[Group], wanted: list[tuple[str, str]], spare: int = 0
) -> Figure | None:
    if not wanted:
        return None
    figure, panels = _grid(len(wanted) + spare, groups)
    for axes, (x, y) in zip(panels, wanted, strict=False):
        for number, group in enumerate(groups):
            _draw(axes, _band(group, x, y), _colour(number), shaded=len(groups) <= FEW)
        axes.set(title=TITLES.get(y) or _plain(y), xlabel=x, xlim=(0, None))
        if y == "kl":
            axes.set_yscale("symlog", linthresh=1e-3)
            axes.set_ylim(bottom=0)
    return figure


def _measurements(groups: Sequence[Group]) -> Figure:
    figure = _curves(groups, [("frames", name) for name in NOISE], spare=1)
    assert figure
    axes = figure.axes[-1]
    for number, group in enumerate(groups):
        runs = [run.metrics for run in group.runs if run.counts]
        epochs = spread_columns({name: None for metrics in runs for name in metrics})
        cells = [np.concatenate([run[name] for run in runs if name in run]) for name in epochs]
        spreads = [np.median(column[np.isfinite(column)]) for column in cells]
        axes.plot(range(1, len(epochs) + 1), spreads, "o-", color=_colour(number), markersize=4)
    axes.set(title="Spread of the ratio", xlabel="after epoch", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _a_curve_each(analysis: Analysis, y: str) -> Figure:
    bands = {group.name: _band(group, "frames", y) for group in analysis.groups[:MOST]}
    shown = [group for group in analysis.ranking if bands.get(group.name)]
    figure, panels = _grid(len(shown), small=True)
    figure.suptitle(f"{TITLES[y]} against frames. Black is {_plain(analysis.baseline.name)}.")
    for axes, group in zip(panels, shown, strict=True):
        axes.sharey(panels[0])
        _draw(axes, bands[analysis.baseline.name], "black", shaded=False)
        _draw(axes, bands[group.name], _colour(analysis.groups.index(group)))
        axes.set_title(_plain(group.name), fontsize=10)
    return figure


def _tuning(analysis: Analysis) -> Figure | None:
    variants = analysis.study.variants[:MOST] if analysis.study else []
    wanted = [(n, v, name) for n, v in enumerate(variants) if v.tuned for name in v.ranges]
    if not wanted:
        return None
    figure, panels = _grid(len(wanted), small=True)
    figure.suptitle(f"{SCORES[analysis.judged_on]} of each tuning run. The line marks the winner.")
    for axes, (number, variant, name) in zip(panels, wanted, strict=True):
        runs = [run for run in analysis.trials if run.variant == variant.name and run.counts]
        values = [variant.trials[run.trial][name] for run in runs if run.trial is not None]
        axes.sharey(panels[0])
        axes.plot(
            values,
            np.array(list(map(analysis.score_of, runs)), float),
            "o",
            color=_colour(number),
            markersize=4,
        )
        axes.axvline((variant.tuned or {})[name], color="black", linewidth=0.8)
        axes.set(
            xlabel=_plain(name), xscale="log" if variant.ranges[name].logarithmic else "linear"
        )
        axes.set_xlim(*variant.ranges[name][:2])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_title(_plain(variant.name), fontsize=10)
    return figure


def _objectives(groups: Sequence[Group], shapes: list[Any]) -> Figure | None:
    drawn = [(number, shape) for number, shape in enumerate(shapes[:MOST]) if shape is not None]
    if not drawn:
        return None
    if len(groups) > FEW:
        figure, panels = _grid(len(drawn), small=True)
        figure.suptitle(
            "Gain over r = 1, against r. Solid is an advantage of +1, and dashed of -1."
        )
        for axes, (number, shape) in zip(panels, drawn, strict=True):
            for values, style in zip(shape, ("-", "--"), strict=True):
                axes.plot(RATIOS, values, style, color=_colour(number))
            axes.set_ylim(-1, 1)
            axes.set_title(_plain(groups[number].name), fontsize=10)
        return figure
    figure, panels = _grid(2, groups)
    for side, (axes, sign) in enumerate(zip(panels, "+-", strict=True)):
        for number, shape in drawn:  # objectives often coincide, so each is thinner than the last
            width = 1.2 + 4 * (1 - (number + 1) / len(groups))
            axes.plot(RATIOS, shape[side], color=_colour(number), linewidth=width)
        axes.set(title=f"Advantage {sign}1", xlabel="ratio r", ylabel="gain over r = 1")
    return figure
