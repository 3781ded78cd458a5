"""A study's figures: those of its report, and single ones that are fit for a paper.

A variant has the same colour in all of them. Tasks share an axis only if their scores have one
scale.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from pong_pg.algorithms.metrics import NOISE, own_columns, spread_columns
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.curves import band_of, curves_of
from pong_pg.studies.layout import (
    FEW_VARIANTS,
    MAX_VARIANTS,
    PAGE_WIDTH,
    PAPER_WIDTH,
    Colours,
    add_legend,
    add_panel,
    colours_of,
    grid,
    label_line_ends,
    plain,
)
from pong_pg.studies.listing import MOST_LINES, ListedRun, lines_of
from pong_pg.studies.results import Group, TaskResults, metrics_with_values
from pong_pg.studies.scores import ScoreSheet
from pong_pg.studies.study import folder_name
from pong_pg.studies.tuning import Search

MAX_TASKS, MAX_PANELS = 12, 40  # what lies beyond these is not drawn
MOST_LABELLED = 10  # more curves than this cannot be told apart in one plot
TITLES = NOISE | {
    "expected_score": "Expected score in whole games",
    "points_won": "Share of points won",
    "window_score": "Score in one rollout",
    "score": "Score of recent training games",
    "entropy": "Entropy",
    "kl": "KL of an update",
    "clip_fraction": "Clip fraction",
}
SCORE_TITLES = {"score": "Final score", "score_sticky": "Final score with sticky actions"}


class Panel(NamedTuple):
    """One metric against another, for the variants on one task."""

    task: TaskResults
    x: str
    y: str


def report_figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    """Each figure that has something to show, by name."""
    colours = colours_of(analysis.variant_names)
    tasks = analysis.tasks[:MAX_TASKS]
    known = metrics_with_values(analysis.runs)
    one_scale = analysis.overall is not None and not analysis.overall.normalised

    def metrics_figure(names: Sequence[str]) -> Figure | None:
        panels = [Panel(task, "frames", name) for task in tasks for name in names if name in known]
        return _curves_figure(panels, colours, one_scale)

    figures = {
        "overall": _overall_figure(analysis, colours, PAGE_WIDTH),
        "scores": _scores_figure(tasks, colours, one_scale),
        "curves": _learning_figure(tasks, colours, one_scale, analysis.against),
        "diagnostics": metrics_figure(["entropy", "kl", "clip_fraction"]),
        "own-metrics": metrics_figure(own_columns(known)[:12]),
        "tuning": _tuning_figure(analysis, colours),
    }
    if NOISE.keys() <= set(known):
        figures["measurements"] = _measurements_figure(tasks, colours)
    return ((name, figure) for name, figure in figures.items() if figure)


def paper_figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    """Figures of one plot each, with no title. Curves go by steps, and show their whole bands."""
    colours = colours_of(analysis.variant_names)
    overall = _overall_figure(analysis, colours, PAPER_WIDTH)
    if overall:
        yield "overall", overall
    for task in analysis.tasks[:MAX_TASKS]:
        ending = f"-{folder_name(task.name)}" if len(analysis.tasks) > 1 else ""
        sheet = ScoreSheet([task])
        if _rows_of(sheet):
            figure = Figure(figsize=(PAPER_WIDTH, _height_for(sheet)), layout="constrained")
            axes = figure.add_subplot()
            _draw_scores(axes, sheet, colours)
            axes.set_xlabel(SCORE_TITLES[task.judged_on])
            yield f"scores{ending}", figure
        if task.progress_metric:
            groups = task.groups[:MAX_VARIANTS]
            height = 3.2 + 0.22 * math.ceil(len(groups) / 2)
            figure = Figure(figsize=(PAPER_WIDTH, height), layout="constrained")
            axes = add_panel(figure, 1, 1, 1)
            for group in groups:
                _draw_curves(
                    axes, Panel(task, "steps", task.progress_metric), group, colours[group.name]
                )
            axes.set(xlabel="Steps", ylabel=TITLES[task.progress_metric], xlim=(0, None))
            add_legend(figure, {group.name: colours[group.name] for group in groups}, columns=2)
            yield f"curves{ending}", figure


def _title(what: str, task: TaskResults, several_tasks: bool) -> str:
    return f"{plain(task.name)}\n{what}" if several_tasks else what


# Final scores


def _rows_of(sheet: ScoreSheet) -> list[str]:
    return [name for name in sheet.ranking() if sheet.seed_means(name)][: 3 * MAX_VARIANTS]


def _height_for(sheet: ScoreSheet) -> float:
    return 1.2 + 0.36 * len(_rows_of(sheet))


def _draw_scores(axes: Axes, sheet: ScoreSheet, colours: Colours) -> None:
    """A row for each variant, with a dot for each seed and a bar for the mean's interval."""
    labels = []
    for row, name in enumerate(_rows_of(sheet)):
        values = sheet.seed_means(name)
        centre, low, high = sheet.mean(name)
        bar: dict[str, Any] = dict(linewidth=9, alpha=0.3, solid_capstyle="butt")
        axes.plot([low, high], [row, row], color=colours[name], **bar)
        heights = row + np.linspace(-0.15, 0.15, len(values)) if len(values) > 1 else [row]
        axes.plot(values, heights, "o", color=colours[name], markersize=4)
        axes.plot(centre, row, "|", color="black", markersize=16)
        if name == sheet.names[0]:
            axes.axvline(centre, color="grey", linestyle=":", linewidth=1)
        broken = values.count(-math.inf)  # these have no dot
        labels.append(plain(name) + (f" ({broken} broke)" if broken else ""))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_yticks(range(len(labels)), labels)
    axes.grid(axis="x", alpha=0.25)


