import copy
import pickle
from dataclasses import fields, replace

import numpy as np
import pytest
import torch

import pong_pg
from pong_pg import Config
from pong_pg.algorithms.optimiser import Optimiser, _SinglePrecision
from pong_pg.fast import envs as engines, rollout, twins
from pong_pg.fast.threads import ThreadPool
from pong_pg.fast.twins import attach_twin
from pong_pg.games import envs as atari
from pong_pg.games.screens import LONGEST
from pong_pg.maths.distributions import Categorical
from pong_pg.maths.trust_region import fisher_product, flat_gradient
from pong_pg.networks.network import Spaces, encode_spans
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.collector import Collector, CompiledCollector
from pong_pg.training.memory import refuse_large_steps
from pong_pg.training.trainer import open_trainer
from tests.helpers import ROOT, TINY, Stop, assert_same, flatten, stop_after

EXAMPLE = f"{ROOT}/examples/network.py:SmallConv"


def pair(frames=3, actions=3, network="correlation", critic="shared", noise=0.2):
    """A plain policy with no special weights, and a copy with its twin."""
    torch.manual_seed(0)
    plain = Policy(Spaces((frames, 80, 80), True, actions), network, critic)
    for parameter in plain.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    fast = copy.deepcopy(plain)
    assert attach_twin(fast, threads=2) is None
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


