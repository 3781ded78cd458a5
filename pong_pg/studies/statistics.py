"""Intervals and tests that hold with few seeds."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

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
    margin = float(_quantile(len(scores) - 1, 1 - ALPHA / 2) * np.std(scores, ddof=1))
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
    sums = _splits(len(a), len(b)) @ pooled
    observed = abs(pooled[: len(a)].sum())
    return float(np.mean(abs(sums) >= observed - 1e-9 * abs(pooled).max()))


@lru_cache(8)
def _splits(a: int, b: int) -> np.ndarray:
    """(ways, a + b): 1 for the scores that go to the first side. Many ways are sampled."""
    if math.comb(a + b, a) <= RESAMPLES:
        chosen = np.array(list(combinations(range(a + b), a)))
    else:
        ways = min(RESAMPLES, 20_000_000 // (a + b))
        chosen = np.random.default_rng(0).random((ways, a + b)).argsort(1)[:, :a]
        chosen[0] = range(a)  # the true split is always one of them
    splits = np.zeros((len(chosen), a + b))
    np.put_along_axis(splits, chosen, 1, axis=1)
    return splits


def difference_estimate(a: Sequence[float], b: Sequence[float], alpha: float) -> Estimate:
    """mean(a) - mean(b), by Welch's t, which lets the two spreads differ."""
    gap = float(np.mean(a) - np.mean(b))
    if min(len(a), len(b)) < 2:
        return Estimate(gap)
    errors = np.array([np.var(side, ddof=1) / len(side) for side in (a, b)]) + 1e-100
    freedom = errors.sum() ** 2 / (errors**2 / [len(a) - 1, len(b) - 1]).sum()
    margin = float(_quantile(freedom, 1 - alpha / 2) * np.sqrt(errors.sum()))
    return Estimate(gap, gap - margin, gap + margin)


def probability_of_improvement(a: Sequence[float], b: Sequence[float]) -> float:
    """The chance that a seed of `a` beats a seed of `b`. A tie counts half."""
    return float(np.sign(np.subtract.outer(a, b)).mean() + 1) / 2


def _quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit  # Student's. It is slow to import

    return stdtrit(freedom, share)


def smallest_p(a: int, b: int) -> float:
    """The best that this many seeds could ever show."""
    return (2 if a == b else 1) / math.comb(a + b, a)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false win among them is at most ALPHA."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, i in enumerate(np.argsort(p_values)):
        adjusted[i] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[i]))
    return adjusted


BATCH, LOOKS, POCOCK_LEVEL = 5, 5, 0.0158
Scores = Sequence[float | None]
"""By seed, in order. None is a run that the machine lost."""


class Decision(NamedTuple):
    p: float | None
    """Corrected for the other comparisons and looks, so that ALPHA decides. None without scores."""
    seeds: int
    """How many of each side's first seeds it rests on."""
    wants_more: bool = False


def decide_once(baseline: Scores, others: Sequence[Scores]) -> list[Decision]:
    base, known = present(baseline), {i: present(one) for i, one in enumerate(others)}
    raw = {i: permutation_p(scores, base) for i, scores in known.items() if scores and base}
    corrected = dict(zip(raw, holm(list(raw.values())), strict=True))
    return [
        Decision(corrected.get(i), max(len(one), len(baseline))) for i, one in enumerate(others)
    ]


def decide_in_batches(baseline: Scores, others: Sequence[Scores]) -> list[Decision]:
    """A variant that is decided takes no further part."""
    tests = [Decision(None, 0, wants_more=True)] * len(others)
    for seeds in range(BATCH, BATCH * LOOKS + 1, BATCH):
        undecided = [i for i, test in enumerate(tests) if test.wants_more]
        if any(len(side) < seeds for side in (baseline, *(others[i] for i in undecided))):
            break
        looks = decide_once(baseline[:seeds], [others[i][:seeds] for i in undecided])
        for i, look in zip(undecided, looks, strict=True):
            p = None if look.p is None else min(1.0, look.p * ALPHA / POCOCK_LEVEL)
            tests[i] = Decision(p, seeds, p is not None and p > ALPHA and seeds < BATCH * LOOKS)
    return tests


def present(scores: Scores) -> list[float]:
    return [score for score in scores if score is not None]


POINTS = 60


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seen: tuple[float, float]
    """The lowest and highest value of any seed."""


def band_of(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> Band | None:
    """At each point, of the seeds that reach it, so that one short run cannot erase the rest."""
    seeds = [_thinned(x, y) for x, y in curves if np.isfinite(y).any()]
    if not seeds:
        return None
    own_points = np.unique(np.concatenate([x for x, _ in seeds]))
    grid = own_points[:: -(-len(own_points) // POINTS)]
    table = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in seeds])
    estimates = [mean_estimate(column[np.isfinite(column)].tolist()) for column in table.T]
    mean, low, high = np.array(estimates, float).T
    return Band(grid, mean, low, high, (np.nanmin(table), np.nanmax(table)))


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.flatnonzero(np.isfinite(y))
    bins = np.array_split(known, min(len(known), POINTS))
    return np.array([x[b].mean() for b in bins]), np.array([y[b].mean() for b in bins])
