"""Statistics that hold with few seeds: t intervals, a permutation test, and Holm's correction."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # Student's quantile; importing scipy.stats costs 1 s and 50 MB

ALPHA = 0.05
IQM_FROM_SEEDS = 10
RESAMPLES = 20_000


class Estimate(NamedTuple):
    """A centre and its 95% interval. One seed has no interval."""

    centre: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:.1f}, {self.high:.1f}]"
        return f"{self.centre:.1f}{interval}"


def mean_estimate(scores: Sequence[float]) -> Estimate:
    """By Student's t. A bootstrap's interval is much too narrow with 3 or 5 seeds."""
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean)
    margin = float(stdtrit(len(scores) - 1, 1 - ALPHA / 2) * np.std(scores, ddof=1))
    margin /= math.sqrt(len(scores))
    return Estimate(mean, mean - margin, mean + margin)


def iqm_estimate(scores: Sequence[float]) -> Estimate | None:
    """The mean of the middle half, with a percentile bootstrap; None for too few seeds."""
    if len(scores) < IQM_FROM_SEEDS:
        return None
    resampled = np.random.default_rng(0).choice(scores, (2000, len(scores)))
    low, high = np.quantile(_middle_mean(resampled), [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(float(_middle_mean(np.array(scores))), float(low), float(high))


def _middle_mean(scores: np.ndarray) -> np.ndarray:
    quarter = scores.shape[-1] // 4
    return np.sort(scores)[..., quarter:-quarter].mean(-1)


def permutation_p(a: Sequence[float], b: Sequence[float]) -> float:
    """The chance of means this far apart, either way, if the labels meant nothing."""
    pooled = np.array([*a, *b]) - np.mean([*a, *b])
    if math.comb(len(pooled), len(a)) <= RESAMPLES:
        sums = pooled[np.array(list(combinations(range(len(pooled)), len(a))))].sum(1)
    else:
        rng = np.random.default_rng(0)
        shuffles = (rng.permutation(pooled) for _ in range(RESAMPLES - 1))
        sums = np.array([order[: len(a)].sum() for order in (pooled, *shuffles)])
    observed = abs(pooled[: len(a)].sum())
    return float(np.mean(abs(sums) >= observed - 1e-9 * abs(pooled).max()))


def smallest_p(a: int, b: int) -> float:
    """The best that this many seeds could ever show."""
    return (2 if a == b else 1) / math.comb(a + b, a)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false win among them is at most ALPHA."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, i in enumerate(np.argsort(p_values)):
        adjusted[i] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[i]))
    return adjusted
