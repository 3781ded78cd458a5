"""The confidence interval of a mean, whether of a run's games or of a study's seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALPHA = 0.05  # an interval misses this often, and a difference is called when p is this or less


class Estimate(NamedTuple):
    """A value and its confidence interval. A single score gives no interval."""

    centre: float
    low: float | None = None
    high: float | None = None

    def text(self, decimals: int) -> str:
        centre = f"{self.centre:.{decimals}f}"
        if self.low is None:
            return centre
        return f"{centre} [{self.low:.{decimals}f}, {self.high:.{decimals}f}]"


def mean_estimate(scores: Sequence[float]) -> Estimate:
    """The mean, with Student's 95% interval. A bootstrap's is too narrow with 3 or 5 seeds."""
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean)
    standard_error = np.std(scores, ddof=1) / math.sqrt(len(scores))
    margin = float(t_quantile(len(scores) - 1, 1 - ALPHA / 2) * standard_error)
    return Estimate(mean, mean - margin, mean + margin)


def t_quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit  # SciPy is slow to import

    return stdtrit(freedom, share)
