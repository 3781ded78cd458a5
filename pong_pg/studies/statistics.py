"""Intervals and tests that can be trusted with a few seeds, even if a variant is unstable.

Everything here is plain arithmetic on scores. The last axis of an array is the seeds, and any axes
before it are separate studies, so benchmarks/studies.py can simulate many thousands at once. What
cannot be known is NaN.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import scipy  # it loads scipy.stats, which is slow to import, only when that is first used

from pong_pg.maths.intervals import ALPHA

# If half of a variant's runs go well and half go badly, then five runs all go the same way once in
# 16 times, and four once in 8. No method can tell that from a steady variant.
FEWEST_SEEDS = 5
MANY_RUNS = 10  # The same happens to this many only once in 512 times.
FEWEST_ON_A_TASK = 3  # With MANY_RUNS in all, each task can do with this many.
# With --seeds auto, a study looks at its scores after each batch of seeds.
BATCH, LOOKS = 5, 5
POCOCK_LEVEL = 0.0158  # the p that each of five looks must reach, for 0.05 over all of them
RESAMPLES = 1000

Sample = Sequence[np.ndarray]
"""A variant's scores on each task. No two of them may come from the same seed."""
Numbers = Any
"""A number, or an array with one for each of many studies."""


class Interval(NamedTuple):
    centre: Numbers = math.nan
    low: Numbers = math.nan
    high: Numbers = math.nan

    def within(self, limits: tuple[float, float] | None) -> "Interval":
        """The same without the values that are impossible, which cannot make it miss the truth."""
        return Interval(*(np.clip(value, *limits) for value in self)) if limits else self

    @property
    def ends(self) -> tuple[float, float] | None:
        return (float(self.low), float(self.high)) if math.isfinite(self.low) else None

    def text(self, decimals: int) -> str:
        centre, low, high = (f"{value:z.{decimals}f}" for value in self)
        if self.ends:
            return f"{centre} [{low}, {high}]"
        return centre if math.isfinite(self.centre) else ""


class Standard(NamedTuple):
    """How much evidence a verdict needs. Every comparison and every look gives luck a chance."""

    comparisons: int = 1
    in_batches: bool = False

    @property
    def level(self) -> float:
        """How often one interval may miss, so that any of them misses only ALPHA of the time."""
        return (POCOCK_LEVEL if self.in_batches else ALPHA) / self.comparisons

    def can_be_met(self, ours: Sequence[int], theirs: Sequence[int]) -> bool:
        """Whether a verdict is possible, if the two sides have this many seeds on each task."""
        if self.in_batches and min(sum(ours), sum(theirs)) < MANY_RUNS:
            return False  # a look at five runs would use up all the error that a study may have
        return is_enough(ours) and is_enough(theirs) and smallest_p(ours, theirs) < self.level

    def fewest_seeds(self, tasks: int = 1) -> int:
        return next(n for n in count(1) if self.can_be_met([n] * tasks, [n] * tasks))


def seeds_in(sample: Sample) -> list[int]:
    return [scores.shape[-1] for scores in sample]


def is_enough(seeds: Sequence[int]) -> bool:
    """Whether this many seeds on each task can give an interval."""
    return min(seeds) >= (FEWEST_ON_A_TASK if sum(seeds) >= MANY_RUNS else FEWEST_SEEDS)


def smallest_p(ours: Sequence[int], theirs: Sequence[int]) -> float:
    """The chance that shuffling each task's runs would put all of one side's above the other's."""
    return 2 / math.prod(math.comb(n + m, n) for n, m in zip(ours, theirs, strict=True))


def mean(sample: Sample) -> Numbers:
    """Every task weighs the same, however many runs it has."""
    return sum(scores.mean(-1) for scores in sample) / len(sample)


def mean_interval(sample: Sample) -> Interval:
    """The mean, with Student's 95% interval from widened spreads."""
    centre = mean(sample)
    if not is_enough(seeds_in(sample)):
        return Interval(centre)
    error = np.sqrt(sum(map(_variance_of_mean, sample))) / len(sample)
    margin = scipy.stats.t.isf(ALPHA / 2, _freedom(sample)) * error
    return Interval(centre, centre - margin, centre + margin)


