"""Tuning, and seeds that are added in batches, where the right answer is known."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest

import pong_pg

RATES = {"lr": (1e-4, 1e-1)}


def luck(settings):
    return random.Random(settings["seed"]).gauss(0, 1)


def peak_at_a_hundredth(settings):
    return -50 * (math.log10(settings["lr"]) + 2) ** 2 + luck(settings)


def tune(**asked):
    usual = dict(env="CartPole-v1", tune=RATES, trials=4, seeds=1, out="out", quiet=True)
    return pong_pg.compare(["clip"], **usual | asked)


def test_the_winner_is_found_on_other_seeds_and_a_search_resumes(pretend):
    pretend(peak_at_a_hundredth)
    study = tune(trials=10, seeds=2)
    trials, runs = study.trials, study.runs
    assert len(trials) == 20 and not set(trials.seed) & set(runs.seed)
    assert list(runs.lr) == [study.tuned["clip"]["lr"]] * 2
    assert 0.005 < runs.lr[0] < 0.02
    assert "Note" not in str(study)

    cut = shutil.copytree("out", Path("cut"))
    saved = json.loads((cut / "study.json").read_bytes())
    (variant,) = saved["variants"]
    variant.update(tuned=None, trials=variant["trials"][:4])
    (cut / "study.json").write_text(json.dumps(saved))
    for folder in (*cut.glob("*/seed-*"), *cut.glob("*/tuning/trial-[3-9]")):
        shutil.rmtree(folder)
    kept = {file: file.stat().st_mtime_ns for file in cut.rglob("summary.json")}
    again = tune(trials=10, seeds=2, out="cut")
    assert again.trials[["lr", "score"]].equals(trials[["lr", "score"]])
    assert kept == {file: file.stat().st_mtime_ns for file in kept}


@pytest.mark.parametrize(
    ("score", "trials", "reason"),
    [
        (lambda _: -200.0, 4, "4 of its 4 trials tied"),
        (lambda s: 500.0 if s["lr"] > 3.2e-3 else 9.0, 4, "2 of its 4 trials tied"),
        (lambda _: None, 4, "none of its trials finished"),
        (lambda s: None if s["seed"] % 2 else s["lr"], 4, "every trial had a run that diverged"),
        (peak_at_a_hundredth, 1, "it has scores for only one set of values"),
    ],
)
def test_a_search_that_shows_nothing_names_no_winner(pretend, score, trials, reason):
    pretend(score)
    said = str(tune(trials=trials))
    assert f"found no winner: {reason}" in said
    assert "(no winner)" in said
    assert "The best" not in said


def test_a_trial_that_diverged_loses_even_with_the_highest_mean(pretend):
    def score(settings):
        if settings["lr"] < 3.2e-3:
            return 10 + luck(settings)
        return None if settings["seed"] % 2 else 500.0

    pretend(score)
    assert tune().tuned["clip"]["lr"] < 3.2e-3


def test_trials_that_differ_only_by_luck_get_a_note(pretend):
    pretend(lambda settings: luck(settings) + 1e-6 * settings["lr"])
    assert "no more than luck" in str(tune())


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_a_setting_that_never_comes_into_play_does_not_win():
    small = dict(steps=64, num_envs=2, rollout_steps=16, epochs=2, eval_games=2)
    said = str(tune(tune=RATES | {"max_grad_norm": (1e4, 1e6)}, trials=2, **small))
    assert "max_grad_norm made no difference to clip" in said
    assert "lr made no difference" not in said


def test_seeds_are_added_only_where_it_cannot_yet_tell(pretend, cli):
    pretend(lambda settings: luck(settings) - 20 * (settings["surrogate"] == "logprob"))
    asked = ["--surrogates", "clip", "logprob", "ratio", "--env=CartPole-v1", "--seeds=auto"]
    status, out, _ = cli("compare", *asked, "--json", "--out=out")
    worse, same = json.loads(out)["comparisons"]
    assert (status, worse["verdict"], same["verdict"]) == (0, "worse", "undecided")
    assert (worse["seeds"], same["seeds"]) == (15, 25)  # two firm verdicts take over ten seeds
    assert (worse["probability_of_improvement"], same["difference"]) == (0, 0)
    assert len(list(Path("out").glob("*/seed-*"))) == 65
