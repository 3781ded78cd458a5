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

# Scores often have two peaks, and no method can know of one on which no run has landed. If the
# peaks are even, five runs all land on the same one once in 16 times, and four once in 8.
EVEN_PEAK, LARGER_PEAK = 1 / 2, 5 / 7  # the shares of the runs on a peak that are allowed for
FEWEST_SEEDS = 5
MANY_RUNS = 10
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

    def is_firm(self, seeds: Sequence[int]) -> bool:
        """Whether the smaller of two uneven peaks would have shown in every variant's runs."""
        return chance_of_one_peak(seeds, LARGER_PEAK) < ALPHA / self.comparisons

    def can_be_met(self, seeds: Sequence[int]) -> bool:
        """Whether a variant with this many seeds on each task can have a verdict."""
        if not is_enough(seeds):
            return False
        if self.in_batches:  # A verdict ends the study, so it must be one that can stand.
            return self.is_firm(seeds)
        # Five seeds miss one of two even peaks a little more often than ALPHA. That is accepted
        # for a single comparison, but in a larger study these chances would add up.
        return self.comparisons == 1 or chance_of_one_peak(seeds, EVEN_PEAK) < self.level

    def fewest_seeds(self, tasks: int = 1) -> int:
        return next(n for n in count(1) if self.can_be_met([n] * tasks))

    def seeds_to_be_firm(self, tasks: int = 1) -> int:
        return next(n for n in count(self.fewest_seeds(tasks)) if self.is_firm([n] * tasks))


def seeds_in(sample: Sample) -> list[int]:
    return [scores.shape[-1] for scores in sample]


def is_enough(seeds: Sequence[int]) -> bool:
    """Whether this many seeds on each task can give an interval."""
    return min(seeds) >= (FEWEST_ON_A_TASK if sum(seeds) >= MANY_RUNS else FEWEST_SEEDS)


def telling_runs(seeds: Sequence[int]) -> int:
    """Of several tasks, one is not counted, since a steady task hides an unsteady one's luck."""
    return max(min(seeds), sum(seeds) - max(seeds))


def chance_of_one_peak(seeds: Sequence[int], share: float) -> float:
    """The chance that every run after the first lands on a peak that has this share of runs."""
    return share ** (telling_runs(seeds) - 1)


def smallest_p(ours: Sequence[int], theirs: Sequence[int]) -> float:
    """The chance that shuffling each task's runs would put all of one side's above the other's."""
    return 2 / math.prod(math.comb(n + m, n) for n, m in zip(ours, theirs, strict=True))


def mean(sample: Sample) -> Numbers:
    """Every task weighs the same, however many runs it has."""
    return sum(scores.mean(-1) for scores in sample) / len(sample)


