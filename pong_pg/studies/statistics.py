"""Intervals and tests that can be trusted with only a few seeds. All of it is plain arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pong_pg.maths.intervals import ALPHA, Estimate, mean_estimate, t_quantile

RUNS_FOR_IQM = 10  # with fewer, the bootstrap's interval is much too narrow
MAX_SPLITS, BOOTSTRAP_SAMPLES = 20_000, 2000
# With --seeds auto, a study looks at its scores after each batch of seeds.
BATCH, LOOKS = 5, 5
POCOCK_LEVEL = 0.0158  # the p that each of five looks must reach, for 0.05 over all of them
CURVE_POINTS = 60

Scores = Sequence[float | None]
"""A variant's scores in the order of its seeds. None stands for a run that has no result."""
Pair = tuple[Scores, Scores]
"""The scores of a variant, and those of its baseline."""
Curve = tuple[np.ndarray, np.ndarray]
"""The x and y values of one run's curve."""


def present(scores: Scores) -> list[float]:
    return [score for score in scores if score is not None]


# Estimates


def difference_estimate(a: Sequence[float], b: Sequence[float], alpha: float) -> Estimate:
    """mean(a) - mean(b), with Welch's interval, which lets the two spreads differ."""
    gap = float(np.mean(a) - np.mean(b))
    if min(len(a), len(b)) < 2:
        return Estimate(gap)
    # The tiny term keeps equal scores from dividing by zero.
    variances = np.array([np.var(side, ddof=1) / len(side) for side in (a, b)]) + 1e-100
    freedom = variances.sum() ** 2 / (variances**2 / [len(a) - 1, len(b) - 1]).sum()
    margin = float(t_quantile(freedom, 1 - alpha / 2) * np.sqrt(variances.sum()))
    return Estimate(gap, gap - margin, gap + margin)


