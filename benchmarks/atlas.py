"""Prints the tables of docs/atlas.md, from the scores in docs/atlas-scores.csv.

    python -m benchmarks.atlas [--train studies] [--only NAME ...] [--save]

With --train, it first runs the atlas's studies in that folder, or resumes them, and uses their
scores. With --only it runs just those, and keeps the stored scores of the others. With --save, it
stores the scores and the plot in docs.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import ROOT, header, measure, row
from pong_pg.games.pong import Pong
from pong_pg.studies.statistics import Interval, Standard, difference, mean_interval

SCORES = ROOT / "docs" / "atlas-scores.csv"
STUDIES = ("atlas-rates", "atlas", "atlas-range")
NO_ENTROPY = " without entropy"
PLOTTED = ("clip", "ratio", "logprob", "ratio-first")


def study_file(name: str) -> Path:
    return ROOT / "examples" / f"{name}.toml"


def train(name: str, folder: Path) -> pd.DataFrame:
    measured = measure("compare.py", study_file(name), "--out", folder / name)
    print(f"{name} took {measured.seconds / 60:.0f} minutes.", flush=True)
    return pd.read_csv(folder / name / "results.csv").assign(study=name)


def mean_scores_by_rate(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each variant, and a column for each learning rate."""
    rates = runs.task.str.extract(r"lr=(\S+)", expand=False).astype(float)
    return runs.pivot_table("score_sticky", "variant", rates, sort=False).sort_index(axis=1)


def print_grid(grid: pd.DataFrame) -> None:
    header("Surrogate", *(f"{rate:g}" for rate in grid.columns))
    for name, means in grid.iterrows():
        cells = [f"**{mean:.1f}**" if mean == means.max() else f"{mean:.1f}" for mean in means]
        row([f"`{name}`", *cells])


def print_scores(scores: dict[str, np.ndarray], means: dict[str, Interval]) -> None:
    variants = tomllib.loads(study_file("atlas").read_text(encoding="utf-8"))["variants"]
    header("Surrogate", "Rate", "Each run's score", "Mean [95%]")
    for name, runs in scores.items():
        each = ", ".join(f"{score:.1f}" for score in runs)
        row([f"`{name}`", f"{variants[name]['lr']:g}", each, means[name].text(1)])
    margins = [(mean.high - mean.low) / 2 for mean in means.values()]
    print(f"\nThe median interval of a mean is ±{np.median(margins):.2f}.")


def print_effect_of_entropy(scores: dict[str, np.ndarray]) -> None:
    """Each exercise is a question of its own, with no correction for the other comparisons."""
    for name, without in scores.items():
        if name.endswith(NO_ENTROPY):
            exercise = name.removesuffix(NO_ENTROPY)
            gain, _ = difference([scores[exercise]], [without], Standard())
            print(f"Entropy adds {gain.text(1)} to {exercise}.")


def draw(scores: dict[str, np.ndarray], means: dict[str, Interval], grid: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for place, (name, runs) in enumerate(scores.items()):
        left.plot([means[name].low, means[name].high], [place] * 2, color="black", linewidth=1)
        left.plot(runs, [place] * len(runs), "o", color="slategrey", alpha=0.6, markersize=5)
    left.set_yticks(range(len(scores)), list(scores))
    left.invert_yaxis()
    left.set(title="The CNN, at each surrogate's own rate", xlim=(-22, 22))
    left.set_xlabel("Score (dots are runs, lines are 95% intervals)")
    for name, marker in zip(PLOTTED, "os^x", strict=True):
        right.plot(grid.loc[name], marker=marker, label=name)
    right.set(title="The network designed for Pong", xscale="log", ylim=(-22, 22))
    right.set(xlabel="Learning rate", ylabel="Score (mean of three runs)")
    right.set_xticks(grid.columns, [f"{rate:g}" for rate in grid.columns])
    right.minorticks_off()
    right.legend(loc="lower left", frameon=False)
    for axes in (left, right):
        axes.grid(alpha=0.25)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, help="a folder to run the studies in")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES, help="to train")
    parser.add_argument("--save", action="store_true", help="store the scores and the plot")
    options = parser.parse_args()
    runs = pd.read_csv(SCORES)
    if options.train:
        new = [train(name, options.train.resolve()) for name in options.only]
        runs = pd.concat([runs[~runs.study.isin(options.only)], *new])[runs.columns]
    lowest, highest = Pong.score_range
    studies = dict(list(runs.fillna({"score_sticky": lowest}).groupby("study")))

    by_variant = studies["atlas"].groupby("variant", sort=False).score_sticky
    scores = {name: np.sort(own) for name, own in by_variant}
    means = {name: mean_interval([own]).within((lowest, highest)) for name, own in scores.items()}
    wide_grid = mean_scores_by_rate(studies["atlas-range"])
    print_scores(scores, means)
    print_effect_of_entropy(scores)
    print_grid(mean_scores_by_rate(studies["atlas-rates"]))
    print_grid(wide_grid)
    if options.save:
        runs.to_csv(SCORES, index=False)
        draw(scores, means, wide_grid).savefig(ROOT / "docs" / "images" / "atlas.png", dpi=110)


if __name__ == "__main__":
    main()
