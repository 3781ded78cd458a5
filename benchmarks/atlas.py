"""Prints the tables of docs/atlas.md, from the scores in docs/atlas-scores.csv.

    python -m benchmarks.atlas [--train studies] [--only NAME ...] [--save]

With --train, it first runs the atlas's studies in that folder, or resumes them, and uses their
scores. With --only it runs just those, and keeps the stored scores of the others. With --save, it
stores the scores and the plot in docs.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import ROOT, header, measure, row
from pong_pg import Config
from pong_pg.studies.comparisons import Comparison, compare
from pong_pg.studies.results import RunResult, split_into_tasks
from pong_pg.studies.scores import ScoreSheet
from pong_pg.studies.statistics import Standard
from pong_pg.training.folder import RunFolder

SCORES = ROOT / "docs" / "atlas-scores.csv"
STUDIES = ("atlas-rates", "atlas", "atlas-logprob", "atlas-cnn-rates", "atlas-cnn")
GOOD_WITHIN = 3  # A rate is good if it scores within this many points of the clip's best.
NO_ENTROPY = " without entropy"
PLOTTED = ("clip", "ratio", "logprob", "ratio-first")


def train(name: str, folder: Path) -> pd.DataFrame:
    measured = measure("compare.py", ROOT / "examples" / f"{name}.toml", "--out", folder / name)
    print(f"{name} took {measured.seconds / 60:.0f} minutes.", flush=True)
    return pd.read_csv(folder / name / "results.csv").assign(study=name)


def sheet_of(scores: pd.DataFrame) -> ScoreSheet:
    """One study's rows, as its report would see them."""
    pong = Config(sticky=0.25).as_dict()
    runs = [
        RunResult(
            variant=run.variant,
            settings=pong | {"seed": run.seed},
            folder=RunFolder(Path()),
            trial=None,
            task=run.task,
            given=(),
            status=run.status,
            reason="",
            summary={"score": run.score_sticky, "score_sticky": run.score_sticky},
            metrics={},
        )
        for run in scores.fillna({"task": ""}).itertuples()
    ]
    return ScoreSheet(split_into_tasks(runs))


def mean_scores_by_rate(sheet: ScoreSheet) -> pd.DataFrame:
    """A row for each objective, and a column for each learning rate."""
    columns = {}
    for task in sheet.tasks:
        rate = float(task.name.removeprefix("lr="))
        columns[rate] = {group.name: np.mean(task.scores(group)) for group in task.groups}
    return pd.DataFrame(columns)


def good_rates(grid: pd.DataFrame, objective: str) -> str:
    """The bar is the same for every objective, so that a weak one cannot look robust."""
    is_good = grid.loc[objective] >= grid.loc["clip"].max() - GOOD_WITHIN
    rates = [f"{rate:g}" for rate in grid.columns[is_good]]
    has_no_gap = (np.diff(np.flatnonzero(is_good)) == 1).all()
    if len(rates) > 1 and has_no_gap:
        return f"{rates[0]} to {rates[-1]}"
    return " and ".join(rates) or "none"


def print_grid(grid: pd.DataFrame) -> None:
    header("Objective", *(f"{rate:g}" for rate in grid.columns))
    for name, means in grid.iterrows():
        cells = [f"**{mean:.1f}**" if mean == means.max() else f"{mean:.1f}" for mean in means]
        row([f"`{name}`", *cells])


def comparison_cells(one: Comparison | None) -> list[str]:
    if one is None:
        return ["", "baseline"]
    ends = " ({:+.1f} to {:+.1f})".format(*one.interval) if one.interval else ""
    return [f"{one.difference:+z.1f}{ends}", one.summary.removesuffix(" points")]


def print_verdicts(sheet: ScoreSheet, grid: pd.DataFrame) -> None:
    """With several tasks, a row has the mean on each. With one, it has every run's score."""
    baseline, *others = sheet.names
    by_name = {name: compare(sheet, name, baseline, Standard(len(others))) for name in others}
    several = len(sheet.tasks) > 1
    titles = [task.name.replace("=", " ").title() for task in sheet.tasks] if several else ["Runs"]
    header("Objective", *titles, "Score [95%]", "Difference from `clip`", "Verdict", "Good rates")
    for name in sheet.names:
        scores = [task.scores(task.group(name)) for task in sheet.tasks]
        cells = [f"{np.mean(on_task):.1f}" for on_task in scores]
        if not several:
            cells = [", ".join(f"{score:.1f}" for score in sorted(scores[0]))]
        cells += [sheet.mean(name).text(1), *comparison_cells(by_name.get(name))]
        row([f"`{name}`", *cells, good_rates(grid, name) if name in grid.index else ""])
    of_means = [sheet.mean(name).ends for name in sheet.names]
    for what, intervals in (
        ("mean", of_means),
        ("difference", [c.interval for c in by_name.values()]),
    ):
        margins = [(high - low) / 2 for low, high in filter(None, intervals)]
        if margins:
            print(f"\nThe median interval of a {what} is ±{np.median(margins):.1f}.")


def print_effect_of_entropy(sheet: ScoreSheet) -> None:
    """Each exercise is a question of its own, with no correction for the other comparisons."""
    for name in sheet.names:
        if name.endswith(NO_ENTROPY):
            print(compare(sheet, name, name.removesuffix(NO_ENTROPY), Standard()).sentence)


def draw(grids: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    all_axes = figure.subplots(1, len(grids), sharey=True)
    for axes, (title, grid) in zip(all_axes, grids.items(), strict=True):
        for name, marker in zip(PLOTTED, "os^x", strict=True):
            axes.plot(grid.loc[name], marker=marker, label=name)
        axes.set(title=title, xlabel="Learning rate", xscale="log", ylim=(-22, 22))
        axes.set_xticks(grid.columns, [f"{rate:g}" for rate in grid.columns])
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    all_axes[0].set_ylabel("Score with sticky actions")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, help="a folder to run the studies in")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES, help="to train")
    parser.add_argument("--save", action="store_true", help="store the scores and the plot")
    options = parser.parse_args()
    scores = pd.read_csv(SCORES)
    if options.train:
        new = [train(name, options.train.resolve()) for name in options.only]
        scores = pd.concat([scores[~scores.study.isin(options.only)], *new])[scores.columns]
    studies = {name: sheet_of(rows) for name, rows in scores.groupby("study")}

    grid = mean_scores_by_rate(studies["atlas-rates"])
    cnn_grid = mean_scores_by_rate(studies["atlas-cnn-rates"])
    print_grid(grid)
    print_verdicts(studies["atlas"], grid)
    print_verdicts(studies["atlas-logprob"], grid)
    print_grid(cnn_grid)
    print_verdicts(studies["atlas-cnn"], cnn_grid)
    print_effect_of_entropy(studies["atlas-cnn"])
    if options.save:
        scores.to_csv(SCORES, index=False)
        figure = draw({"The network designed for Pong": grid, "A plain CNN": cnn_grid})
        figure.savefig(ROOT / "docs" / "images" / "atlas.png", dpi=120)


if __name__ == "__main__":
    main()
