"""Verdicts and columns, from run folders whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest

from pong_pg import Config
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.plots import paper_figures, report_figures
from pong_pg.studies.report import write_tables
from pong_pg.studies.results import read_run
from pong_pg.studies.statistics import band_of
from pong_pg.studies.study import PlannedRun
from pong_pg.training.folder import RunFolder

LOW, HIGH = [1, 2, 3, 4, 5], [11, 12, 13, 14, 15]


def variant(name, scores, sticky_scores, sticky=0.0, won=None, **settings):
    won = won or [(0.0,)] * len(scores)
    for seed, (score, sticky_score, shares) in enumerate(
        zip(scores, sticky_scores, won, strict=True)
    ):
        folder = RunFolder(Path(name, str(seed)))
        folder.path.mkdir(parents=True)
        summary = dict(format_version=1, steps=1, frames=4, train_seconds=1.0)
        summary |= dict(score=score, score_sticky=sticky_score)
        (folder / "summary.json").write_text(json.dumps(summary))
        rows = (f"{10_000 * n},{40_000 * n},{share}\n" for n, share in enumerate(shares, 1))
        (folder / "metrics.csv").write_text("steps,frames,points_won\n" + "".join(rows))
        yield read_run(
            PlannedRun(name, Config(seed=seed, sticky=sticky, **settings).as_dict(), folder)
        )


@pytest.mark.parametrize(
    ("sticky", "verdict"),
    [
        (0.0, "b is better than a: 13.0 against 3.0, a difference of 10.0 [7.7, 12.3] (p = 0.008"),
        (0.25, "b is worse than a: 3.0 against 13.0 with sticky actions, a difference of -10.0"),
    ],
)
def test_the_verdict_is_on_the_score_that_training_aimed_at(sticky, verdict):
    runs = [*variant("a", LOW, HIGH, sticky), *variant("b", HIGH, LOW, sticky)]
    assert Analysis(runs).verdicts()[0].startswith(verdict)


def test_an_undecided_comparison_says_how_large_a_difference_is_ruled_out():
    shifted = [score + 1 for score in LOW]
    (one,) = Analysis([*variant("a", LOW, LOW), *variant("b", shifted, LOW)]).comparisons
    assert one.verdict == "undecided"
    assert one.probability_of_improvement == pytest.approx((15 + 4 / 2) / 25)
    assert "more than 3.4 is ruled out." in one.sentence  # 1 + t(8) * 1, rounded up


def test_a_tight_interval_is_put_into_words():
    close = [10 + score / 2 for score in LOW]
    (verdict,) = Analysis([*variant("a", close, LOW), *variant("b", close, LOW)]).verdicts()
    assert verdict.startswith("b is within 1.2 points of a")  # t(8) / 2 is 1.153


def test_a_single_seed_gives_no_p():
    (one,) = Analysis([*variant("a", LOW, LOW), *variant("b", [20], [20])]).comparisons
    assert (one.p, one.verdict, one.difference) == (None, "undecided", 17)
    assert "p =" not in one.sentence


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"env": "CartPole-v1"}, "undecided"),
        ({"env": "ALE/Breakout-v5"}, "undecided"),
        ({"difficulty": 1}, "undecided"),
        ({"env": "PongNoFrameskip-v4"}, "better"),
    ],
)
def test_only_scores_on_the_same_game_are_compared(settings, verdict):
    runs = [*variant("a", LOW, LOW), *variant("b", HIGH, HIGH, **settings)]
    assert Analysis(runs).comparisons[0].verdict == verdict


def test_sticky_scores_at_different_stickiness_are_not_compared():
    runs = [*variant("a", LOW, LOW, sticky=0.5), *variant("b", LOW, HIGH, sticky=0.1)]
    (one,) = Analysis(runs).comparisons
    assert (one.judged_on, one.verdict) == ("score", "undecided")


def learning_lines(runs):
    """The heights of each line in the first panel of the learning curves."""
    figure = dict(report_figures(Analysis(list(runs)), {}))["curves"]
    return [line.get_ydata().tolist() for line in figure.axes[0].lines]


def test_a_mean_curve_does_not_jump_when_a_seed_begins_or_ends():
    quick, slow = (0.5, 0.7, 0.9), ("", 0.1, 0.2, 0.3, 0.4)
    runs = variant("a", [1, 2], [1, 2], won=[quick, slow], rollout_steps=256)  # not smoothed
    mean, before, after = learning_lines(runs)
    assert (mean[0], mean[-1]) == pytest.approx((0.4, 0.55))
    assert mean == sorted(mean)
    assert (before, after) == ([0.5, 0.7], [0.2, 0.3, 0.4])


def test_seeds_are_not_averaged_if_one_has_no_curve():
    runs = list(variant("a", [1, 2, 3], [1, 2, 3], won=[(0.1, 0.2), (0.3, 0.4), ("", "")]))
    assert learning_lines(runs) == [[0.1, 0.2], [0.3, 0.4]]
    assert Analysis(runs).groups[0].area is None


def test_a_run_without_a_score_still_has_its_curve():
    runs = variant("a", [None], [None], won=[(0.1, 0.2)])
    assert learning_lines(runs) == [[0.1, 0.2]]


def test_a_papers_curve_is_one_plot_by_steps_with_its_whole_band():
    runs = variant("a", [1, 2], [1, 2], won=[(0.1, 0.2), (0.3, 0.4)])
    (axes,) = dict(paper_figures(Analysis(list(runs))))["curves"].axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[-1]) == ("Steps", 20_000)
    assert axes.get_ylim()[1] > 0.3 + 12.7 * 0.1  # t(1) is 12.7


def test_a_name_stays_text_in_latex():
    write_tables(Analysis(list(variant("[a]_1 & 5% $x^2$", LOW, LOW))), Path())
    row = r"{[}a]\_1 \& 5\% \$x\textasciicircum{}2\$ & 5 & 3.0 {[}1.0, 5.0] &"
    assert row in Path("paper/summary.tex").read_text(encoding="utf-8")


def test_equal_scores_rule_nothing_out():
    (one,) = Analysis([*variant("a", [9] * 5, LOW), *variant("b", [9] * 5, LOW)]).comparisons
    assert (one.difference, one.interval, one.ruled_out) == (0, None, None)


def test_a_band_is_the_whole_interval():
    band = band_of([(np.array([1.0]), np.array([end])) for end in (10.0, 20.0, 60.0)])
    assert (band.low[0], band.high[0]) == pytest.approx((-35.7, 95.7), abs=0.1)


@pytest.mark.parametrize(
    ("second_run", "metric", "area"),
    [
        ([-20, np.nan, 0, 10], "expected_score", "-5.0"),
        ([np.nan, np.nan, np.nan, 10], "points_won", "50.0%"),  # an old run that was extended
    ],
)
def test_curves_are_of_the_expected_score_if_every_run_has_it(second_run, metric, area):
    runs = list(variant("a", [1, 2], [1, 2], won=[(0.5,) * 4] * 2))
    runs[0].metrics["expected_score"] = np.array([-20.0, -10, 0, 10])
    runs[1].metrics["expected_score"] = np.array(second_run, float)
    analysis = Analysis(runs)
    assert analysis.tasks[0].progress_metric == metric
    assert dict(zip(*analysis.table(), strict=True))["area under curve"] == area
    assert (runs[0].figures["area"], runs[0].figures["expected_score_area"]) == (0.5, -5)


def test_the_area_under_the_curve_is_its_mean_over_steps():
    (run,) = variant("a", [1], [1], won=[(0.0, 0.2, 0.4, 1.0)])
    assert run.area == pytest.approx(0.4)


def test_more_comparisons_need_more_evidence():
    runs = [run for name in "bcdefgh" for run in variant(name, HIGH, HIGH)]
    (first, *_) = Analysis([*variant("a", LOW, LOW), *runs]).verdicts()
    assert all(text in first for text in ("cannot tell", "p = 0.056", "too few seeds"))


def test_steps_to_a_score_are_the_median_with_failures_counted_as_slowest():
    early_luck = (1.0, 0.1, 0.5, 0.9)
    won = [early_luck, (0, 0.6, 0.6, 0.6), (0, 0.4, 0.4, 0.5), (0, 0.9), (0, 0.49)]
    runs = list(variant("a", LOW, LOW, won=won))
    assert runs[0].milestones == {0: 30_000, 18: 40_000}
    row = dict(zip(*Analysis(runs).table(), strict=True))
    assert (row["steps to 0"], row["steps to 18"]) == ("30,000 (4/5)", "not reached (2/5)")


def test_every_setting_that_differs_is_named():
    (a, *_), (b, *_) = variant("a", LOW, LOW), variant("b", LOW, LOW)
    b.settings.update(Config(preset="course").as_dict())
    (note,) = Analysis([a, b]).differences()
    differing = [name for name, value in a.settings.items() if b.settings[name] != value]
    assert len(differing) > 20
    assert all(f"--{name.replace('_', '-')} (" in note for name in differing)


@pytest.mark.parametrize("score", ["28.5", [1], True, float("nan")])
def test_a_score_that_is_no_number_leaves_its_run_out(score):
    (run,) = variant("a", [score], [1], won=[(0,)])
    assert (run.counts, "score is not a number" in run.reason) == (False, True)
