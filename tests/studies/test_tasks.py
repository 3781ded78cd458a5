"""Studies on several tasks, with scores that the tests choose."""

import csv
import json
import math
import re
import shutil
from pathlib import Path

import pytest
from scipy import stats

import pong_pg
from pong_pg.studies.plots import report_figures
from pong_pg.studies.report import _page
from pong_pg.studies.study import load_study
from tests.helpers import ROOT, write

GAMES = ["CartPole-v1", "Acrobot-v1"]
ACROSS = "--across=env=" + ",".join(GAMES)


def score(settings):
    """On CartPole, clip gets 100 to 500, and ratio 600 more. On Acrobot, each gets a hundredth.

    Neither game allows such scores, so each is normalised by its runs' lowest and highest.
    """
    points = 100.0 * (settings["seed"] % 5 + 1) + 600 * (settings["surrogate"] == "ratio")
    return points if settings["env"] == "CartPole-v1" else points / 100


def study(variants=("clip", "ratio"), **asked):
    return pong_pg.compare(variants, **dict(out="out", quiet=True) | asked)


def page_of(result):
    return _page(result._analysis, "", [], pictures={}, videos={}, noises={}, omissions=[])


def test_variants_are_compared_on_each_task_and_over_all(pretend, cli):
    pretend(score)
    asked = ["--surrogates", "clip", "ratio", ACROSS, "--seeds=10"]
    status, out, _ = cli("compare", *asked, "--json", "--out=out")
    printed = json.loads(out)
    (overall,) = printed["comparisons"]
    assert (status, overall["verdict"], overall["normalised"]) == (0, "better", True)
    assert (overall["score"], overall["baseline_score"]) == pytest.approx((0.8, 0.2))
    least = 2 / math.comb(20, 10)  # that ten seeds on one task can give
    assert overall["p"] < least
    assert [one["task"] for one in overall["by_task"]] == [{"env": game} for game in GAMES]
    assert [one["difference"] for one in overall["by_task"]] == pytest.approx([600, 6])
    assert [one["p"] for one in overall["by_task"]] == pytest.approx([2 * least] * 2)
    assert overall["by_task"][0].keys() - {"task"} == overall.keys() - {"by_task"}
    iqm = stats.trim_mean([0.6, 0.7, 0.8, 0.9, 1.0] * 4, 0.25)
    assert printed["variants"][1]["iqm"] == pytest.approx(iqm)

    with Path("out/paper/summary.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["variant"] == "ratio"]
    assert [float(row["difference"]) for row in rows] == pytest.approx([600, 6, 0.6])
    assert "stratified by task" in Path("out/paper/method.txt").read_text(encoding="utf-8")


def test_it_says_where_the_ranking_changes_and_small_scores_weigh_as_much(pretend):
    pretend(lambda s: score(s) if s["env"] == "CartPole-v1" else 20 - score(s))
    result = study(across={"env": GAMES})
    (overall,) = result.comparisons
    assert (overall["verdict"], overall["probability_of_improvement"]) == ("undecided", 0.5)
    assert overall["difference"] == pytest.approx(0)
    assert "better than clip on env=CartPole-v1, and worse on env=Acrobot-v1" in str(result)
    assert "On env=Acrobot-v1, the order of the means is clip > ratio." in str(result).splitlines()
    assert set(result.runs.env) == set(GAMES)


def test_three_seeds_on_four_tasks_decide_and_one_game_keeps_its_points(pretend):
    def one_run_collapses(settings):
        luck = settings["seed"] % 3
        worse = 1 + 90 * (settings["seed"] == 0) + 2 * luck
        return 100.0 * settings["epochs"] + (-worse if settings["surrogate"] == "ratio" else luck)

    pretend(one_run_collapses)
    result = study(env="CartPole-v1", across="epochs=1,2,3,4", seeds=3)
    (overall,) = result.comparisons
    assert (overall["verdict"], overall["normalised"]) == ("worse", False)
    assert overall["interval"][1] < 0
    assert result.runs.seed.nunique() == 12


def test_tasks_that_share_their_seeds_add_no_evidence(pretend):
    pretend(lambda s: s["seed"] + (s["surrogate"] == "ratio"))
    (alone,) = study(env="CartPole-v1", out="alone").comparisons
    across = {"epochs": [1, 2, 3], "seed": [0]}
    (repeated,) = study(env="CartPole-v1", across=across, seeds=5).comparisons
    assert all(repeated[key] == alone[key] for key in ("p", "score", "interval"))


def test_each_step_of_the_lab_report_changes_one_setting_and_is_judged_by_it(pretend, cli):
    pretend(lambda s: s["seed"] / 10 + 5 * (s["credit"] == "future") - 9 * (s["epochs"] > 1))
    status, out, err = cli("compare", ROOT / "examples/lab-report.toml", "--out=out", "--json")
    assert status == 0, err
    steps = [
        (c["baseline"], *c["differences"], c["verdict"]) for c in json.loads(out)["comparisons"]
    ]
    assert steps == [
        ("REINFORCE", "credit", "better"),
        ("future rewards", "normaliser", "undecided"),
        ("normalising", "entropy", "undecided"),
        ("entropy", "epochs", "worse"),
        ("reuse", "surrogate", "undecided"),
    ]
    assert "clip differs from reuse" in cli("compare", "--out=out").out
    assert "clip differs from REINFORCE" in cli("compare", "out", "--against=first").out
    assert "Choices: first, previous" in cli("compare", "out", "--against=last").err


def test_a_study_with_tasks_resumes_and_grows_but_keeps_its_tasks(pretend, cli):
    pretend(score)
    write("s.toml", f"surrogates = ['clip']\nseeds = 2\n[across]\nenv = {GAMES}\nepochs = [1, 2]")
    assert "8 runs to do" in cli("compare", "s.toml", "--out=out").out
    shutil.rmtree(next(Path("out").glob("*/seed-1")))
    assert "1 run to do" in cli("compare", "s.toml", "--out=out").out
    assert "16 runs to do" in cli("compare", "--out=out", "--surrogates=ratio", "--seeds=3").out
    added = [v.settings for v in load_study(Path("out")).variants if v.name == "ratio"]
    assert [(s["env"], s["epochs"]) for s in added] == [(g, n) for g in GAMES for n in (1, 2)]
    assert "this study ran across" in cli("compare", "--out=out", ACROSS).err
    assert "Over all tasks" in cli("compare", "out", "--out=report").out


def test_each_task_is_tuned_by_itself_and_seeds_are_added_on_all(pretend):
    def with_a_best_rate(settings):
        direction = 1 if settings["env"] == "CartPole-v1" else -1
        overlap = -400 * (settings["surrogate"] == "ratio")
        return score(settings | {"env": "CartPole-v1"}) + overlap + direction * 1e6 * settings["lr"]

    pretend(with_a_best_rate)
    result = study(across={"env": GAMES}, tune="lr=0.1..0.9", trials=2, seeds="auto")
    assert result.tuned["clip on env=CartPole-v1"]["lr"] == result.trials.lr.max()
    assert result.tuned["clip on env=Acrobot-v1"]["lr"] == result.trials.lr.min()
    (overall,) = result.comparisons
    assert overall["verdict"] == "better" and overall["seeds"] > 5
    assert set(result.runs.groupby(["variant", "task"]).size()) == {overall["seeds"]}


def test_varying_the_game_compares_only_within_each_game(pretend):
    pretend(score)
    result = study(vary={"env": GAMES})
    assert [(c["variant"], c["baseline"], c["verdict"]) for c in result.comparisons] == [
        ("clip env=Acrobot-v1", "clip env=CartPole-v1", "undecided"),
        ("ratio env=CartPole-v1", "clip env=CartPole-v1", "better"),
        ("ratio env=Acrobot-v1", "clip env=Acrobot-v1", "better"),
    ]
    assert (result.comparisons[0]["p"], result.comparisons[0]["difference"]) == (None, None)


def test_a_broken_run_gets_the_worst_score_of_its_own_game(pretend):
    pretend(lambda s: None if s["seed"] == 4 else {"CartPole-v1": 500, "Acrobot-v1": -80}[s["env"]])
    scores = [v["scores"][-1] for v in study(["clip"], vary={"env": GAMES}).as_dict()["variants"]]
    assert scores == [0, -500]


def test_the_flagless_study_compares_five_seeds_of_the_clip_and_the_ratio_on_the_cnn(pretend, cli):
    pretend(lambda settings: 15 - 10 * (settings["surrogate"] == "ratio") + settings["seed"] / 10)
    status, out, _ = cli("compare", "--out=out")
    planned = load_study(Path("out"))
    assert (status, planned.seeds, planned.variant_names) == (0, 5, ["clip", "ratio"])
    assert {variant.settings["network"] for variant in planned.variants} == {"cnn"}
    assert "ratio is worse than clip" in out


def test_a_study_at_two_rates_says_what_both_answers_mean(pretend, cli):
    def collapses_at_the_high_rate(settings):
        collapsed = settings["surrogate"] == "ratio" and settings["lr"] > 0.01
        return (-20 if collapsed else 15) + settings["seed"] % 5 / 10

    pretend(collapses_at_the_high_rate)
    status, out, _ = cli("compare", "--across=lr=0.002,0.03", "--out=out")
    variants = load_study(Path("out")).variants
    assert (status, {variant.settings["preset"] for variant in variants}) == (0, {"study"})
    assert len({variant.settings["lr"] for variant in variants}) == 2
    assert "ratio falls behind clip at the high rate" in out
    assert "clip scores 15.2 and ratio 15.2" in out
    assert "Over all tasks" not in out  # It would call ratio worse, for a rate that suits clip.


def test_the_report_of_two_rates_leads_with_the_verdict_at_each(pretend):
    pretend(lambda s: s["seed"] % 5 / 10 - 20 * (s["surrogate"] == "ratio" and s["lr"] > 0.01))
    page = page_of(study(across="lr=0.001,0.1"))
    shown, _ = page.split("<details>", 1)
    assert "On lr=0.001, ratio is within 0.3 points of clip" in shown
    assert "Over all tasks" not in shown and "Over all tasks" in page


def verdicts_in(page):
    return re.findall(r"<td>clip</td>\s*<td[^>]*>([a-z].*?)</td>", page)[:4]


def test_the_table_of_many_verdicts_tells_a_close_bound_from_an_open_question(pretend):
    spreads = {"clip": 0.5, "ratio": 0.5, "spo": 4, "sapo": 0.5, "mdpo": 0.5}
    pretend(lambda s: (s["seed"] - 2) * spreads[s["surrogate"]] - 10 * (s["surrogate"] == "mdpo"))
    page = page_of(study(list(spreads)))
    verdicts = verdicts_in(page)
    assert verdicts == ["within 1.9 points", "undecided", "within 1.9 points", "worse"]


def test_the_table_of_many_verdicts_says_when_seeds_are_too_few_to_call_a_wide_gap(pretend):
    pretend(lambda s: s["seed"] / 10 - 20 * (s["surrogate"] != "clip"))
    page = page_of(study(["clip", "ratio", "spo", "sapo", "mdpo"], seeds=3))
    assert verdicts_in(page) == ["too few seeds"] * 4


@pytest.mark.parametrize(("across", "shared"), [("epochs=1,4", True), ({"env": GAMES}, False)])
def test_tasks_share_an_axis_only_if_their_scores_have_one_scale(pretend, across, shared):
    pretend(lambda s: score(s) * s["epochs"])
    game = {"env": GAMES[0]} if shared else {}
    figures = dict(report_figures(study(across=across, **game)._analysis))
    first, second = figures["scores"].axes
    assert (first.get_xlim() == second.get_xlim()) == shared
