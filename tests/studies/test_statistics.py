from functools import cache, partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.studies import (
    false_wins,
    false_wins_over_tasks,
    pairs_on_one_task,
    skewed,
    two_peaked,
)
from pong_pg.maths.intervals import mean_estimate
from pong_pg.studies import statistics
from pong_pg.studies.statistics import (
    decide_in_batches,
    difference_estimate,
    groups_differ,
    holm,
    iqm_estimate,
    permutation_p,
    probability_of_improvement,
)


def test_the_interval_is_students():
    scores = [18.0, 21, 3, 19, 20]
    assert mean_estimate(scores)[1:] == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert (mean_estimate([4.0]), mean_estimate([-21.0] * 3)) == ((4, None, None), (-21, -21, -21))
    assert iqm_estimate([scores]) is None
    assert iqm_estimate([[-99, -99, -99, 1, 2, 3, 4, 5, 6, 99, 99, 99]]).centre == 3.5


@pytest.mark.parametrize("seeds", [10, 11, 12, 13])
def test_the_iqm_is_scipys_trimmed_mean(seeds):
    scores = np.random.default_rng(seeds).normal(size=seeds).tolist()
    centre, low, high = iqm_estimate([scores])
    assert centre == pytest.approx(stats.trim_mean(scores, 0.25))
    assert min(scores) < low < centre < high < max(scores)


def test_the_smallest_p_values_are_the_known_ones():
    assert permutation_p([1, 2, 3], [4, 5, 6]) == pytest.approx(0.1)
    assert permutation_p(range(5), range(9, 14)) == pytest.approx(2 / 252)
    assert permutation_p([-21] * 5, [-21] * 5) == permutation_p([1], [2]) == 1
    assert permutation_p(range(12), range(20, 32)) < 0.001
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_a_difference_has_welchs_interval():
    a, b = [18.0, 21, 3, 19, 20], [1.0, 2, 4]
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference_estimate(a, b, 0.05)[1:] == pytest.approx(expected)
    assert probability_of_improvement(a, b) == stats.mannwhitneyu(a, b).statistic / 15


def test_the_iqms_interval_draws_seeds_within_each_task():
    assert iqm_estimate([[0.0] * 6, [1.0] * 6]) == (0.5, 0.5, 0.5)


def test_groups_differ_when_scipys_f_test_says_so():
    tables = np.random.default_rng(0).normal(size=(30, 4, 2)) + np.arange(4)[:, None] * 1.5
    expected = [stats.f_oneway(*table).pvalue <= 0.05 for table in tables]
    assert [groups_differ(table.tolist()) for table in tables] == expected
    assert 5 < sum(expected) < 25


STUDIES = 600
HIGHEST_SHARE = 0.05 + 2 * (0.05 * 0.95 / STUDIES) ** 0.5  # 5%, and two standard errors


@pytest.fixture
def fewer_splits(monkeypatch):
    """Fewer sampled splits are quicker, and the test that they make is as valid."""
    all_splits = statistics._splits
    monkeypatch.setattr(statistics, "_splits", cache(lambda a, b: all_splits(a, b)[:1000]))


@pytest.mark.usefixtures("fewer_splits")
@pytest.mark.parametrize(
    ("scores", "variants", "seeds"),
    [(two_peaked, 4, 5), (two_peaked, 2, "auto"), (skewed, 4, "auto")],
)
def test_equal_variants_are_rarely_called_a_win(scores, variants, seeds):
    assert 0.01 < false_wins(scores, variants, seeds, STUDIES) <= HIGHEST_SHARE


@pytest.mark.usefixtures("fewer_splits")
@pytest.mark.parametrize("seeds", [5, "auto"])
def test_equal_variants_are_rarely_called_a_win_over_four_unequal_tasks(seeds):
    assert 0.01 < false_wins_over_tasks(2, seeds, STUDIES) <= HIGHEST_SHARE


def test_only_undecided_variants_get_more_seeds_and_never_past_the_limit():
    base = np.random.default_rng(0).normal(size=25).tolist()
    far = [score + 9 for score in base]
    early = decide_in_batches(partial(pairs_on_one_task, [base[:10], far[:10], base[:10]]))
    assert [(test.p <= 0.05, test.wants_more) for test in early] == [(True, False), (False, True)]
    last = decide_in_batches(partial(pairs_on_one_task, [base, far[: early[0].seeds], base]))
    assert last == [early[0], (1.0, 25, False)]
