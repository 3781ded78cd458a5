import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import pong_pg
from pong_pg import Config
from pong_pg.algorithms import trpo
from pong_pg.algorithms.ppo import PPO
from pong_pg.algorithms.thinning import thinned
from pong_pg.games.vector import GymEnvs
from pong_pg.maths.distributions import Gaussian
from pong_pg.maths.schedules import Progress
from pong_pg.rollouts.rollout import Batch
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import assemble, open_trainer
from tests import probes
from tests.helpers import ALGORITHMS, NO_CLOSING, TINY, flatten, lenient_config


def probe_config(algo, updates=40, steps=3, **settings):
    size = {"num_envs": 32, "rollout_steps": steps, "steps": updates * 32 * steps}
    quick = {"epochs": 3} if algo == "ppo" else {}
    rate = {"lr": 0.05, "search_std": 0.5} if algo == "eppo" else {"lr": 0.01, "max_kl": 0.05}
    return lenient_config(algo=algo, **size | quick | rate | {"critic_epochs": 2} | settings)


def final_score(trainer):
    while not trainer.budget.spent:
        row = trainer.step()
    return row["score"]


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", ["Delayed-v0", "Shifted-v0"])
def test_it_learns_a_probe(algo, env):
    with open_trainer(probe_config(algo, env=env)) as trainer:
        assert final_score(trainer) >= 0.85  # chance gets 0.5


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_it_learns_to_aim_a_continuous_action(algo):
    with open_trainer(probe_config(algo, 70, 2, env="Aim-v0", lr_schedule="linear")) as trainer:
        final_score(trainer)
        policy = trainer.policy
    means = policy(torch.tensor([[0.0, -1], [0, 1]]))[0][:, :1].detach().numpy()
    low, high = policy.spaces.to_env(means)[:, 0]
    assert low < 4 < 6 < high  # the targets are 2.5 and 7.5, and both start at 5


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_it_learns_from_pixels(algo):
    # Two screens that are almost alike leave the CNN too far from linear for TRPO's long steps.
    own = {"eppo": {"lr": 0.2}, "trpo": {"network": "correlation"}}.get(algo, {})
    config = probe_config(algo, 30, 1, cut_at_points=False, **own)
    envs = GymEnvs([probes.CuedPixels] * 32, autoreset_mode=AutoresetMode.SAME_STEP)
    assert final_score(assemble(config, envs)) >= 0.85


@pytest.mark.parametrize("critic", ["shared", "separate"])
@pytest.mark.parametrize("algo", ["vpg", "ppo", "trpo"])
def test_the_critic_learns_a_constant_reward(algo, critic):
    config = probe_config(
        algo, 70, 1, env="Constant-v0", critic=critic, rewards="raw", critic_lr=0.02
    )
    with open_trainer(config) as trainer:
        final_score(trainer)
        values = trainer.collector.collect().values
    assert values.numpy() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("critic", ["shared", "separate"])
def test_trpo_keeps_its_bound_even_after_fitting_the_critic(critic):
    config = Config(algo="trpo", critic=critic, num_envs=4, rollout_steps=64, max_kl=0.01)
    with open_trainer(config) as trainer:
        policy = trainer.policy
        for _ in range(3):
            rollout = trainer.collector.collect()
            assert trainer.algorithm.update(rollout, Progress(0, 0))["step_accepted"]
            batch = trainer.algorithm.credit.batch(rollout, policy.distribution)
            new = policy.distribution(policy(batch.inputs)[0])
            assert 0 < trainer.algorithm.distance(new, batch)["kl"] <= 0.01


def test_trpo_restores_the_weights_when_no_step_is_accepted(monkeypatch):
    monkeypatch.setattr(trpo, "line_search", lambda attempt, *_: 0 * attempt(1.0)[0])
    with open_trainer(probe_config("trpo", env="Cued-v0")) as trainer:
        before = flatten(trainer.policy.actor_parameters())
        assert trainer.step()["step_accepted"] == 0
        assert torch.equal(before, flatten(trainer.policy.actor_parameters()))


def test_ppo_stops_early_past_its_kl():
    steps = []
    for stop_kl in (0, 1e-5):
        with open_trainer(probe_config("ppo", env="Cued-v0", epochs=8, stop_kl=stop_kl)) as trainer:
            steps.append(trainer.step()["gradient_steps"])
    assert steps == [8, 1]


def test_eppos_old_density_is_taken_with_the_context():
    with open_trainer(probe_config("eppo", env="Cued-v0", context=True)) as trainer:
        search = trainer.algorithm.search
        torch.nn.init.normal_(search.slope, std=20)
        batch = trainer.algorithm.episodes(trainer.collector.collect())
    gaussian = Gaussian(batch.old_logits)
    assert ((batch.actions - gaussian.mean) / gaussian.log_std.exp()).std() == pytest.approx(1, 0.1)
    torch.testing.assert_close(
        Gaussian(search(batch.inputs)).log_prob(batch.actions), batch.old_log_probs
    )