class Spread(NamedTuple):
    """How a sum of means would vary if the study were run again."""

    error: Numbers
    freedom: Numbers
    """Satterthwaite's degrees of freedom. It is NaN if no score varies."""
    lean: Numbers
    """A sixth of the skewness. It is negative if a few runs lie far below the others."""

    def interval(self, centre: Numbers, level: float) -> Interval:
        """Student's interval, with a longer arm on the side that the scores lean to.

        A sample that has too few of a variant's bad runs looks both better and steadier than the
        variant is. The first term of the Cornish-Fisher expansion of t allows for that.
        """
        t = scipy.stats.t.isf(level / 2, self.freedom)
        more = self.lean * (2 * t**2 + 1)
        low, high = np.minimum(more, 0) - t, np.maximum(more, 0) + t
        return Interval(centre, centre + low * self.error, centre + high * self.error)

    def p(self, centre: Numbers) -> Numbers:
        """The level at which `interval` just reaches 0."""
        lean = np.maximum(-np.sign(centre) * self.lean, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = np.maximum(abs(centre) / self.error - lean, 0)
            t = 2 * reach / (1 + np.sqrt(1 + 8 * lean * reach))  # solves t + 2 lean t^2 = reach
        return np.where(
            self.error == 0, np.isclose(centre, 0), 2 * scipy.stats.t.sf(t, self.freedom)
        )


def spread_of(parts: Sample, tasks: int) -> Spread:
    """The spread of the sum of the parts' means, divided by the number of tasks.

    It comes from how far that sum moves when one run is left out. With n runs in a part, the
    variance is n / (n - 1) times the usual estimate (it is the one known as HC3).
    """
    variance = third_moment = unevenness = 0.0
    for scores in parts:
        n = scores.shape[-1]
        scores = scores - scores[..., :1]  # so that equal scores give exactly 0, without rounding
        moves = (scores - scores.mean(-1, keepdims=True)) / (n - 1) / tasks
        squares = moves**2
        variance += squares.sum(-1)
        third_moment += (squares * moves).sum(-1) * n / (n - 2)  # few runs understate it
        unevenness += squares.sum(-1) ** 2 / (n - 1)
    with np.errstate(invalid="ignore"):
        return Spread(variance**0.5, variance**2 / unevenness, third_moment / variance**1.5 / 6)


def mean_interval(sample: Sample) -> Interval:
    """The mean, with its 95% interval."""
    if not is_enough(seeds_in(sample)):
        return Interval(mean(sample))
    return spread_of(sample, len(sample)).interval(mean(sample), ALPHA)


def difference(ours: Sample, theirs: Sample, standard: Standard) -> tuple[Interval, Numbers]:
    """The difference of the means with its interval, and p.

    This is Welch's method, with the tasks as strata. p is scaled to the standard, so that it is
    below ALPHA exactly when the interval leaves out 0. If no score varies, there is no interval.
    """
    gap = mean(ours) - mean(theirs)
    seeds = seeds_in(ours), seeds_in(theirs)
    if not all(map(standard.can_be_met, seeds)):
        return Interval(gap), math.nan
    pairs = list(zip(ours, theirs, strict=True))
    spread = spread_of([*ours, *(-scores for scores in theirs)], len(pairs))
    # The side with fewer seeds may look steadier than the other by luck, so the error is never
    # taken to be less than it would be if both varied alike.
    if seeds[0] != seeds[1]:
        pooled = np.sqrt(sum(_pooled_variance(a, b) for a, b in pairs)) / len(pairs)
        spread = spread._replace(error=np.maximum(spread.error, pooled))
    _, low, high = spread.interval(gap, standard.level)
    p = spread.p(gap)

    # One collapsed run widens Welch's interval on both sides, even if all the others lose too. But
    # by the sign test, the difference seldom lies beyond every gap between two runs on one task.
    p_of_a_sweep = max(chance_of_one_peak(side, EVEN_PEAK) for side in seeds)
    if p_of_a_sweep < standard.level:
        lowest = np.min([a.min(-1) - b.max(-1) for a, b in pairs], axis=0)
        highest = np.max([a.max(-1) - b.min(-1) for a, b in pairs], axis=0)
        low, high = np.maximum(low, lowest), np.minimum(high, highest)
        p = np.where((lowest > 0) | (highest < 0), np.minimum(p, p_of_a_sweep), p)

    p = np.maximum(p, smallest_p(*seeds))  # less would rest on the scores being exactly normal
    return Interval(gap, low, high), np.minimum(p * ALPHA / standard.level, 1)


def _pooled_variance(a: np.ndarray, b: np.ndarray) -> Numbers:
    """Student's estimate of the variance of the difference of two means."""
    n, m = a.shape[-1], b.shape[-1]
    squares = n * (a - a[..., :1]).var(-1) + m * (b - b[..., :1]).var(-1)
    return squares / (n + m - 2) * (1 / n + 1 / m)


def iqm(*sample: np.ndarray, axis: int = -1) -> Numbers:
    """The interquartile mean, which is the mean of the middle half of all runs on all tasks."""
    return scipy.stats.trim_mean(np.concatenate(sample, axis), 0.25, axis)


def iqm_interval(sample: Sample) -> Interval:
    """The IQM, with a bootstrap that draws the seeds again within each task (arXiv 2108.13264).

    With few seeds the bootstrap's own interval is much too narrow, so each arm of it is stretched
    to Student's width, and then by n / (n - 1), which the simulations of two peaks call for.
    """
    seeds = seeds_in(sample)
    if sum(seeds) < MANY_RUNS or not is_enough(seeds):
        return Interval()
    centre = iqm(*sample)
    if telling_runs(seeds) < MANY_RUNS - 1:
        return Interval(centre)
    drawn = scipy.stats.bootstrap(
        sample, iqm, n_resamples=RESAMPLES, axis=-1, method="percentile", random_state=0
    )
    low, high = drawn.confidence_interval
    freedom = spread_of(sample, len(sample)).freedom
    t_over_z = scipy.stats.t.isf(ALPHA / 2, freedom) / scipy.stats.norm.isf(ALPHA / 2)
    stretch = t_over_z * (min(seeds) / (min(seeds) - 1)) ** 1.5
    return Interval(centre, centre + stretch * (low - centre), centre + stretch * (high - centre))


def ranked(ours: Sample, theirs: Sample) -> tuple[Sample, Sample]:
    """Both samples with each score replaced by its rank among the runs on its task."""
    ranks = [scipy.stats.rankdata([*a, *b]) for a, b in zip(ours, theirs, strict=True)]
    parts = [np.split(both / len(both), [len(a)]) for both, a in zip(ranks, ours, strict=True)]
    return [a for a, _ in parts], [b for _, b in parts]


def probability_of_improvement(ours: Sample, theirs: Sample) -> float:
    """The chance that a run of ours beats a run of theirs on its task. A tie counts as half."""
    pairs = [(a[:, None], b) for a, b in zip(ours, theirs, strict=True)]
    return float(np.mean([np.mean((a > b) + (a == b) / 2) for a, b in pairs]))
