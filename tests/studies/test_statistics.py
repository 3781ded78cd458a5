import numpy as np
import pytest
from scipy import stats

from pong_pg.studies.statistics import holm, iqm_estimate, mean_estimate, permutation_p


def test_the_interval_is_students():
    scores = [18.0, 21, 3, 19, 20]
    assert mean_estimate(scores)[1:] == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert (mean_estimate([4.0]), mean_estimate([-21.0] * 3)) == ((4, None, None), (-21, -21, -21))
    assert iqm_estimate(scores) is None
    assert iqm_estimate([-99, -99, -99, 1, 2, 3, 4, 5, 6, 99, 99, 99]).centre == 3.5


@pytest.mark.parametrize("seeds", [10, 11, 12, 13])
def test_the_iqm_is_scipys_trimmed_mean(seeds):
    scores = np.random.default_rng(seeds).normal(size=seeds).tolist()
    centre, low, high = iqm_estimate(scores)
    assert centre == pytest.approx(stats.trim_mean(scores, 0.25))
    assert min(scores) < low < centre < high < max(scores)


def test_the_smallest_p_values_are_the_known_ones():
    assert permutation_p([1, 2, 3], [4, 5, 6]) == pytest.approx(0.1)
    assert permutation_p(range(5), range(9, 14)) == pytest.approx(2 / 252)
    assert permutation_p([-21] * 5, [-21] * 5) == permutation_p([1], [2]) == 1
    assert permutation_p(range(12), range(20, 32)) < 0.001
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("variants", [2, 4])
def test_equal_variants_are_rarely_called_a_win(variants):
    """Seeds as on Pong: most solve it, and some stay on the plateau."""
    rng, wins, trials = np.random.default_rng(0), 0, 2000
    for _ in range(trials):
        stuck = rng.random((variants, 5)) < 0.3
        base, *others = np.where(
            stuck, rng.normal(0, 6, stuck.shape), rng.normal(19, 1, stuck.shape)
        ).round()
        wins += min(holm([permutation_p(other, base) for other in others])) <= 0.05
    assert 0.005 < wins / trials <= 0.05