def test_the_twin_sees_one_weight_change_behind_torchs_back():
    plain, fast = pair(network="cnn")
    inputs = torch.from_numpy(plain.trunk.encode(*boxes(20, 3, 3)))
    with torch.no_grad():
        before = torch.column_stack(fast(inputs))
        for policy in (plain, fast):
            next(policy.parameters()).data.view(-1)[0] += 50
        after = torch.column_stack(fast(inputs))
        assert not torch.allclose(after, before)
        torch.testing.assert_close(after, torch.column_stack(plain(inputs)), rtol=1e-3, atol=1e-3)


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
        logits, _ = policy(torch.from_numpy(policy.trunk.encode(*boxes(90, 3, 3))), True)
        kl = Categorical(logits.detach()).kl(Categorical(logits)).mean()
        vector = torch.linspace(0, 999, len(flatten(policy.actor_parameters()))).sin()
        products.append(fisher_product(kl, policy.actor_parameters(), 0)(vector))
    assert products[0].abs().max() > 0.1
    torch.testing.assert_close(*products, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("network", ["cnn", "nature", "pong", "course", EXAMPLE])
def test_every_network_on_screens_has_a_twin_that_equals_it(network):
    plain, fast = pair(2, 2, network, noise=0.02)
    screens, past = boxes(40, 2, 2)
    features = fast.trunk.from_observations(torch.from_numpy(screens), torch.from_numpy(past))
    for inputs in (encode_spans(screens, past), plain.trunk.encode(screens, past)):
        outputs = fast.twin.outputs(fast.trunk, fast.heads(), torch.from_numpy(inputs), False)
        outputs = torch.cat(outputs, 1)
        expected = torch.cat([head(features) for head in fast.heads()], 1)
        assert_same(outputs, expected, list(fast.parameters()))
        features = fast.trunk(torch.from_numpy(inputs))


def test_a_gradient_penalty_through_the_twin_is_the_modules():
    results = []
    for policy in pair():
        logits, values = policy(torch.from_numpy(policy.trunk.encode(*boxes(30, 3, 3))))
        weights = list(policy.parameters())
        slopes = torch.autograd.grad(
            logits.sin().mean() + values.mean(), weights, create_graph=True
        )
        results.append(flat_gradient(sum(slope.square().sum() for slope in slopes), weights))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("network", ["correlation", "cnn"])
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_policy_has_weights_of_its_own(network, copied):
    _, policy = pair(network=network)
    inputs = torch.from_numpy(encode_spans(*boxes(40, 3, 3)))
    other, before = copied(policy), policy(inputs)[0]
    torch.nn.init.zeros_(policy.action_head.weight)
    assert other.twin.outputs(other.trunk, other.heads(), inputs, False)
    assert torch.equal(other(inputs)[0], before)
    assert not torch.equal(policy(inputs)[0], before)


CHANGES = {
    "a new head": lambda policy, _: setattr(policy, "action_head", torch.nn.Linear(96, 3)),
    "a new layer": lambda policy, _: setattr(policy.trunk, "first_norm", torch.nn.Tanh()),
    "a hook": lambda policy, _: policy.trunk.second.register_forward_hook(lambda *call: -call[2]),
    "a patch": lambda policy, _: setattr(policy.trunk, "layers", lambda x: x[:, :96]),
    "wild inputs": lambda _, inputs: inputs.copy_(torch.randint(-128, 128, inputs.shape)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_twin_follows_a_change_to_its_policy_or_steps_aside(change):
    _, policy = pair()
    inputs = torch.from_numpy(encode_spans(*boxes(40, 3, 3)))
    policy(inputs), CHANGES[change](policy, inputs)
    torch.testing.assert_close(policy(inputs)[0], policy.action_head(policy.trunk(inputs)))


def test_wild_spans_are_safe_in_the_twin_of_a_cnn():
    _, policy = pair(network="cnn")
    assert policy(torch.randint(-128, 128, (300, 28), dtype=torch.int8))[0].isfinite().all()


def test_an_algorithm_of_ones_own_plays_whole_rollouts_in_compiled_code(monkeypatch):
    monkeypatch.setattr(rollout, "_play_one_step", None)
    with open_trainer(Config(algo=f"{ROOT}/examples/algorithm.py:AWR", network=EXAMPLE)) as trainer:
        assert isinstance(trainer.collector, CompiledCollector)
        assert trainer.collector.collect().actions.unique().numel() > 1


def test_a_rollout_that_is_kept_stays_as_it_was():
    with open_trainer(Config(num_envs=4)) as trainer:
        kept = trainer.collector.collect()
        before = copy.deepcopy(kept)
        trainer.collector.collect()
    assert all(map(torch.equal, kept, before))


def test_the_optimisers_twin_takes_torchs_steps():
    torch.manual_seed(0)
    shapes = [(20, 900), (70, 5), (16, 3, 8, 8), (64, 64), (7,), (3, 9), ()]
    start, targets = ([torch.randn(shape) for shape in shapes] for _ in range(2))
    results = []
    for pool in (None, ThreadPool(2)):
        weights = [torch.nn.Parameter(x.clone()) for x in start]
        optimiser = Optimiser(weights, 30.0, weights[:4], pool)
        for step in range(8):
            if step == 4 and pool is None:  # torch's go on from a saved state, as after resuming
                state, optimiser = optimiser.state_dict(), Optimiser(weights, 30.0, weights[:4])
                optimiser.load_state_dict(state)
            loss = sum(((w - t) ** 4).sum() for w, t in zip(weights, targets, strict=True))
            optimiser.step(loss, 0.01)
        results.append([w.detach() - x for w, x in zip(weights, start, strict=True)])
    assert all(change.abs().max() > 0.01 for change in results[0])
    torch.testing.assert_close(*results, rtol=0, atol=2e-4)


@pytest.mark.parametrize("task", [{}, {"mode": 1, "difficulty": 3, "num_envs": 4}])
def test_a_cnns_compiled_rollout_is_the_plain_one(task):
    config = Config(**{"network": "cnn", "num_envs": 32, "rollout_steps": 45, "workers": 2} | task)
    with open_trainer(config) as fast, open_trainer(replace(config, compiled=False)) as plain:
        assert isinstance(fast.collector, CompiledCollector)
        assert plain.policy.twin is plain.policy.pool is None
        ours, expected = fast.collector.collect(), plain.collector.collect()
    seen = (plain.policy.trunk.decode(one.inputs.flatten(0, 1)) for one in (ours, expected))
    torch.testing.assert_close(*seen, check_dtype=False)
    torch.testing.assert_close(ours[1:], expected[1:], rtol=1e-3, atol=1e-4)
    assert ours.actions.unique().numel() > 1


@pytest.mark.parametrize(
    ("settings", "most_frames"),
    [
        ({"rollout_steps": 600}, 108_000),  # long enough for games to end
        ({"env": "Pong-v0", "actions": "all", "frame_stack": 1, "critic": "separate"}, 150),
        ({"sticky": 0, "algo": "reinforce", "frame_skip": 3, "fresh_rollouts": True}, 150),
        ({"mode": 1, "difficulty": 3}, 150),
    ],
)
def test_a_compiled_rollout_equals_the_plain_one(monkeypatch, settings, most_frames):
    for module in (atari, rollout):
        monkeypatch.setattr(module, "MAX_GAME_FRAMES", most_frames)
    usual = {"network": "correlation", "num_envs": 9, "rollout_steps": 70, "workers": 2}
    config = Config(**usual | settings)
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
@pytest.mark.parametrize("network", ["correlation", "cnn"])
def test_the_number_of_workers_changes_no_weight(algo, network):
    weights = []
    for workers in (1, 2, 5):
        config = Config(algo=algo, network=network, num_envs=130, rollout_steps=20, workers=workers)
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


def test_a_cnn_resumes_exactly():
    settings = TINY | dict(network="cnn", num_envs=32, rollout_steps=8, steps=1024, curve=False)
    whole = pong_pg.train(settings | {"out": "whole"})
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "broken"}, on_update=stop_after(3))
    resumed = pong_pg.resume("broken", workers=2)
    assert whole.summary["compiled"] is True
    weights = (torch.load(run.out / "policy.pt")["weights"] for run in (whole, resumed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_either_collector_goes_on_from_the_others_checkpoint():
    config = Config(network="cnn", num_envs=8, rollout_steps=20)
    with open_trainer(config) as fast, open_trainer(replace(config, compiled=False)) as plain:
        for first, second in ((fast, plain), (plain, fast)):
            first.collector.collect()
            second.load_state_dict(copy.deepcopy(first.state_dict()))
            ours, theirs = first.collector.collect(), second.collector.collect()
            torch.testing.assert_close(ours[1:], theirs[1:], rtol=1e-3, atol=1e-4)


def test_muon_stays_in_single_precision_however_torch_casts():
    with _SinglePrecision():
        third = torch.tensor([1 / 3])
        assert third.bfloat16().item() == third.to(dtype=torch.bfloat16).item() == third.item()


def test_memory_is_measured_on_the_network_that_will_run():
    config = Config(network="cnn", algo="vpg", num_envs=1024, rollout_steps=64)
    with open_trainer(config) as fast, open_trainer(replace(config, compiled=False)) as plain:
        refuse_large_steps(config, fast)
        with pytest.raises(pong_pg.InputError, match="65,536 samples is over the memory limit"):
            refuse_large_steps(config, plain)
