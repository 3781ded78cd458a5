import copy
from dataclasses import fields

import numpy as np
import pytest
import torch

import pong_pg
from pong_pg import Config
from pong_pg.fast import envs as engines, twins
from pong_pg.fast.correlation import rollout
from pong_pg.fast.orthogonal import Orthogonaliser
from pong_pg.fast.threads import ThreadPool
from pong_pg.fast.twins import accelerate
from pong_pg.games import envs as atari
from pong_pg.games.screens import LONGEST
from pong_pg.maths.distributions import Categorical
from pong_pg.maths.orthogonal import orthogonalise
from pong_pg.maths.trust_region import fisher_product
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.collector import Collector, CompiledCollector
from pong_pg.training.setup import open_trainer
from tests.helpers import TINY, assert_same, flatten


def pair(frames=3, actions=3, network="correlation", critic="shared"):
    """A plain policy with no special weights, and a copy with its twin."""
    torch.manual_seed(0)
    plain = Policy(Spaces((frames, 80, 80), True, actions), network, critic)
    for parameter in plain.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    fast = copy.deepcopy(plain)
    accelerate(fast, threads=2)
    assert fast.twin
    return plain, fast


def boxes(count, frames, actions):
    """Screens with things of every size, at the edges too, and past actions."""
    rng = np.random.default_rng(count)
    screens = np.zeros((count, frames, 80, 80), np.uint8)
    for screen in screens.reshape(-1, 80, 80):
        places = (slice(8, 10), slice(70, 72), rng.choice([0, 79, *rng.integers(20, 60, 6)]))
        for grey, columns, longest in zip((85, 170, 255), places, LONGEST[:0:-1], strict=True):
            top = rng.integers(-4, 80)
            screen[max(top, 0) : max(top + rng.integers(longest + 1), 0), columns] = grey
    return screens, rng.integers(-1, actions, (count, 4))


@pytest.mark.parametrize(
    ("count", "frames", "actions", "network"),
    [(301, 3, 3, "correlation"), (1, 1, 2, "correlation"), (70, 8, 6, "correlation-wide")],
)
def test_the_twin_equals_the_module_on_pixels(count, frames, actions, network):
    _, policy = pair(frames, actions, network)
    screens, past = boxes(count, frames, actions)
    features = policy.trunk.from_observations(torch.from_numpy(screens), torch.from_numpy(past))
    expected = torch.cat([policy.action_head(features), policy.value_head(features)], 1)
    inputs = torch.from_numpy(policy.trunk.encode(screens, past))
    outputs = torch.column_stack(policy(inputs))
    assert_same(outputs, expected, list(policy.parameters()))
    with torch.no_grad():
        assert torch.equal(torch.column_stack(policy(inputs)), outputs)


def test_a_separate_critics_twin_equals_it():
    plain, fast = pair(critic="separate")
    inputs = torch.from_numpy(plain.trunk.encode(*boxes(50, 3, 3)))
    slopes = [
        torch.autograd.grad(p.value(inputs).sin().sum(), p.critic_parameters())
        for p in (plain, fast)
    ]
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("critic", ["shared", "none"])
def test_fisher_products_pass_through_the_twin(critic):
    products = []
    for policy in pair(critic=critic):
        logits, _ = policy(torch.from_numpy(policy.trunk.encode(*boxes(90, 3, 3))))
        kl = Categorical(logits.detach()).kl(Categorical(logits)).mean()
        vector = torch.linspace(0, 999, len(flatten(policy.actor_parameters()))).sin()
        products.append(fisher_product(kl, policy.actor_parameters(), 0)(vector))
    assert products[0].abs().max() > 0.1
    torch.testing.assert_close(*products, rtol=1e-3, atol=1e-4)


def test_the_compiled_orthogonaliser_equals_the_plain_one():
    torch.manual_seed(0)
    low_rank = torch.randn(64, 3) @ torch.randn(3, 64) + 0.01 * torch.randn(64, 64)
    matrices = [torch.randn(201, 64), torch.randn(37, 64), low_rank, torch.zeros(64, 64)]
    expected = list(map(orthogonalise, matrices))
    assert torch.linalg.svdvals(expected[0]).numpy() == pytest.approx(1, abs=0.35)
    Orthogonaliser(ThreadPool(2))(matrices)
    torch.testing.assert_close(matrices, expected, rtol=0, atol=3e-3)


@pytest.mark.parametrize(
    ("settings", "most_frames"),
    [
        ({"rollout_steps": 600}, 108_000),  # long enough for games to end
        ({"env": "Pong-v0", "actions": "all", "frame_stack": 1, "critic": "separate"}, 150),
        ({"sticky": 0, "algo": "reinforce", "frame_skip": 3, "fresh_rollouts": True}, 150),
    ],
)
def test_a_compiled_rollout_equals_the_plain_one(monkeypatch, settings, most_frames):
    for module in (atari, rollout):
        monkeypatch.setattr(module, "MAX_GAME_FRAMES", most_frames)
    config = Config(**{"num_envs": 9, "rollout_steps": 70, "workers": 2} | settings)
    with open_trainer(config) as fast, open_trainer(config) as other:
        assert isinstance(fast.collector, CompiledCollector)
        plain, ended = (
            Collector(*(getattr(other.collector, f.name) for f in fields(Collector))),
            False,
        )
        for _ in range(2):
            ours, expected = fast.collector.collect(), plain.collect()
            torch.testing.assert_close(ours._asdict(), expected._asdict(), rtol=0, atol=0)
            ended |= (ours.truncated if most_frames == 150 else ours.terminated).any()
    assert ended


@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_the_number_of_workers_changes_no_weight(algo):
    weights = []
    for workers in (1, 2, 5):
        config = Config(algo=algo, num_envs=130, rollout_steps=40, workers=workers)
        with open_trainer(config) as trainer:
            trainer.step(), trainer.step()
        weights.append(flatten(list(trainer.policy.parameters())))
    assert torch.equal(weights[0], weights[1])
    assert torch.equal(weights[0], weights[2])


def test_without_numba_the_plain_code_trains_alike(monkeypatch, no_curve):
    settings = TINY | {"steps": 64, "optimiser": "adam", "lr": 1e-5}
    fast = pong_pg.train(settings | {"out": "fast"})
    for module in (twins, engines):
        monkeypatch.setattr(module, "numba_obstacle", lambda: "numba is missing")
    monkeypatch.setattr(engines, "checked_start", engines.checked_start.__wrapped__)
    plain = pong_pg.train(settings | {"out": "plain"})
    assert plain.summary["engine"] == "ale"
    means = (
        torch.load(run.out / "checkpoint.pt")["trainer"]["algorithm"]["optimiser"]["mean"]
        for run in (fast, plain)
    )
    torch.testing.assert_close(*means, rtol=1e-3, atol=1e-6)
