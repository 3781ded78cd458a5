"""Runs the atlas's studies, and prints the tables of docs/atlas.md.

    python -m benchmarks.atlas [--keep studies] [--save]

With --keep, it resumes the studies in that folder. With --save, it also stores every run's score
and the plot in docs.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import ROOT, header, measure, row, workspace
from pong_pg.games.pong import Pong
from pong_pg.studies.comparisons import Comparison, closeness_of

STUDIES = ("atlas-rates", "atlas", "atlas-logprob", "atlas-cnn-rates", "atlas-cnn")
GOOD_WITHIN = 3  # A rate is good if it scores within this many points of the clip's best.
PLOTTED = ("clip", "ratio", "logprob", "ratio-first")


def run_study(name: str, folder: Path) -> dict:
    study_file = ROOT / "examples" / f"{name}.toml"
    measured = measure("compare.py", study_file, "--json", "--out", folder / name)
    print(f"{name} took {measured.seconds / 60:.0f} minutes.", flush=True)
    return json.loads(measured.output)


def mean_scores_by_rate(study: dict) -> pd.DataFrame:
    """A row for each objective, and a column for each learning rate."""
    means = {
        variant["name"]: {one["task"]["lr"]: one["score"] for one in variant["by_task"]}
        for variant in study["variants"]
    }
    return pd.DataFrame(means).T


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


def comparison_cells(one: dict | None) -> list[str]:
    if one is None:
        return ["", "baseline"]
    low, high = one["interval"]
    closeness = closeness_of(Comparison(**one), decimals=1, score_range=Pong.score_range)
    verdict = closeness.removesuffix(" points") or one["verdict"]
    return [f"{one['difference']:+.1f} ({low:+.1f} to {high:+.1f})", verdict]


def print_verdicts(study: dict, grid: pd.DataFrame) -> None:
    comparisons = {one["variant"]: one for one in study["comparisons"]}
    tasks = [one["task"] for one in study["variants"][0].get("by_task", [])]
    titles = [f"Difficulty {task['difficulty']}" for task in tasks]
    header("Objective", *titles, "Score", "Difference from `clip`", "Verdict", "Good rates")
    for variant in study["variants"]:
        name = variant["name"]
        scores = [f"{one['score']:.1f}" for one in [*variant.get("by_task", []), variant]]
        rates = good_rates(grid, name) if name in grid.index else ""
        row([f"`{name}`", *scores, *comparison_cells(comparisons.get(name)), rates])


def median_interval(comparisons: list[dict]) -> str:
    widths = [one["interval"][1] - one["interval"][0] for one in comparisons]
    return f"±{np.median(widths) / 2:.2f}"


def every_score(folder: Path) -> pd.DataFrame:
    tables = [pd.read_csv(folder / name / "results.csv").assign(study=name) for name in STUDIES]
    return pd.concat(tables)[["study", "variant", "task", "seed", "status", "score_sticky"]]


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
    parser.add_argument("--keep", type=Path, help="a folder to keep the studies in")
    parser.add_argument("--save", action="store_true", help="store the scores and the plot")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        studies = {name: run_study(name, folder) for name in STUDIES}
        scores = every_score(folder)

    grid = mean_scores_by_rate(studies["atlas-rates"])
    cnn_grid = mean_scores_by_rate(studies["atlas-cnn-rates"])
    print_grid(grid)
    print_verdicts(studies["atlas"], grid)
    print_verdicts(studies["atlas-logprob"], grid)
    print_grid(cnn_grid)
    print_verdicts(studies["atlas-cnn"], cnn_grid)
    overall = studies["atlas"]["comparisons"]
    on_one_task = [on_task for one in overall for on_task in one["by_task"]]
    print(f"\nThe median interval is {median_interval(overall)} over all tasks,", end=" ")
    print(f"and {median_interval(on_one_task)} on one task.")
    if options.save:
        scores.to_csv(ROOT / "docs" / "atlas-scores.csv", index=False)
        figure = draw({"The network designed for Pong": grid, "A plain CNN": cnn_grid})
        figure.savefig(ROOT / "docs" / "images" / "atlas.png", dpi=120)


if __name__ == "__main__":
    main()