def difference(ours: Sample, theirs: Sample, standard: Standard) -> tuple[Interval, Numbers]:
    """The difference of the means with its interval, and p.

    This is Welch's method from widened spreads, with the tasks as strata. p is scaled to the
    standard, so that it is below ALPHA exactly when the interval leaves out 0. If no score varies,
    there is no interval.
    """
    gap = mean(ours) - mean(theirs)
    seeds = seeds_in(ours), seeds_in(theirs)
    if not standard.can_be_met(*seeds):
        return Interval(gap), math.nan
    pairs = list(zip(ours, theirs, strict=True))
    error = np.sqrt(sum(_variance_of_gap(a, b) for a, b in pairs)) / len(pairs)
    freedom = _freedom([*ours, *theirs])
    margin = scipy.stats.t.isf(standard.level / 2, freedom) * error
    low, high = gap - margin, gap + margin
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * scipy.stats.t.sf(abs(gap) / error, freedom)
    p = np.where(error == 0, np.isclose(gap, 0), p)

    # One collapsed run widens Welch's interval on both sides, even if all the others lose too. But
    # by the sign test, the difference seldom lies beyond every gap between two runs on one task.
    runs = min(map(sum, seeds))
    p_of_a_sweep = 0.5 ** (runs - 1)
    if runs >= MANY_RUNS and p_of_a_sweep < standard.level:
        lowest = np.min([a.min(-1) - b.max(-1) for a, b in pairs], axis=0)
        highest = np.max([a.max(-1) - b.min(-1) for a, b in pairs], axis=0)
        low, high = np.maximum(low, lowest), np.minimum(high, highest)
        p = np.where((lowest > 0) | (highest < 0), np.minimum(p, p_of_a_sweep), p)

    p = np.maximum(p, smallest_p(*seeds))  # less would rest on the scores being exactly normal
    return Interval(gap, low, high), np.minimum(p * ALPHA / standard.level, 1)


def _widened_variance(scores: np.ndarray) -> Numbers:
    """A few runs often miss a second peak of the scores, and then look steadier than they are.

    So their standard deviation is multiplied by n / (n - 1). That factor is not derived. It is
    what brings scores with two peaks to the stated level in the simulations.
    """
    n = scores.shape[-1]
    from_first = scores - scores[..., :1]  # so that equal scores give exactly 0, without rounding
    return from_first.var(-1, ddof=1) * (n / (n - 1)) ** 2


def _variance_of_mean(scores: np.ndarray) -> Numbers:
    return _widened_variance(scores) / scores.shape[-1]


def _variance_of_gap(a: np.ndarray, b: np.ndarray) -> Numbers:
    """The larger of Welch's and Student's estimates, which agree if the sides have equal seeds.

    Student's keeps the side with fewer seeds from looking steadier than the other by luck.
    """
    n, m = a.shape[-1], b.shape[-1]
    pooled = ((n - 1) * _widened_variance(a) + (m - 1) * _widened_variance(b)) / (n + m - 2)
    return np.maximum(_variance_of_mean(a) + _variance_of_mean(b), pooled / n + pooled / m)


def _freedom(sample: Sample) -> Numbers:
    """Satterthwaite's degrees of freedom for a sum of means. It is NaN if no score varies."""
    parts = [(_variance_of_mean(scores), scores.shape[-1]) for scores in sample]
    with np.errstate(invalid="ignore"):
        return sum(v for v, _ in parts) ** 2 / sum(v**2 / (n - 1) for v, n in parts)


def iqm(*sample: np.ndarray, axis: int = -1) -> Numbers:
    """The interquartile mean, which is the mean of the middle half of all runs on all tasks."""
    return scipy.stats.trim_mean(np.concatenate(sample, axis), 0.25, axis)


def iqm_interval(sample: Sample) -> Interval:
    """The IQM, with a bootstrap that draws the seeds again within each task (arXiv 2108.13264).

    With few seeds the bootstrap's own interval is much too narrow, so each arm of it is stretched
    by the factor that takes the bootstrap of a mean to `mean_interval`.
    """
    seeds = seeds_in(sample)
    if sum(seeds) < MANY_RUNS or not is_enough(seeds):
        return Interval()
    centre = iqm(*sample)
    drawn = scipy.stats.bootstrap(
        sample, iqm, n_resamples=RESAMPLES, axis=-1, method="percentile", random_state=0
    )
    low, high = drawn.confidence_interval
    t_over_z = scipy.stats.t.isf(ALPHA / 2, _freedom(sample)) / scipy.stats.norm.isf(ALPHA / 2)
    stretch = t_over_z * (min(seeds) / (min(seeds) - 1)) ** 1.5
    return Interval(centre, centre + stretch * (low - centre), centre + stretch * (high - centre))


def ranked(ours: Sample, theirs: Sample) -> tuple[Sample, Sample]:
    """Both samples with each score replaced by its rank among the runs on its task."""
    ranks = [scipy.stats.rankdata([*a, *b]) for a, b in zip(ours, theirs, strict=True)]
    parts = [np.split(both / len(both), [len(a)]) for both, a in zip(ranks, ours, strict=True)]
    return [a for a, _ in parts], [b for _, b in parts]


def probability_of_improvement(ours: Sample, theirs: Sample) -> float:
    """The chance that a run of ours beats a run of theirs on its task. A tie counts as half."""
    pairs = zip(*ranked(ours, theirs), strict=True)
    wins = [scipy.stats.mannwhitneyu(a, b).statistic / (len(a) * len(b)) for a, b in pairs]
    return float(np.mean(wins))
