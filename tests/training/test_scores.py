"""The expected score during a run, and the closing score after it."""

from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import pong_pg
from benchmarks.kills import outcome
from pong_pg import Config
from pong_pg.algorithms.metrics import without_lockstep
from pong_pg.training import expected
from pong_pg.training.curve import plot_curve
from pong_pg.training.expected import Tally, TrainingPoints, score_of_a_game
from pong_pg.training.folder import RunFolder
from tests.helpers import NO_CLOSING, TINY, Stop, flags, stop_after


def test_the_score_of_a_game_is_that_of_simulated_games():
    rng, games = np.random.default_rng(0), 40_000
    ours, theirs, chance = np.zeros(games), np.zeros(games), np.full(games, 0.1)
    for _ in range(41):
        playing = np.maximum(ours, theirs) < 21
        won = rng.random(games) < chance
        ours += playing & won
        theirs += playing & ~won
        chance = np.where(won, 0.9, 0.2)
    assert score_of_a_game(0.2, 0.9, 0.1) == pytest.approx((ours - theirs).mean(), abs=0.2)


def test_a_policy_that_wins_some_games_outright_is_not_judged_by_its_share_of_points():
    rewards = np.zeros((20, 8))
    rewards[3::4, :4] = 1  # half of the envs win a few long rallies
    rewards[:, 4:] = -1  # and the others lose many short ones
    tally = Tally(num_envs=8)
    tally.add(rewards, np.zeros((20, 8), bool))
    assert tally.expected_score() == 0


def test_the_trend_keeps_up_with_a_policy_that_improves():
    points = TrainingPoints()
    for won in range(100, 300, 5):
        rewards = torch.zeros(16, 400)
        rewards[0] = torch.where(torch.arange(400) < won, 1, -1)
        score = points.record(SimpleNamespace(game_rewards=rewards))
    assert score == pytest.approx(score_of_a_game(*[won / 400] * 3))


def test_waves_are_taken_out_of_a_curve_and_its_trend_is_left():
    trend = np.linspace(0, 1, 100)
    waves = np.sin(2 * np.pi * np.arange(100) * 16 / 35)
    assert abs(without_lockstep(trend + waves, 16) - trend)[5:-5].max() < 0.05


def test_the_curve_shows_a_critic_that_explains_less_than_nothing(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "tight_layout", lambda figure: figures.append(figure))
    metrics = {"steps": [1, 2], "explained_variance": [-7.6, -1.3]}
    monkeypatch.setattr(RunFolder, "read_metrics", lambda _: metrics)
    plot_curve(RunFolder(Path()), Config(env="CartPole-v1"), {})
    (axes,) = figures[0].axes
    assert axes.get_ylim()[0] < -7.6


@pytest.mark.parametrize("sticky", [0.25, 0.0])
def test_a_good_policy_is_seen_as_good_long_before_a_game_ends(sticky):
    settings = dict(init="shipped", lr=1e-9, sticky=sticky, num_envs=64, steps=25_000, workers=1)
    metrics = RunFolder(pong_pg.train(settings | NO_CLOSING).out).read_metrics()
    assert metrics["games"][-1] == 0
    assert np.nanmin(metrics["expected_score"]) > 17


@pytest.fixture
def small_trials(monkeypatch):
    monkeypatch.setattr(expected, "TRIAL_ENVS", 2)
    monkeypatch.setattr(expected, "TRIAL_STEPS", 128)
    monkeypatch.setattr(expected, "MOST_ROUNDS", 1)
    monkeypatch.setattr(expected, "FEWEST_STEPS_BETWEEN_TRIALS", 192)


@pytest.mark.usefixtures("small_trials")
@pytest.mark.parametrize(
    "changes",
    [{"sticky": 0.0, "compiled": False}, {"self_play": True}, {"algo": "eppo", "context": True}],
    ids=str,
)
def test_trials_change_no_weight(changes, monkeypatch):
    weights, rows = outcome(pong_pg.train(TINY | changes).out)
    assert [bool(row["expected_score"]) for row in rows] == [True, False, True, True]
    monkeypatch.setattr(expected.TrialPoints, "is_due", lambda *_, **__: False)
    assert outcome(pong_pg.train(TINY | changes).out)[0] == weights


@pytest.mark.parametrize("sticky", [0.25, 0.0])
def test_expected_scores_resume_exactly_with_any_workers(sticky, monkeypatch):
    monkeypatch.setattr(expected, "FEWEST_STEPS_BETWEEN_TRIALS", 4096)
    settings = TINY | dict(sticky=sticky, num_envs=32, rollout_steps=64, steps=16_384)
    whole = outcome(pong_pg.train(settings).out)
    assert len({row["expected_score"] for row in whole[1]} - {""}) > 1
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "broken"}, on_update=stop_after(4))
    assert outcome(pong_pg.resume("broken", workers=2).out) == whole


@pytest.mark.parametrize(
    ("asked", "where", "games"),
    [
        ({"steps": 1000}, "engine", 100),
        ({"network": "cnn"}, "engine", 100),
        ({"network": "nature", "steps": 1000}, "engine", 10),
        ({"engine": "ale"}, "stock", 10),
        ({"difficulty": 1, "steps": 1000}, "engine", 100),
        ({"engine": "ale", "steps": 1000}, "stock", 3),
        ({"eval_on": "stock"}, "stock", 10),
        ({"eval_games": 7}, "engine", 7),
        ({"engine": "ale", "eval_on": "engine", "eval_games": 50}, "engine", 50),
        ({"env": "ALE/Breakout-v5"}, "stock", 10),
        ({"env": "CartPole-v1"}, "stock", 20),
    ],
    ids=str,
)
def test_closing_games_are_many_wherever_they_are_quick(asked, where, games):
    config = Config(**asked)
    assert (config.eval_on, config.eval_games) == (where, games)


def test_the_closing_score_comes_with_its_interval(cli):
    status, out, _ = cli("train", *flags(TINY | {"evaluate": True, "out": "run"}))
    summary = RunFolder(Path("run")).read_summary()
    scores, (low, high) = summary["scores_sticky"], summary["score_sticky_interval"]
    assert (status, len(scores), summary["scored_on"]) == (0, 100, "engine")
    margin = 1.984 * np.std(scores, ddof=1) / 10
    expected = max(fmean(scores) - margin, -21), fmean(scores) + margin
    assert (low, high) == pytest.approx(expected, abs=1e-4)
    assert "100 games on the fast engine" in out
    assert f"{low:.1f} to {high:.1f} with them" in out
