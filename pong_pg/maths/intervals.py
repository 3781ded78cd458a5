"""The confidence interval of the mean score of some games."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALPHA = 0.05  # an interval misses this often, and a difference is called when p is below this


class Estimate(NamedTuple):
    """A value and its confidence interval. A single score gives no interval."""

    centre: float
    low: float | None = None
    high: float | None = None


def mean_estimate(scores: Sequence[float]) -> Estimate:
    """The mean, with Student's 95% interval."""
    from scipy.special import stdtrit  # SciPy is slow to import, and scipy.stats is slower still

    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean)
    standard_error = np.std(scores, ddof=1) / math.sqrt(len(scores))
    margin = float(stdtrit(len(scores) - 1, 1 - ALPHA / 2) * standard_error)
    return Estimate(mean, mean - margin, mean + margin)