def _scores_figure(
    tasks: Sequence[TaskResults], colours: Colours, one_scale: bool
) -> Figure | None:
    """A panel for each task. A single task shows its other kind of score too, if it has one."""
    wanted = [(task, task.judged_on) for task in tasks]
    if len(tasks) == 1:
        wanted += [(tasks[0], kind) for kind in SCORE_TITLES if kind != tasks[0].judged_on]
    sheets = [ScoreSheet([task], kind) for task, kind in wanted]
    sheets = [sheet for sheet in sheets if _rows_of(sheet)]
    if not sheets:
        return None
    columns = min(len(sheets), 2)
    rows = math.ceil(len(sheets) / columns)
    height = rows * max(map(_height_for, sheets))
    figure = Figure(figsize=(PAGE_WIDTH, height), layout="constrained")
    for place, sheet in enumerate(sheets, start=1):
        axes = figure.add_subplot(rows, columns, place)
        if one_scale:
            axes.sharex(figure.axes[0])
        _draw_scores(axes, sheet, colours)
        axes.set_title(_title(SCORE_TITLES[sheet.judged_on], sheet.tasks[0], len(tasks) > 1))
        if sheet.score_range:
            low, high = sheet.score_range
            axes.set_xlim(low - (high - low) / 40, high + (high - low) / 40)
    return figure


def _overall_figure(analysis: Analysis, colours: Colours, width: float) -> Figure | None:
    sheet = analysis.overall
    if sheet is None or not _rows_of(sheet):
        return None
    figure = Figure(figsize=(width, _height_for(sheet)), layout="constrained")
    axes = figure.add_subplot()
    _draw_scores(axes, sheet, colours)
    score = "Normalised score" if sheet.normalised else "Final score"
    axes.set_xlabel(f"{score}, mean over all tasks")
    return figure


# Curves


def _draw_curves(
    axes: Axes, panel: Panel, group: Group, colour: Any, band_style: str = "whole"
) -> None:
    """Draw the mean of the runs that trained to their end, as far as all of them reach.

    Whatever that leaves out is drawn as thin lines, one for each run. `band_style` is "whole",
    "none", "cropped", which keeps a wide interval from stretching the axis, or "seeds", which shows
    each seed faintly in place of a band.
    """
    task, x, y = panel
    trained = [run for run in group.runs if run.trained]
    complete = curves_of(trained, x, y)
    loose = curves_of([run for run in group.runs if not run.trained], x, y)
    # A seed that never ended a game has no scores. A mean of the others would flatter its variant.
    band = band_of(complete, task, y) if len(complete) == len(trained) else None
    if band is None:
        loose += complete
    else:
        marker = "o" if len(band.x) < 3 else ""
        width = 2.8 if band_style == "seeds" else 1.8
        axes.plot(band.x, band.mean, color=colour, linewidth=width, marker=marker, zorder=3)
        for xs, ys in complete:
            for outside in (xs <= band.x[0], xs >= band.x[-1]):
                if outside.sum() > 1:
                    loose.append((xs[outside], ys[outside]))
    for xs, ys in loose:
        marker = "." if len(xs) == 1 else ""
        axes.plot(xs, ys, color=colour, linewidth=0.6, marker=marker)
    if band and band_style == "seeds":
        for xs, ys in complete:
            axes.plot(xs, ys, color=colour, linewidth=0.6, alpha=0.3)
    elif band and band_style != "none":
        axes.update_datalim([(band.x[0], value) for value in band.extremes])
        limits = axes.dataLim.frozen()
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.14, linewidth=0)
        if band_style == "cropped":
            axes.dataLim.set(limits)
    if x != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_panel(axes: Axes, panel: Panel, colours: Colours, several_tasks: bool) -> None:
    groups = panel.task.groups[:MAX_VARIANTS]
    band_style = "cropped" if len(groups) <= FEW_VARIANTS else "none"
    for group in groups:
        _draw_curves(axes, panel, group, colours[group.name], band_style)
    title = _title(TITLES.get(panel.y) or plain(panel.y), panel.task, several_tasks)
    axes.set(title=title, xlabel=panel.x, xlim=(0, None))
    if panel.y == "kl":
        axes.set_yscale("symlog", linthresh=1e-3)
        axes.set_ylim(bottom=0, auto=None)  # Its top must still grow for panels that share it.


