import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from benchmarks.studies import (
    DESIGNS,
    LOPSIDED,
    ONE_PEAK,
    SHARP_PEAKS,
    TWO_PEAKS,
    coverage_of_iqm,
    coverage_of_mean,
    false_provisional_verdicts,
    false_verdicts,
)
from pong_pg.maths.intervals import mean_estimate
from pong_pg.studies.statistics import (
    Standard,
    difference,
    iqm_interval,
    mean_interval,
    probability_of_improvement,
)

A, B = np.array([18.0, 21, 3, 19, 20]), np.array([1.0, 2, 4, 9, 3])


EVEN = np.array([12.0, 16, 18, 20, 24]), np.array([1.0, 2, 3, 4, 5])  # neither is skewed


def widened(scores):
    n = len(scores)
    return scores.mean() + (scores - scores.mean()) * math.sqrt(n / (n - 1))


def test_a_mean_has_students_interval():
    assert mean_estimate(A)[1:] == pytest.approx(stats.ttest_1samp(A, 0).confidence_interval())
    expected = stats.ttest_1samp(widened(EVEN[0]), 0).confidence_interval()
    assert mean_interval([EVEN[0]]).ends == pytest.approx(expected)


def test_a_difference_has_welchs_interval_and_p():
    a, b = EVEN[0] - 8, EVEN[1]
    interval, p = difference([a], [b], Standard())
    expected = stats.ttest_ind(widened(a), widened(b), equal_var=False)
    assert interval.ends == pytest.approx(expected.confidence_interval())
    assert p == pytest.approx(expected.pvalue)
    assert probability_of_improvement([A], [B]) == 22.5 / 25


def test_an_interval_is_longer_on_the_side_of_a_collapse():
    t = stats.t.isf(0.025, 4)
    more = stats.skew(A, bias=False) * math.sqrt(5 / 4) / (6 * math.sqrt(5)) * (2 * t**2 + 1)
    ends = A.mean() + stats.sem(widened(A)) * np.array([more - t, t])
    assert mean_interval([A]).ends == pytest.approx(ends)
    assert mean_interval([-A]).ends == pytest.approx(-ends[::-1])


def test_too_few_or_equal_scores_give_no_interval():
    assert mean_interval([A[:4]]).text(1) == "15.2"
    assert mean_interval([np.full(7, 0.1)]).text(1) == "0.1"
    assert math.isnan(difference([A[:4] + 99], [np.tile(B, 3)], Standard())[1])
    assert iqm_interval([A]).text(1) == ""


def test_scores_that_never_vary_have_the_p_of_a_permutation_test():
    low, high = [np.zeros(5)], [np.ones(5)]
    assert difference(low, high, Standard())[1] == pytest.approx(2 / 252)
    assert difference(low, low, Standard())[1] == 1


def test_the_iqm_is_the_mean_of_the_middle_half():
    scores = np.array([-99.0, -99, -99, 1, 2, 3, 4, 5, 6, 99, 99, 99])
    assert iqm_interval([scores]).centre == 3.5


@pytest.mark.parametrize(
    ("standard", "tasks", "seeds"),
    [
        (Standard(), 1, 5),
        (Standard(2), 1, 7),  # 2 / 64 is below 0.05, and 2 / 32 is not
        (Standard(6), 1, 8),
        (Standard(7), 1, 9),
        (Standard(2), 2, 7),
        (Standard(), 3, 4),
        (Standard(12), 4, 3),
        (Standard(in_batches=True), 1, 10),
    ],
)
def test_the_fewest_seeds_for_a_verdict(standard, tasks, seeds):
    assert standard.fewest_seeds(tasks) == seeds
    far_apart = ([np.arange(seeds) / 100 + shift] * tasks for shift in (0, 50))
    assert difference(*far_apart, standard)[1] < 0.05


SCORE = st.integers(-2100, 2100).map(lambda hundredths: hundredths / 100)


@given(st.data(), st.integers(1, 4), st.integers(1, 20), st.booleans(), SCORE)
def test_a_verdict_never_contradicts_its_interval(data, tasks, comparisons, in_batches, shift):
    task = st.lists(SCORE, min_size=3, max_size=14).map(np.array)
    ours = [data.draw(task) + 3 * shift for _ in range(tasks)]
    theirs = [data.draw(task) for _ in range(tasks)]
    interval, p = difference(ours, theirs, Standard(comparisons, in_batches))
    if interval.ends:
        assert interval.low <= interval.centre + 1e-9 and interval.centre <= interval.high + 1e-9
        assert (p < 0.05) == (interval.low > 0 or interval.high < 0)


@given(st.lists(st.floats(0.01, 1000), min_size=24, max_size=24))
def test_three_seeds_on_four_tasks_decide_if_every_run_is_worse(distances):
    below, above = np.reshape(distances, (2, 4, 3))
    interval, p = difference(list(-below), list(above), Standard(comparisons=3))
    assert p < 0.05 and not interval.high >= 0


@pytest.mark.parametrize("shape", [ONE_PEAK, TWO_PEAKS], ids=["one peak", "two peaks"])
@pytest.mark.parametrize("design", ["5 against 5", "5 against 20", "auto", "3 seeds on 4 tasks"])
def test_an_unstable_variant_is_seldom_called_different(shape, design):
    assert 0.003 < false_verdicts(shape, 8, DESIGNS[design]) <= 0.06


@pytest.mark.parametrize("design", ["10 against 10", "auto"])
def test_a_firm_verdict_allows_for_runs_that_collapse(design):
    assert 0.02 < false_verdicts(LOPSIDED, 2, DESIGNS[design]) <= 0.06


def test_a_provisional_verdict_is_true_of_the_mean_or_of_most_runs():
    assert 0.003 < false_provisional_verdicts(8, DESIGNS["5 against 20"]) <= 0.06


def test_the_side_with_fewer_seeds_is_not_taken_to_be_steadier():
    assert false_verdicts(LOPSIDED, 1, DESIGNS["5 against 20"]) <= 0.06


@pytest.mark.parametrize("design", ["5 against 5", "7 against 7", "5 seeds on 2 tasks"])
def test_several_unstable_variants_do_not_add_up_their_luck(design):
    assert false_verdicts(SHARP_PEAKS, 8, DESIGNS[design], variants=4) <= 0.06


def test_a_true_difference_is_called():
    assert false_verdicts(ONE_PEAK, 1, DESIGNS["5 against 5"], gap=3) > 0.9


@pytest.mark.parametrize("shape", [ONE_PEAK, TWO_PEAKS], ids=["one peak", "two peaks"])
def test_intervals_hold_the_truth(shape):
    assert 0.93 < coverage_of_mean(shape, 5, 1) < 0.99
    assert coverage_of_iqm(shape, 3, 4, studies=300) > 0.93
