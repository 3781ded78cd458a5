"""Verdicts and columns, from run folders whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest

from pong_pg import Config
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.curves import band_of
from pong_pg.studies.plots import paper_figures, report_figures
from pong_pg.studies.report import write_tables
from pong_pg.studies.results import Failure, find_runs, read_run, record_failure
from pong_pg.studies.study import PlannedRun
from pong_pg.studies.tables import as_csv, as_html, as_lines
from pong_pg.support.errors import InputError
from pong_pg.training.folder import RunFolder
from pong_pg.training.resolving import unread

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
        (0.0, "b is better than a: 13.0 against 3.0, a difference of 10.0 [7.4, 12.6] (p = 0.007"),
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
    assert "more than 3.6 is ruled out." in one.sentence  # 1 + t(8) * sqrt(5 / 4), rounded up


def test_a_tight_interval_is_put_into_words():
    close = [10 + score / 2 for score in LOW]
    (verdict,) = Analysis([*variant("a", close, LOW), *variant("b", close, LOW)]).verdicts()
    assert verdict.startswith("b is within 1.3 points of a")  # t(8) * sqrt(5 / 16) is 1.289


@pytest.mark.parametrize(("seeds", "provisional"), [(5, True), (9, True), (10, False)])
def test_a_verdict_from_few_seeds_is_provisional(seeds, provisional):
    low, high = (LOW * 2)[:seeds], (HIGH * 2)[:seeds]
    analysis = Analysis([*variant("a", low, low), *variant("b", high, high)])
    record = analysis.comparisons[0].as_dict()
    assert (record["verdict"], record["provisional"]) == ("better", provisional)
    assert any("Firm verdicts take 10 seeds" in note for note in analysis.notes) == provisional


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
    figure = dict(report_figures(Analysis(list(runs))))["curves"]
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
    runs = variant("a", LOW, LOW, won=[(0.1, 0.2)] * 3 + [(0.1, 0.6)] * 2)
    (axes,) = dict(paper_figures(Analysis(list(runs))))["curves"].axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[-1]) == ("Steps", 20_000)
    assert axes.get_ylim()[1] > 0.36 + 2.77 * 0.098 * (5 / 4) ** 0.5  # t(4) is 2.77


def test_a_name_stays_text_in_latex():
    write_tables(Analysis(list(variant("[a]_1 & 5% $x^2$", LOW, LOW))), Path())
    row = r"{[}a]\_1 \& 5\% \$x\textasciicircum{}2\$ & 5 & 3.0 {[}0.8, 5.2] &"
    assert row in Path("paper/summary.tex").read_text(encoding="utf-8")


def test_equal_scores_rule_nothing_out():
    (one,) = Analysis([*variant("a", [9] * 5, LOW), *variant("b", [9] * 5, LOW)]).comparisons
    assert (one.difference, one.interval, one.ruled_out) == (0, None, None)


def test_no_interval_leaves_the_range_of_the_game():
    low, high = [-21, -21, -21, -21, -10], [21, 21, 21, 21, 10]
    analysis = Analysis([*variant("a", low, low), *variant("b", high, high)])
    a, b = analysis.summary_rows()
    assert (a["score_low"], b["score_high"], b["difference_high"]) == (-21, 21, 42)
    curves = [(np.array([1.0]), np.array([end])) for end in low]
    assert band_of(curves, analysis.tasks[0], "expected_score").low == [-21]
    pole = [500, 500, 500, 500, 300]
    (row,) = Analysis(list(variant("c", pole, pole, env="CartPole-v1"))).summary_rows()
    assert row["score_high"] == 500


def broken(name, seeds, **settings):
    for seed in seeds:
        folder = RunFolder(Path(name, str(seed)))
        folder.path.mkdir(parents=True)
        record_failure(folder, Failure("diverged", "its loss is not a number"))
        yield read_run(PlannedRun(name, Config(seed=seed, **settings).as_dict(), folder))


@pytest.mark.parametrize(("finished", "verdict"), [(0, "worse"), (4, "undecided")])
def test_a_broken_run_never_gets_a_good_score_where_the_worst_is_unknown(finished, verdict):
    game, best = {"env": "ALE/Breakout-v5", "sticky": 0.0}, [30] * 5
    runs = [*variant("a", best, best, **game), *broken("b", range(finished, 5), **game)]
    runs += variant("b", best[:finished], best[:finished], **game)
    analysis = Analysis(runs)
    (one,) = analysis.comparisons
    assert (one.verdict, one.score, one.difference) == (verdict, None, None)
    assert [(row["variant"], row["score [95%]"]) for row in analysis.table()] == [
        ("a", "30.0"),
        ("b", ""),
    ]
    assert dict(report_figures(analysis))["scores"].axes[0].get_yticklabels()[1].get_text() == (
        f"b ({5 - finished} broke)"
    )


def test_it_says_when_no_variant_learned():
    lost = [-20.1, -20.5, -20.3, -20.9, -20.2]
    idle = [*variant("a", lost, lost), *variant("b", lost[::-1], lost)]
    analysis = Analysis(idle)
    assert analysis.failures_to_learn()[0].startswith("No variant learned on Pong")
    assert "Neither learned" in analysis.verdicts()[0] and "within" not in analysis.verdicts()[0]
    assert not Analysis([*idle, *variant("c", LOW, LOW)]).failures_to_learn()


@pytest.mark.parametrize(("final", "warned"), [(-390, True), (-200, False)])
def test_learning_is_measured_from_the_first_score(final, warned):
    (run,) = variant("a", [final], [None], env="Acrobot-v1")
    run.metrics["score"] = np.array([-400.0, -300])
    assert bool(Analysis([run]).failures_to_learn()) == warned


def test_against_previous_judges_each_step_by_itself():
    low, high = LOW * 2, HIGH * 2
    runs = [*variant("a", low, low), *variant("b", high, high), *variant("c", low, low)]
    judged = [
        (c.variant, c.verdict, c.baseline) for c in Analysis(runs, against="previous").comparisons
    ]
    assert judged == [("b", "better", "a"), ("c", "worse", "b")]


def test_against_previous_draws_one_plot_whose_labels_do_not_overlap():
    runs = [run for name in "abc" for run in variant(name, [1], [1], won=[(0.1, 0.5)])]
    (axes,) = dict(report_figures(Analysis(runs, against="previous")))["curves"].axes
    assert [text.get_text() for text in axes.texts] == ["a", "b", "c"]
    assert (np.diff([text.get_position()[1] for text in axes.texts]) > 0.05).all()


def test_tuning_runs_are_never_found():
    for place in ("seed-0", "tuning/trial-3/seed-1000006", "tuning/control-lr-1a2b3c"):
        RunFolder(Path("studies/s/clip", place)).write_config(Config())
    for place in ("studies", "studies/s/clip"):
        assert [run.folder.path.name for run in find_runs([Path(place)])] == ["seed-0"]
    with pytest.raises(InputError, match="only tuning runs"):
        find_runs([Path("studies/s/clip/tuning/trial-3")])


def test_tables_keep_their_cells_whole_and_as_text():
    long = "<b>" + "x" * 200
    table = [{"name": long, "none": "", "n": 1}, {"name": "=1\x1b", "none": "", "n": ""}]
    assert [line.split() for line in as_lines(table)] == [["name", "n"], [long, "1"], ["=1?", "-"]]
    assert as_lines(table)[2].startswith("=1?")
    assert f"<td>&lt;b&gt;{'x' * 200}</td>" in as_html(table)
    assert as_csv([{"a": "=1", "-b": 2}, {"a": -1.5}]) == "a,'-b\n'=1,2\n-1.5,\n"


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
    assert analysis.table()[0]["area under curve"] == area
    assert (runs[0].figures["area"], runs[0].figures["expected_score_area"]) == (0.5, -5)


def test_the_area_under_the_curve_is_its_mean_over_steps():
    (run,) = variant("a", [1], [1], won=[(0.0, 0.2, 0.4, 1.0)])
    assert run.area == pytest.approx(0.4)


def test_more_comparisons_need_more_evidence():
    runs = [run for name in "bcdefgh" for run in variant(name, HIGH, HIGH)]
    (first, *_) = Analysis([*variant("a", LOW, LOW), *runs]).verdicts()
    assert "too few seeds" in first and "needs 9 seeds" in first


def test_steps_to_a_score_are_the_median_with_failures_counted_as_slowest():
    early_luck = (1.0, 0.1, 0.5, 0.9)
    won = [early_luck, (0, 0.6, 0.6, 0.6), (0, 0.4, 0.4, 0.5), (0, 0.9), (0, 0.49)]
    runs = list(variant("a", LOW, LOW, won=won))
    assert runs[0].milestones == {0: 30_000, 18: 40_000}
    (row,) = Analysis(runs).table()
    assert (row["steps to 0"], row["steps to 18"]) == ("30,000 (4/5)", "not reached (2/5)")


def test_every_setting_that_differs_is_named():
    (a, *_), (b, *_) = variant("a", LOW, LOW), variant("b", LOW, LOW)
    b.settings.update(Config(preset="course").as_dict())
    (note,) = Analysis([a, b]).differences()
    differing = [name for name, value in a.settings.items() if b.settings[name] != value]
    differing = set(differing) - unread(a.settings).keys() - unread(b.settings).keys()
    assert len(differing) > 12
    assert all(f"--{name.replace('_', '-')} (" in note for name in differing)


@pytest.mark.parametrize("score", ["28.5", [1], True, float("nan")])
def test_a_score_that_is_no_number_leaves_its_run_out(score):
    (run,) = variant("a", [score], [1], won=[(0,)])
    assert (run.counts, "score is not a number" in run.reason) == (False, True)