def test_eppo_narrows_its_search_and_its_steps_together():
    config = probe_config("eppo", 4, env="Delayed-v0", lr=1e-4, epochs=1, search_narrowing=1 / 16)
    with open_trainer(config) as trainer:
        search, optimiser = trainer.algorithm.search, trainer.algorithm.optimiser
        for factor in (1, 1 / 2, 1 / 4, 1 / 8):
            optimiser.load_state_dict(
                {"mean": torch.zeros(1), "square": torch.zeros(1), "steps": 0}
            )
            before = search.mean.detach().clone()
            assert trainer.step()["search_std"] == pytest.approx(0.5 * factor / 2, rel=1e-3)
            # Adam's first step is as long as its learning rate.
            step = (search.mean - before).abs().median().item()
            assert step == pytest.approx(1e-4 * factor, rel=0.01)


def test_eppos_narrowing_keeps_to_a_short_or_extended_budget():
    small = {"env": "Delayed-v0", "lr": 1e-4, "search_narrowing": 0.01, "out": "run"}
    pong_pg.train(probe_config("eppo", 1, **small, **NO_CLOSING))
    spreads = RunFolder(pong_pg.resume("run", steps=4 * 96).out).read_metrics()["search_std"]
    assert spreads == pytest.approx([0.5 * 0.01**part for part in (1, 2 / 4, 3 / 4, 1)], rel=1e-2)


def test_a_saved_context_is_used_in_replay():
    config = probe_config("eppo", 1, env="Cued-v0", context=True, out="run", **NO_CLOSING)
    content = torch.load(pong_pg.train(config).out / "policy.pt")
    for weight in content["weights"].values():
        weight *= weight.ndim < 2  # no path from the observation to the action but the context
    content["context"][:] = 0
    content["context"][-1, 1] = 100  # the cue raises action 1's bias
    torch.save(content, "policy.pt")
    agent = pong_pg.load("policy.pt")
    for cue in (0, 1, 0):
        agent.reset()
        assert agent.act(np.array([0, 2 * cue - 1], np.float32)) == cue


def test_the_course_preset_is_the_notebooks():
    config = Config(preset="course")
    assert (config.steps, config.game.frames_per_step, config.critic) == (500 * 2560, 8, "none")
    with open_trainer(Config(preset="course", **TINY)) as trainer:
        assert sum(p.numel() for p in trainer.policy.parameters()) == 334_897
        assert trainer.step()["window_score"] < 0


def mean_loss(logits, values, samples):
    return (logits[:, 0] * samples.advantages + (values - samples.returns) ** 2).mean()


def comparing_loss(logits, values, samples):
    ranks = samples.advantages.argsort().argsort() / len(values)
    return (logits[:, 0].softmax(0) * ranks).sum() + values.std()


@pytest.mark.parametrize(("loss", "is_mean"), [(mean_loss, True), (comparing_loss, False)])
def test_thinning_gives_the_whole_minibatchs_gradient_on_average(loss, is_mean):
    torch.manual_seed(0)
    advantages, rng = torch.randn(100) ** 3, np.random.default_rng(0)
    batch = Batch(*[torch.arange(100)] * 4, advantages, advantages, advantages)
    table = torch.randn(100, 2, requires_grad=True)

    def gradient(share):
        def policy(rows):
            return table[rows, :1], table[rows, 1]

        samples, logits, values = thinned(policy, batch, slice(None), share, rng, is_mean)
        return torch.autograd.grad(loss(logits, values, samples), table)[0]

    whole, drawn = gradient(1), torch.stack([gradient(0.25) for _ in range(2000)])
    assert drawn.any(2).sum(1).max() <= 25
    assert ((drawn.mean(0) - whole).norm(dim=0) < 0.1 * whole.norm(dim=0)).all()


def test_a_loss_of_your_own_sees_every_sample_and_learns_as_ours_does():
    sizes = set()

    class Own(PPO):
        def loss(self, new, values, samples):
            sizes.add(len(samples.actions))
            return super().loss(new, values, samples)

    weights = []
    settings = dict(env="CartPole-v1", num_envs=4, rollout_steps=16, minibatch_size=32, epochs=1)
    for kind in (PPO, Own):
        with open_trainer(Config(**settings, sample_share=0.25, seed=1, workers=1)) as trainer:
            trainer.algorithm.__class__ = kind
            trainer.step()
            weights.append(torch.nn.utils.parameters_to_vector(trainer.policy.parameters()))
    assert sizes == {32}
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)
