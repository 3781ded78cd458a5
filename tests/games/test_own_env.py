"""A slip in a user's env gets a sentence, and if possible before any work."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec

import pong_pg
from tests.helpers import TINY, flags
from tests.probes import Counting

SEEN = np.zeros(2, np.float32)


@pytest.fixture
def register(monkeypatch):
    """Registers Mine-v0: a sound env, but for the members that are given."""

    def register(**members):
        env = type("Mine", (Counting,), members)
        spec = EnvSpec("Mine-v0", env, max_episode_steps=50)
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)

    return register


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"step": lambda *_: (SEEN, 0.0, False, {})}, "must return five values"),
        ({"step": lambda *_: (SEEN[:1], 0.0, False, False, {})}, "observation of shape (2,)"),
        ({"step": lambda *_: (SEEN, None, False, False, {})}, "one number as the reward"),
        ({"step": lambda *_: (SEEN, 0.0, SEEN > 0, False, {})}, "True or False"),
        ({"step": lambda *_: (SEEN, 0.0, False, False, None)}, "a dict as the info"),
        ({"step": lambda *_: 1 / 0}, "ZeroDivisionError: division by zero (test_own_env.py, line"),
        ({"reset": lambda *_, **__: SEEN}, "must return (observation, info)"),
        ({"reset": lambda *_, **__: ({"x": 1}, {})}, "observation of shape (2,)"),
        ({"reset": lambda self: (SEEN, {})}, "unexpected keyword argument 'seed'"),
        ({"__init__": lambda self: [][0]}, "cannot make 'Mine-v0'. IndexError"),
        ({"action_space": None}, "must set its observation_space and its action_space"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_explained_before_any_work(register, cli, members, said):
    register(**members)
    status, _, err = cli("train", "--env=Mine-v0", "--out=run", *flags(TINY))
    assert (status, len(err.splitlines())) == (2, 1)
    assert said in err
    assert not Path("run").exists()


@pytest.mark.parametrize("wrap", [lambda x: np.array([x]), lambda x: [[x]], torch.tensor])
def test_one_number_may_come_in_any_container(register, wrap):
    register(step=lambda *_: ([0, 1], wrap(2.0), wrap(True), wrap(False), {}))
    assert pong_pg.train(TINY | {"env": "Mine-v0", "evaluate": True}).score == 2


def test_a_slip_that_comes_late_gets_the_same_sentence(register):
    register(judge=lambda self, action: (1.0 if self.time < 9 else SEEN, False))
    with pytest.raises(pong_pg.RunError, match="one number as the reward"):
        pong_pg.train(TINY | {"env": "Mine-v0"})


def test_a_failure_during_the_run_points_at_its_line(register):
    register(judge=lambda self, action: (1 / (40 - self.time), False))
    with pytest.raises(pong_pg.RunError, match=r"step failed with Zero.*test_own_env\.py, line"):
        pong_pg.train(TINY | {"env": "Mine-v0"})


def test_an_env_that_will_not_draw_gets_a_message(register, cli):
    def text_only(self, render_mode=None):
        assert render_mode in (None, "ansi")

    register(__init__=text_only)
    run = pong_pg.train(TINY | {"env": "Mine-v0", "steps": 64}).out
    status, _, err = cli("play", run, "--video", "game.mp4")
    assert status == 2
    assert "with render_mode='rgb_array'" in err


@pytest.mark.parametrize("length", [30, 31])
def test_an_episode_that_our_limit_cuts_is_not_scored(register, monkeypatch, length):
    monkeypatch.setattr("pong_pg.games.vector.MAX_EPISODE_STEPS", 30)
    register(judge=lambda self, action: (100.0 * (self.time == length), self.time == length))
    gymnasium.registry["Mine-v0"].max_episode_steps = None
    settings = TINY | {"env": "Mine-v0", "steps": 64, "evaluate": True, "eval_games": 1}
    if length == 30:
        assert pong_pg.train(settings).score == 100
    else:
        with pytest.raises(pong_pg.RunError, match="max_episode_steps"):
            pong_pg.train(settings)
