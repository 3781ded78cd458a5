import numpy as np
import pytest
import torch

import tests.probes  # noqa: F401
from pong_pg import Config, RunError
from pong_pg.algorithms.optimiser import MUON_SCALE, Optimiser
from pong_pg.rollouts.collector import RewardTransform
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.training.trainer import open_trainer


def test_no_step_is_lost_or_doubled_and_truncation_keeps_the_last_state():
    config = Config(env="Counting-v0", num_envs=2, rollout_steps=4, rewards="raw")
    with open_trainer(config) as trainer:
        first, second = (trainer.collector.collect() for _ in range(2))
        last_states = first.inputs[2] + torch.tensor([1.0, 0])
        torch.testing.assert_close(first.next_values[2], trainer.policy.value(last_states))
    assert torch.cat([first.rewards, second.rewards])[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert torch.cat([first.inputs, second.inputs])[:, 1, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert first.truncated[:, 0].tolist() == [False, False, True, False]
    assert not first.terminated.any()
    torch.testing.assert_close(first.next_values[-1], second.values[0])


@pytest.mark.parametrize(("context", "starts"), [(False, 1), (True, 3)])
def test_a_population_shares_its_start_unless_that_is_its_context(context, starts):
    config = Config(env="Pendulum-v1", algo="eppo", num_envs=3, rollout_steps=2, context=context)
    with open_trainer(config) as trainer:
        first, second = (trainer.collector.collect().inputs[0] for _ in range(2))
    assert len(first.unique(dim=0)) == starts
    assert not torch.equal(first, second)


@pytest.mark.parametrize(("same_starts", "starts"), [(True, 1), (False, 3)])
def test_same_starts_hold_for_later_episodes_too(same_starts, starts):
    size = {"num_envs": 3, "rollout_steps": 201}
    with open_trainer(Config(env="Pendulum-v1", same_starts=same_starts, **size)) as trainer:
        first, second = trainer.collector.collect().inputs[[0, 200]]
    assert len(first.unique(dim=0)) == len(second.unique(dim=0)) == starts
    assert not torch.equal(first, second)


@pytest.mark.parametrize("env", ["Pong", "Pendulum-v1"])
def test_an_updates_first_ratio_is_one(env):
    config = Config(env=env, num_envs=2, rollout_steps=40, epochs=2, clip=1e-4)
    with open_trainer(config) as trainer:
        trainer.step()
        policy = trainer.policy
        batch = trainer.algorithm.credit.batch(trainer.collector.collect(), policy.distribution)
        moved = trainer.algorithm.distance_moved(batch)
    assert moved == pytest.approx({"kl": 0, "clip_fraction": 0}, abs=1e-6)


def test_an_env_that_gives_nan_is_blamed():
    with (
        open_trainer(Config(env="NotANumber-v0")) as trainer,
        pytest.raises(RunError, match="gave"),
    ):
        trainer.step()


def test_minibatches_are_shuffled_without_replacement():
    batch = Batch(*[torch.arange(10)] * 7)
    parts = [part.actions.tolist() for part in batch.minibatches(4, 2, np.random.default_rng(0))]
    first, second = ([i for part in epoch for i in part] for epoch in (parts[:3], parts[3:]))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_scaled_rewards_do_not_depend_on_their_unit():
    rewards, ends = np.random.default_rng(0).random((9, 2)), np.zeros((9, 2), bool)
    small, large = (RewardTransform("scaled", 0.9, 2)(unit * rewards, ends) for unit in (1, 1000))
    assert small == pytest.approx(large)


def test_adam_equals_torchs():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 2, 6).view(2, 3)) for _ in range(2))
    adam, reference = Optimiser([ours], max_norm=3.0), torch.optim.Adam([theirs], lr=0.1)
    for _ in range(20):
        adam.step((ours**4).sum(), 0.1)
        reference.zero_grad()
        (theirs**4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 3.0)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_muon_equals_torchs_for_matrices_and_is_adam_for_the_rest():
    torch.manual_seed(0)
    start, target = [torch.randn(8, 12), torch.randn(8)], torch.randn(8, 12)
    ours, theirs = ([torch.nn.Parameter(x.clone()) for x in start] for _ in range(2))
    muon = Optimiser(ours, 0, matrices=ours[:1])
    references = [
        torch.optim.Muon(theirs[:1], MUON_SCALE * 0.01, weight_decay=0, momentum=0.9),
        torch.optim.Adam(theirs[1:], 0.01),
    ]
    for _ in range(10):
        muon.step(((ours[0] - target) ** 4).sum() + (ours[1] ** 4).sum(), 0.01)
        (((theirs[0] - target) ** 4).sum() + (theirs[1] ** 4).sum()).backward()
        for reference in references:
            reference.step()
            reference.zero_grad()
    assert (ours[0] - start[0]).abs().max() > 0.3
    torch.testing.assert_close(ours, theirs, atol=0.015, rtol=0)  # torch's works in bfloat16


@pytest.mark.parametrize(
    ("cut", "returns"), [(True, [0.5, 1, -0.5, -1]), (False, [0.375, 0.75, -0.5, -1])]
)
@pytest.mark.parametrize("credit", ["future", "gae"])
def test_credit_stops_at_a_point_only_if_asked(credit, cut, returns):
    rewards = torch.tensor([[0.0], [1], [0], [-1]])
    never, zeros = rewards.isnan(), torch.zeros(4, 1)
    rollout = Rollout(
        zeros, zeros, zeros, rewards, rewards, never, never, rewards != 0, zeros, zeros
    )
    advantages = Credit(credit, cut_at_points=cut, discount=0.5, gae_lambda=1).advantages(rollout)
    assert advantages[:, 0].tolist() == returns


@pytest.mark.parametrize("engine", ["fast", "ale"])
def test_pongs_points_are_where_its_rewards_are(engine):
    with open_trainer(Config(num_envs=1, rollout_steps=150, engine=engine)) as trainer:
        rollout = trainer.collector.collect()
    assert torch.equal(rollout.points, rollout.game_rewards != 0)
    assert rollout.points.sum() >= 2


def test_a_population_is_scored_by_its_first_episodes_only():
    config = Config(env="CartPole-v1", algo="eppo", num_envs=8)
    with open_trainer(config) as trainer:
        rollout = trainer.collector.collect()
    assert rollout.terminated.sum(0).tolist() == [1] * 8
    assert torch.equal(rollout.game_rewards.sum(0).long(), rollout.terminated.long().argmax(0) + 1)


def test_the_horizon_doubles_at_an_even_pace_up_to_the_final_discount(tmp_path):
    seen = tmp_path / "seen.txt"
    (tmp_path / "mine.py").write_text(
        "def credit(rewards, discount):\n"
        f"    with open({str(seen)!r}, 'a') as file:\n"
        "        print(discount, file=file)\n"
        "    return rewards\n"
    )
    sizes = dict(num_envs=4, rollout_steps=8, steps=96, minibatch_size=0, epochs=1)
    own = dict(credit=f"{tmp_path}/mine.py:credit", discount=0.9, final_discount=0.9875)
    with open_trainer(Config(env="CartPole-v1", **sizes, **own)) as trainer:
        for _ in range(3):
            trainer.step()
    horizons = [1 / (1 - float(line)) for line in seen.read_text().split()[-3:]]
    assert horizons == pytest.approx([10, 20, 40])
    assert trainer.algorithm.surrogate.discount == pytest.approx(0.975)
