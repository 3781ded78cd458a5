"""Turns the runs' metrics into curves, and several seeds' curves into a mean with its interval."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pong_pg.algorithms.metrics import without_lockstep
from pong_pg.studies.results import RunResult, TaskResults
from pong_pg.studies.statistics import mean_interval

CURVE_POINTS = 60
# The values that these metrics can take. A score's depend on the game.
LIMITS = {
    "points_won": (0.0, 1.0),
    "clip_fraction": (0.0, 1.0),
    "kl": (0.0, math.inf),
    "gradient_agreement": (-1.0, 1.0),
}

Curve = tuple[np.ndarray, np.ndarray]
"""The x and y values of one run's curve."""


class Band(NamedTuple):
    """The mean of several seeds' curves. Its 95% interval is NaN if the seeds are too few."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    extremes: tuple[float, float]
    """The lowest and the highest value of any seed."""


def curves_of(runs: Sequence[RunResult], x: str, y: str) -> list[Curve]:
    """A curve for each run that has these metrics, averaged down to at most CURVE_POINTS points."""
    curves = []
    for run in runs:
        if x not in run.metrics or y not in run.metrics or not np.isfinite(run.metrics[y]).any():
            continue
        xs, ys = run.metrics[x], run.metrics[y]
        has_rallies = "points_won" in run.metrics
        if has_rallies and y != "expected_score" and not run.settings["fresh_rollouts"]:
            ys = without_lockstep(ys, run.settings["rollout_steps"])
        known = np.flatnonzero(np.isfinite(ys))
        bins = np.array_split(known, min(len(known), CURVE_POINTS))
        curves.append(
            (np.array([xs[b].mean() for b in bins]), np.array([ys[b].mean() for b in bins]))
        )
    return curves


def band_of(curves: Sequence[Curve], task: TaskResults, metric: str) -> Band | None:
    """The band over the stretch that every curve covers, or None if there is no such stretch.

    Beyond that stretch, the mean would jump whenever a seed began or ended.
    """
    if not curves:
        return None
    start = max(x[0] for x, _ in curves)
    end = min(x[-1] for x, _ in curves)
    if start > end:
        return None
    points = min(max(len(x) for x, _ in curves), CURVE_POINTS)
    grid = np.unique(np.linspace(start, end, points))
    table = np.column_stack([np.interp(grid, x, y) for x, y in curves])
    limits = task.score_range if metric in ("score", "expected_score") else LIMITS.get(metric)
    mean, low, high = np.broadcast_arrays(*mean_interval([table]).within(limits))
    return Band(grid, mean, low, high, (table.min(), table.max()))
