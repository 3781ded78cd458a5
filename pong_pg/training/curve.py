"""Draws a run's curve.png."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pong_pg.algorithms.metrics import NOISE, own_columns, spread_columns, without_lockstep
from pong_pg.support.errors import counted
from pong_pg.support.files import replacing
from pong_pg.training.config import Config
from pong_pg.training.expected import has_expected_scores
from pong_pg.training.folder import RunFolder

PANELS = {
    "expected_score": "Expected score in whole games",
    "score": "Score of recent training games",
    "window_score": "Score in one rollout",
    "points_won": "Share of points won",
    "rally_steps": "Steps in a rally",
    "entropy": "Entropy",
    "kl": "KL of an update",
    "explained_variance": "Variance explained by the critic",
}
Columns = dict[str, np.ndarray]


def plot_curve(folder: RunFolder, config: Config, summary: dict[str, Any]) -> None:
    metrics = {name: np.array(cells, float) for name, cells in folder.read_metrics().items()}
    known = [name for name, cells in metrics.items() if np.isfinite(cells).any()]
    if config.game.has_rallies and not config.fresh_rollouts:
        for name in set(known) - {"steps", "expected_score"}:
            metrics[name] = without_lockstep(metrics[name], config.rollout_steps)

    left_out = []
    if has_expected_scores(metrics):
        left_out = ["score", "points_won"]  # they tell the same story, but late and in waves
    elif "points_won" in known:
        left_out = ["score"]
    shown = [name for name in PANELS if name in known and name not in left_out]
    epochs = spread_columns(known)
    shown += [name for name in NOISE if name in known] + epochs[-1:] + own_columns(known)[:12]

    spare = 1 if "expected_score" in shown else 0  # its panel is twice as wide
    places = len(shown) + spare
    columns = 2 if places in (2, 4) else 3
    rows = max(1, math.ceil(places / columns))
    figure = Figure(figsize=(4 * columns, 3 * rows + 0.4))
    title = f"{Path(config.algo).name} on {config.env}, seed {config.seed}"
    figure.suptitle(title, parse_math=False)
    for place, name in enumerate(shown, start=1 + spare):
        axes = figure.add_subplot(rows, columns, (1, 2) if name == "expected_score" else place)
        filled = np.isfinite(metrics[name])
        marker = "." if filled.sum() < 50 else ""
        axes.plot(metrics["steps"][filled], metrics[name][filled], marker=marker)
        axes.set(title=(PANELS | NOISE).get(name, name), xlabel="steps", xlim=(0, None))
        if name == "expected_score":
            _add_closing_score(axes, config, summary)
        if name in epochs:
            _draw_epochs(axes, metrics, epochs)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        # A new critic explains less than nothing, and its line would then be out of sight.
        if name in ("points_won", "explained_variance") and np.nanmax(metrics[name]) >= 0:
            axes.set_ylim(0, 1)
    figure.tight_layout()
    with replacing(folder / "curve.png") as partial:
        figure.savefig(partial, dpi=100)


def _add_closing_score(axes: Axes, config: Config, summary: dict[str, Any]) -> None:
    """Show the whole range of scores, and mark the closing score that the curve should end at."""
    assert config.game.score_range
    lowest, highest = config.game.score_range
    axes.set_ylim(lowest - 1.5, highest + 1.5)
    axes.axhline(0, color="grey", linewidth=0.8)
    if config.sticky:
        axes.set_title(f"{axes.get_title()}, with sticky actions")
    score = summary["score_sticky" if config.sticky else "score"]
    if score is not None:
        games = counted(len(summary["scores"]), "game")
        label = f"final score: {score:.1f} ({games})"
        axes.plot(summary["steps"], score, "D", color="black", markersize=5, label=label)
        axes.legend(loc="lower right" if score > 0 else "upper left")


def _draw_epochs(axes: Axes, metrics: Columns, epochs: list[str]) -> None:
    """Draw the ratio's spread after up to five of the epochs, in place of the one line."""
    axes.lines[0].remove()
    for number in np.unique(np.linspace(0, len(epochs) - 1, 5).round().astype(int)):
        colour = colormaps["viridis"](0.85 * number / max(len(epochs) - 1, 1))
        axes.plot(metrics["steps"], metrics[epochs[number]], color=colour, label=f"{number + 1}")
    axes.set_title("Spread of the ratio")
    axes.legend(title="after epoch", fontsize=8, title_fontsize=8)