def iqm_estimate(by_task: Sequence[Sequence[float]]) -> Estimate | None:
    """The interquartile mean: the mean of the middle half of all runs, on all tasks.

    Its interval is from a stratified bootstrap, which draws the seeds again within each task
    (arXiv 2108.13264). The answer is None if there are too few runs for that.
    """
    counts = [len(scores) for scores in by_task]
    if sum(counts) < RUNS_FOR_IQM or min(counts) < 3:
        return None
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(scores, (BOOTSTRAP_SAMPLES, len(scores))) for scores in by_task])
    low, high = np.quantile(_middle_mean(drawn), [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(float(_middle_mean(np.concatenate(by_task))), float(low), float(high))


def probability_of_improvement(a: Sequence[float], b: Sequence[float]) -> float:
    """The chance that a seed of `a` beats a seed of `b`. A tie counts as half."""
    return float(np.sign(np.subtract.outer(a, b)).mean() + 1) / 2


def _middle_mean(scores: np.ndarray) -> np.ndarray:
    quarter = scores.shape[-1] // 4
    return np.sort(scores)[..., quarter:-quarter].mean(-1)


# Scores on several tasks


def normalised(variants: Sequence[Scores], ends: tuple[float, float] | None) -> list[Scores]:
    """Every variant's scores on one task, scaled so that the two `ends` become 0 and 1.

    Without `ends`, the lowest and highest score of any variant are used. These do not depend on
    which variant made which score, so the scaling cannot favour one.
    """
    pooled = [score for scores in variants for score in present(scores)]
    low, high = ends or (min(pooled, default=0), max(pooled, default=0))

    def scale(score: float | None) -> float | None:
        if score is None:
            return None
        return (score - low) / (high - low) if high > low else 0.5

    return [[scale(score) for score in scores] for scores in variants]


def mean_over_tasks(by_task: Sequence[Scores]) -> Scores:
    """One score for each seed of a variant. A seed that lacks any task has none.

    Runs with one seed can be alike, or even identical, on similar tasks. Testing them as separate
    runs would count the same luck several times.
    """
    means: list[float | None] = []
    for seed in zip(*by_task, strict=False):
        means.append(None if None in seed else sum(present(seed)) / len(seed))
    return means


# Tests


class Significance(NamedTuple):
    p: float | None
    """Corrected for the other comparisons and looks. None if a side has fewer than two scores."""
    seeds: int
    """How many of each side's first seeds the test used."""
    wants_more: bool = False


def permutation_p(a: Sequence[float], b: Sequence[float]) -> float:
    """The share of the ways to split these scores in two that leave the means as far apart."""
    pooled = np.array([*a, *b]) - np.mean([*a, *b])
    sums = _splits(len(a), len(b)) @ pooled
    observed = abs(pooled[: len(a)].sum())
    return float(np.mean(abs(sums) >= observed - 1e-9 * abs(pooled).max()))


@lru_cache(8)
def _splits(a: int, b: int) -> np.ndarray:
    """A row for each split, with 1 for the scores of the first side. Very many are sampled."""
    if math.comb(a + b, a) <= MAX_SPLITS:
        chosen = np.array(list(combinations(range(a + b), a)))
    else:
        ways = min(MAX_SPLITS, 20_000_000 // (a + b))
        chosen = np.random.default_rng(0).random((ways, a + b)).argsort(1)[:, :a]
        chosen[0] = range(a)  # the true split is always one of them
    splits = np.zeros((len(chosen), a + b))
    np.put_along_axis(splits, chosen, 1, axis=1)
    return splits


def smallest_p(a: int, b: int) -> float:
    """The lowest p that a permutation test can give with this many seeds on each side."""
    return (2 if a == b else 1) / math.comb(a + b, a)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, after which the chance of any false win among them is at most ALPHA."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, i in enumerate(np.argsort(p_values)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[i]))
        adjusted[i] = highest
    return adjusted


def decide_once(pairs: Sequence[Pair], level: float = ALPHA) -> list[Significance]:
    """Test each pair. Its p is scaled so that reaching `level` shows as reaching ALPHA."""
    raw = {}
    for i, (ours, theirs) in enumerate(pairs):
        if min(len(present(ours)), len(present(theirs))) >= 2:
            raw[i] = permutation_p(present(ours), present(theirs))
    corrected = [min(1.0, p * (ALPHA / level)) for p in holm(list(raw.values()))]
    p_values = dict(zip(raw, corrected, strict=True))
    return [Significance(p_values.get(i), max(map(len, pair))) for i, pair in enumerate(pairs)]


def decide_in_batches(first_seeds: Callable[[int], Sequence[Pair]]) -> list[Significance]:
    """Test after each batch of seeds. `first_seeds(n)` gives the pairs, cut to n seeds.

    Looking until p falls below 0.05 would find a difference between any two variants, so each look
    must reach Pocock's stricter level. A pair that is decided takes no further part.

    This is not a guarantee. Pocock's level is derived for one comparison of normal scores, and
    here it is joined with a permutation test and Holm's correction. In the simulations of
    benchmarks/studies.py, false wins are near 5% or below.
    """
    results = [Significance(None, 0, wants_more=True)] * len(first_seeds(BATCH))
    for seeds in range(BATCH, BATCH * LOOKS + 1, BATCH):
        pairs = first_seeds(seeds)
        undecided = [i for i, result in enumerate(results) if result.wants_more]
        if any(len(side) < seeds for i in undecided for side in pairs[i]):
            break  # this batch has not been run yet
        looks = decide_once([pairs[i] for i in undecided], POCOCK_LEVEL)
        for i, look in zip(undecided, looks, strict=True):
            still_open = look.p is not None and look.p > ALPHA
            results[i] = Significance(look.p, seeds, still_open and seeds < BATCH * LOOKS)
    return results


def groups_differ(groups: Sequence[Sequence[float]]) -> bool:
    """Whether the groups' means differ by more than the spread within them explains (an F test)."""
    from scipy.special import fdtrc  # SciPy is slow to import

    scores = np.concatenate(groups)
    within = sum(np.var(group) * len(group) for group in groups)
    between = np.var(scores) * len(scores) - within
    freedom_between = len(groups) - 1
    freedom_within = len(scores) - len(groups)
    if not freedom_between or not freedom_within or between <= 0:
        return False
    ratio = (between / freedom_between) / (within / freedom_within + 1e-100)
    return bool(fdtrc(freedom_between, freedom_within, ratio) <= ALPHA)


# Curves


class Band(NamedTuple):
    """The mean of several seeds' curves, with its 95% interval at each point."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    extremes: tuple[float, float]
    """The lowest and the highest value of any seed."""


def band_of(curves: Sequence[Curve]) -> Band | None:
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
    table = np.array([np.interp(grid, x, y) for x, y in curves])
    mean, low, high = np.array([mean_estimate(column.tolist()) for column in table.T], float).T
    return Band(grid, mean, low, high, (table.min(), table.max()))


def smoothed(x: np.ndarray, y: np.ndarray) -> Curve:
    """A curve without its empty cells, averaged down to at most CURVE_POINTS points."""
    known = np.flatnonzero(np.isfinite(y))
    bins = np.array_split(known, min(len(known), CURVE_POINTS))
    return np.array([x[b].mean() for b in bins]), np.array([y[b].mean() for b in bins])