def _curves_figure(
    panels: Sequence[Panel], colours: Colours, one_scale: bool, columns: int = 3
) -> Figure | None:
    panels = panels[:MAX_PANELS]
    if not panels:
        return None
    several_tasks = len({panel.task for panel in panels}) > 1
    figure, all_axes = grid(len(panels), columns, legend=colours)
    first_of_metric: dict[str, Axes] = {}
    for axes, panel in zip(all_axes, panels, strict=True):
        if one_scale:
            axes.sharey(first_of_metric.setdefault(panel.y, axes))
        _draw_panel(axes, panel, colours, several_tasks)
    return figure


def _learning_figure(
    tasks: Sequence[TaskResults], colours: Colours, one_scale: bool, against: str
) -> Figure | None:
    panels = []
    for task in tasks:
        if task.progress_metric:
            panels += [Panel(task, x, task.progress_metric) for x in ("frames", "seconds")]
    if panels and len(tasks) == 1:
        if len(tasks[0].groups) > MOST_LABELLED:
            return _panel_for_each_variant(panels[0], colours)
        if len(tasks[0].groups) > FEW_VARIANTS or against == "previous":
            return _labelled_figure(panels[0], colours)
    return _curves_figure(panels, colours, one_scale, columns=2)


def _labelled_figure(panel: Panel, colours: Colours) -> Figure:
    """One large plot of all the curves, each with its name at its end."""
    groups = panel.task.groups
    if len({group.settings["steps"] for group in groups}) == 1:
        panel = panel._replace(x="steps")
    figure = Figure(figsize=(PAGE_WIDTH, 5.5), layout="constrained")
    axes = add_panel(figure, 1, 1, 1)
    ends = {}
    band_style = "cropped" if len(groups) <= FEW_VARIANTS else "seeds"
    for group in groups:
        drawn = len(axes.lines)
        _draw_curves(axes, panel, group, colours[group.name], band_style)
        if len(axes.lines) > drawn:  # its first line is the mean, if it has one
            ends[group.name] = float(np.asarray(axes.lines[drawn].get_ydata())[-1])
    axes.margins(x=0)
    axes.set(title=plain(panel.task.name), xlabel=panel.x.capitalize(), ylabel=TITLES[panel.y])
    axes.set_xlim(left=0)
    label_line_ends(axes, ends, colours)
    return figure


def _panel_for_each_variant(panel: Panel, colours: Colours) -> Figure:
    task, x, y = panel
    groups = [group for group in task.ranking if curves_of(group.runs, x, y)][:MAX_VARIANTS]
    figure, all_axes = grid(len(groups), columns=5)
    figure.suptitle(f"{TITLES[y]} against {x}. Black is {plain(task.baseline.name)}.")
    for axes, group in zip(all_axes, groups, strict=True):
        axes.sharey(all_axes[0])
        _draw_curves(axes, panel, task.baseline, "black", "none")
        _draw_curves(axes, panel, group, colours[group.name], "cropped")
        axes.set_title(plain(group.name), fontsize=10)
    return figure


