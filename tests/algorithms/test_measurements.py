from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import pong_pg
from pong_pg.algorithms.metrics import gradient_noise
from pong_pg.playing.policy_file import open_policy
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import open_trainer
from tests.helpers import TINY, flatten
from tests.probes import Probe

STEPS, PAY = 3, [[2.0, 3.0], [0.0, 2.0], [1.0, -1.0]]


class Corridor(Probe):
    """Three steps. Each pays by its action, and the last also by the first action."""

    def reset(self, *, seed=None, options=None):
        self.time = self.cue = 0
        return self.observe(), {}

    def judge(self, action):
        self.cue = action if self.time == 1 else self.cue
        return PAY[self.time - 1][action] + 2 * self.cue * (self.time == STEPS), self.time == STEPS


gymnasium.register("Corridor-v0", Corridor)


def every_game(policy):
    """Each of the eight: its chance, its rewards (T,), and each step's gradient of log p (T, w)."""
    for actions in product((0, 1), repeat=STEPS):
        env, chance, rewards, scores = Corridor(), 1.0, [], []
        seen = env.reset()[0]
        for action in actions:
            log_p = policy(torch.from_numpy(seen)[None])[0].log_softmax(-1)[0, action]
            scores.append(
                parameters_to_vector(torch.autograd.grad(log_p, policy.actor_parameters()))
            )
            seen, reward, *_ = env.step(action)
            chance, rewards = chance * log_p.exp().item(), [*rewards, reward]
        yield chance, np.array(rewards), torch.stack(scores).double().numpy()


def exact(policy, credit):
    chances, rewards, scores = map(np.array, zip(*every_game(policy), strict=True))
    future = rewards[:, ::-1].cumsum(1)[:, ::-1]
    weights = {
        "total": future[:, :1],
        "baseline": future - chances @ future.mean(1),
    }
    estimates = (weights[credit][..., None] * scores).mean(1)
    mean = chances @ estimates
    return chances @ np.square(estimates - mean).sum(1), mean @ mean


@pytest.mark.parametrize("credit", ["total", "baseline"])
def test_measured_noise_is_the_exact_one_of_a_game_that_can_be_listed(credit):
    baseline = {"credit": "future", "normaliser": "global-mean", "discount": 1}
    own = baseline if credit == "baseline" else {}
    settings = dict(env="Corridor-v0", algo="reinforce", credit=credit, normaliser="none")
    settings |= dict(num_envs=64, rollout_steps=STEPS, same_starts=False, rewards="raw", workers=1)
    with open_trainer(pong_pg.Config(**settings | own, lr=1e-12, measure=True)) as trainer:
        trainer.policy.observe = lambda inputs: None  # or its statistics would change the policy
        trainer.policy.action_head.bias.data[0] = 0.7
        rows = [trainer.step() for _ in range(80)]
        variance, signal = exact(trainer.policy, credit)
    assert np.mean([row["gradient_variance"] for row in rows]) == pytest.approx(variance, rel=0.1)
    agreement = np.mean([row["gradient_agreement"] for row in rows])
    assert agreement == pytest.approx(signal / (signal + variance / 32), abs=0.15)


def test_agreement_is_the_correlation_between_halves():
    estimates = 0.5 + torch.randn(16, 20_000, generator=torch.Generator().manual_seed(0)) * 2
    halves = estimates.view(2, 8, -1).mean(1)
    variance, agreement = gradient_noise(estimates)
    assert variance == pytest.approx(4 * 20_000, rel=0.02)
    assert agreement == pytest.approx(torch.cosine_similarity(*halves, 0).item(), abs=0.02)
    assert gradient_noise(torch.zeros(4, 3)) == (0, None)


COUNTING = """
import torch
calls = []
def credit(rewards):
    calls.append(1)
    return rewards + len(calls) * torch.rand_like(rewards)
"""


@pytest.mark.parametrize(
    "own",
    [
        {"epochs": 3, "minibatch_size": 32, "credit": "mine.py:credit"},
        {"algo": "trpo"},
        {"algo": "vpg", "env": "Pendulum-v1"},
        {"preset": "course"},
    ],
)
def test_measuring_changes_nothing_else(own):
    Path("mine.py").write_text(COUNTING)
    runs = [pong_pg.train(TINY | own | {"num_envs": 3, "measure": on}).out for on in (False, True)]
    assert torch.equal(*(flatten(open_policy(run).policy.parameters()) for run in runs))
    plain, measured = (RunFolder(run).read_metrics() for run in runs)
    epochs = pong_pg.Config(**own).epochs if "algo" not in own else 1
    added = {"gradient_variance", "gradient_agreement"}
    assert measured.keys() - plain.keys() == added | {
        f"ratio_spread_{n + 1}" for n in range(epochs)
    }
    np.testing.assert_equal(
        *({k: m[k] for k in plain if "second" not in k} for m in (plain, measured))
    )


def test_the_spread_is_that_of_the_ratio_after_each_epoch():
    # At a small rate no step overshoots, so each epoch moves the policy further.
    settings = TINY | {"epochs": 3, "minibatch_size": 0, "measure": True, "lr": 1e-4}
    with open_trainer(pong_pg.Config(**settings)) as trainer:
        rollout = trainer.collector.collect()
        trainer.collector.collect = lambda: rollout
        row = trainer.step()
        new = trainer.policy(rollout.inputs.flatten(0, 1))[0].softmax(-1).view(rollout.logits.shape)
    ratio = (new / rollout.logits.softmax(-1)).gather(-1, rollout.actions[..., None])
    assert row["ratio_spread_3"] == pytest.approx(ratio.std(correction=0).item(), rel=1e-3)
    assert 0 < row["ratio_spread_1"] < row["ratio_spread_3"]
