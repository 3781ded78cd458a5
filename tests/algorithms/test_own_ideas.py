"""A user's surrogate, credit function or algorithm, from a file or as a live object."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import pong_pg
from pong_pg.playing.policy_file import load_policy
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import open_trainer
from tests.helpers import ROOT, TINY, flatten, write

SMALL = TINY | {"env": "CartPole-v1", "curve": False}
GAE = """import torch
def gae(rewards, values, next_values, continues, truncated, discount, gae_lambda, scale=1):
    deltas = rewards + discount * next_values * (continues + truncated) - values
    for t in reversed(range(len(deltas) - 1)):
        deltas[t] += discount * gae_lambda * continues[t] * deltas[t + 1]
    return scale * deltas
"""


def weights(**settings):
    return flatten(
        load_policy(pong_pg.train(SMALL | settings).out / "policy.pt").policy.parameters()
    )


def test_gae_as_a_users_function_trains_as_ours_does():
    write("mine.py", GAE)
    ours = weights()
    torch.testing.assert_close(weights(credit="mine.py:gae"), ours, atol=1e-4, rtol=0)
    assert (weights(credit="mine.py:gae", credit_options={"scale": -1}) - ours).abs().max() > 1e-2


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_surrogate_sees_both_distributions_and_progress_and_reports_metrics(env):
    def mine(ratio, advantage, action, distribution, old_distribution, progress):
        again = (distribution.log_prob(action) - old_distribution.log_prob(action)).exp()
        return ratio * advantage, {
            "gap": (again - ratio).abs(),
            "done": progress,
            "kl": 7,
            "no": None,
            "format_version": 8,
            "gradient_variance": 9,
        }

    metrics = RunFolder(pong_pg.train(SMALL | dict(env=env, surrogate=mine)).out).read_metrics()
    assert metrics["done"] == [0, 0.25, 0.5, 0.75]
    assert max(metrics["gap"]) < 1e-5
    assert metrics["own_kl"] == [7] * 4 != metrics["kl"]
    assert (metrics["own_format_version"][0], metrics["own_gradient_variance"][0]) == (8, 9)


def test_a_run_keeps_the_values_that_a_live_function_had():
    signs = [1]

    def mine(ratio, advantage):
        return signs[0] * ratio * advantage

    constant = dict(
        env="PongNoFrameskip-v4",
        surrogate=mine,
        lr_schedule="constant",
        entropy_schedule="constant",
        final_discount=0,
    )
    whole = weights(**constant)
    half = pong_pg.train(SMALL | constant | {"steps": 128}).out
    signs[0] = -1
    pong_pg.resume(half, steps=256)
    assert flatten(load_policy(half / "policy.pt").policy.parameters()).equal(whole)
    assert not weights(**constant).equal(whole)


def test_an_algorithm_brings_its_options_and_metrics():
    class Repeated(pong_pg.PPO):
        @dataclass(frozen=True)
        class Options(pong_pg.PPO.Options):
            times: int = 1

        def update(self, rollout, progress):
            return super().update(rollout, progress) | {"times": self.options.times}

    assert weights(algo=Repeated).equal(weights())
    run = pong_pg.train(SMALL | dict(algo=Repeated, algo_options={"times": 3}))
    assert RunFolder(run.out).read_metrics()["times"] == [3] * 4
    with pytest.raises(pong_pg.InputError, match="Did you mean 'times'"):
        weights(algo=Repeated, algo_options={"time": 3})


def test_an_algorithm_brings_its_name_defaults_and_conflicts():
    class Careful(pong_pg.Algorithm, name="careful"):
        defaults = {"lr": 0.01, "clip": 0.3}  # noqa: RUF012

        def update(self, rollout, progress):
            return {"rate": self.optimisation.lr}

        @classmethod
        def conflicts(cls, config):
            if config.lr > 1:
                yield "too bold"

    class Slower(Careful):
        defaults = {"lr": 0.001}  # noqa: RUF012

    config = pong_pg.Config(algo=Slower, env="CartPole-v1")
    assert (Careful.name, config.lr, config.clip) == ("careful", 0.001, 0.3)
    assert (config.network, config.surrogate, config.epochs) == ("mlp", "logprob", 1)
    with pytest.raises(pong_pg.InputError, match="too bold"):
        pong_pg.Config(algo=Slower, lr=2)


@pytest.mark.parametrize(
    ("setting", "source", "note"),
    [
        ("credit", "def f(rewards, gamma=0.9): return gamma * rewards", "own gamma, so --discount"),
        ("credit", "GAMMA = 0.9\ndef f(rewards): return GAMMA * rewards", "own GAMMA"),
        ("credit", "def f(rewards, lam=0.9): return lam * rewards", "own lam, so --gae-lambda"),
        ("surrogate", "def f(ratio, eps=0.2): return ratio.clamp(eps)", "own eps, so --clip"),
        ("credit", "def f(rewards, discount):\n gamma = discount\n return gamma * rewards", None),
    ],
)
def test_a_function_that_ignores_a_flag_gets_a_note(setting, source, note, caplog):
    write("mine.py", source)
    with open_trainer(pong_pg.Config(**SMALL | {setting: "mine.py:f"})):
        assert note in caplog.text if note else "Note" not in caplog.text


def test_the_example_algorithm_learns(cli):
    flags = [
        "--env=CartPole-v1",
        "--steps=20k",
        "--eval-games=5",
        "--no-video",
        "--no-curve",
        "--out=run",
    ]
    assert cli("train", f"--algo={ROOT / 'examples' / 'algorithm.py'}:AWR", *flags).status == 0
    assert RunFolder(Path("run")).read_summary()["score"] > 60  # chance gets 22


@pytest.mark.parametrize(
    ("setting", "source", "said"),
    [
        ("credit", "def f(rewards): return rewards.sum(0)", "must return advantages"),
        ("credit", "def f(reward): return reward", "Did you mean 'rewards'"),
        ("algo", "class f: pass", "subclass of pong_pg.Algorithm"),
        ("surrogate", "def f(ratio): return ratio, {'=cmd()': 1}", "plain words"),
    ],
)
def test_a_mistake_shows_before_any_work(setting, source, said):
    write("mine.py", source)
    with pytest.raises(pong_pg.InputError, match=said):
        pong_pg.train(SMALL | {setting: "mine.py:f", "out": "run"})
    assert not Path("run").exists()


def test_credit_functions_are_checked():
    write("mine.py", GAE + "def backwards(rewards): return rewards.cumsum(0)")
    gae = pong_pg.check("mine.py:gae")
    assert gae.sound
    assert all(map(pong_pg.check, ("total", "rloo", "grpo")))
    assert not pong_pg.check("mine.py:backwards").sound
    write(
        "leaky.py", "def f(*, rewards, values, next_values): return rewards + next_values - values"
    )
    ends = [one.findings[-1].level for one in (gae, pong_pg.check("leaky.py:f"))]
    assert ends == ["ok", "note"]