def _measurements_figure(tasks: Sequence[TaskResults], colours: Colours) -> Figure:
    """What --measure logged, in a row of panels for each task.

    The variance is left out: each variant's is in the units of its own advantages.
    """
    figure, all_axes = grid(2 * len(tasks), columns=2, legend=colours)
    free_axes = iter(all_axes)
    for task in tasks:
        agreement = Panel(task, "frames", "gradient_agreement")
        _draw_panel(next(free_axes), agreement, colours, len(tasks) > 1)
        axes = next(free_axes)
        for group in task.groups[:MAX_VARIANTS]:
            spreads = []
            for name in spread_columns(metrics_with_values(group.runs)):
                cells = [run.metrics[name] for run in group.runs if name in run.metrics]
                spreads.append(np.nanmedian(np.concatenate(cells)))
            epochs = range(1, len(spreads) + 1)
            axes.plot(epochs, spreads, "o-", color=colours[group.name], markersize=4)
        title = _title("Spread of the ratio", task, len(tasks) > 1)
        axes.set(title=title, xlabel="after epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


# Tuning


def _tuning_figure(analysis: Analysis, colours: Colours) -> Figure | None:
    searches = [search for search in analysis.searches.values() if search.variant.tuned]
    wanted = [(search, name) for search in searches for name in search.variant.ranges][:MAX_PANELS]
    if not wanted:
        return None
    figure, all_axes = grid(len(wanted), columns=5)
    title = SCORE_TITLES[searches[0].judged_on]
    figure.suptitle(f"{title} of each tuning run. A line marks the winner, if there is one.")
    task_of = {group.label: task.name for task in analysis.tasks for group in task.groups}
    first_of_task: dict[str, Axes] = {}
    for axes, (search, name) in zip(all_axes, wanted, strict=True):
        axes.sharey(first_of_task.setdefault(task_of[search.variant.label], axes))
        _draw_trials(axes, search, name, colours[search.variant.name])
    return figure


def _draw_trials(axes: Axes, search: Search, name: str, colour: Any) -> None:
    variant, span = search.variant, search.variant.ranges[name]
    values = [trial.values[name] for trial in search.trials for _ in trial.scores]
    scores = [score for trial in search.trials for score in trial.scores]
    axes.plot(values, scores, "o", color=colour, markersize=4)
    if variant.tuned and name not in search.arbitrary_settings():
        axes.axvline(variant.tuned[name], color="black", linewidth=0.8)
    axes.set_xscale("log" if span.logarithmic else "linear")
    axes.set(xlabel=plain(name), xlim=(span.low, span.high))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title(f"{plain(variant.name)}\n{plain(variant.task)}".strip(), fontsize=10)


# Each run by itself

LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")  # Each is used with ten colours.


def listing_figure(runs: Sequence[ListedRun]) -> Figure | None:
    """A row of plots for each game, with a line for each of the latest runs."""
    by_game: dict[str, list[ListedRun]] = {}
    for run in [run for run in runs if lines_of(run)][-MOST_LINES:]:
        by_game.setdefault(run.game, []).append(run)
    if not by_game:
        return None
    heights = [max(3.6, 0.8 + 0.2 * len(its_runs)) for its_runs in by_game.values()]
    figure = Figure(figsize=(PAGE_WIDTH, sum(heights)), layout="constrained")
    rows = figure.add_gridspec(len(by_game), 1, height_ratios=heights)
    for number, (game, its_runs) in enumerate(by_game.items()):
        _draw_runs(figure.add_subfigure(rows[number]), game, its_runs)
    return figure


def _draw_runs(row: SubFigure, game: str, runs: Sequence[ListedRun]) -> None:
    titles = sorted({title for run in runs for title in lines_of(run)})
    plots = {title: row.add_subplot(1, len(titles), 1 + titles.index(title)) for title in titles}
    keys = []
    for number, run in enumerate(runs):
        assert run.result is not None
        style: dict[str, Any] = {"color": colormaps["tab10"](number % 10)}
        style["linestyle"] = LINE_STYLES[number // 10]
        keys.append(Line2D([], [], **style))
        for title, metric in lines_of(run).items():
            ((steps, values),) = curves_of([run.result], "steps", metric)
            # A dot marks the end, which also keeps a line of one point from being invisible.
            plots[title].plot(steps, values, marker="o", markersize=4, markevery=[-1], **style)

    lengths = [run.steps or 1 for run in runs]
    for title, axes in plots.items():
        axes.set(title=f"{plain(game)}: {title}", xlabel="steps")
        axes.grid(alpha=0.25)
        if max(lengths) > 5 * np.median(lengths):  # Most lines would be squeezed against the edge.
            axes.set_xscale("log")
            axes.set_xlim(float(np.median(lengths)) / 100, 1.2 * max(lengths))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    # Older versions of matplotlib hide a label that starts with an underscore, hence the space.
    names = [f" {plain(run.name)}" for run in runs]
    beside: dict[str, Any] = dict(loc="upper left", bbox_to_anchor=(1, 1))
    plots[titles[-1]].legend(keys, names, frameon=False, fontsize=9, **beside)
