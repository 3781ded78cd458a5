"""Looks inside the variants' updates, with policies from halfway through their runs.

Both measurements play new rollouts in a worker process. They change nothing in the runs' folders.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from pong_pg.algorithms.surrogate import Surrogate, surrogate_class
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.intervals import ALPHA
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.settings.declared import SurrogateOptions
from pong_pg.settings.values import Settings, take
from pong_pg.studies.results import RunResult
from pong_pg.studies.statistics import Interval
from pong_pg.support.errors import InputError
from pong_pg.support.heartbeat import beat
from pong_pg.training.code import kept_env
from pong_pg.training.config import Config
from pong_pg.training.trainer import Trainer, open_trainer

FEWEST_ROLLOUTS, MOST_ROLLOUTS = 16, 128
SAMPLES_AT_ONCE = 4096
SAMPLES_DRAWN = 2000
WARM_UP_STEPS = 256  # The envs all start alike, and need this long to drift apart.
WARM_UP_UPDATES = 3  # A new optimiser's first steps are larger than its usual ones.
FOLDED_SIZE = 2**14


class Samples(NamedTuple):
    """Some samples of one rollout, as they are once the update on it has ended."""

    ratios: np.ndarray
    advantages: np.ndarray
    weights: np.ndarray
    """The objective's slope against each one's ratio, as a share of its slope at a ratio of 1."""


class Noise(NamedTuple):
    stage: str
    """Which of the run's policies was frozen: midway or untrained."""
    samples_in_a_rollout: int
    rollouts: int
    noise_to_signal: dict[str, Interval]


def samples_after_an_update(run: RunResult) -> Samples:
    with _taken_up(run, "midway") as trainer:
        algorithm, policy, budget = trainer.algorithm, trainer.policy, trainer.budget
        halfway = budget.steps
        for _ in range(WARM_UP_UPDATES):
            trainer.step()
            budget.steps = halfway
        rollout = trainer.collector.collect()
        batch = algorithm.credit.batch(rollout, policy.distribution)
        algorithm.update(rollout, budget.progress(len(batch.actions)))
        with torch.no_grad():
            logits = torch.cat([policy(part)[0] for part in batch.inputs.split(SAMPLES_AT_ONCE)])

        surrogate = algorithm.surrogate
        # At ratio 1 the push is the advantage, even for a function that works out its own.
        advantages = _pushes(surrogate, policy.distribution, batch.old_logits, batch)
        pushes = _pushes(surrogate, policy.distribution, logits, batch)
        ratios = (policy.distribution(logits).log_prob(batch.actions) - batch.old_log_probs).exp()
    # A push fades by itself as the ratio nears 0, and that is not the objective's doing.
    weights = (pushes / advantages / ratios).nan_to_num(1.0)
    table = torch.stack([ratios, advantages, weights], 1).numpy()
    table = table[np.isfinite(table).all(1)]
    return Samples(*np.random.default_rng(0).permutation(table)[:SAMPLES_DRAWN].T)


def gradient_noise(run: RunResult, variants: Mapping[str, Settings]) -> Noise:
    """Freeze the run's policy, and let every variant estimate the gradient from the same rollouts.

    A variant brings its credit and its objective. The entropy bonus is no part of the estimate.
    The policy is that of halfway. If that has nothing left to learn, it is the untrained one.
    """
    noise = _noise_at("midway", run, variants)
    if any(math.isfinite(one.high) for one in noise.noise_to_signal.values()):
        return noise
    return _noise_at("untrained", run, variants)


def _noise_at(stage: str, run: RunResult, variants: Mapping[str, Settings]) -> Noise:
    with _taken_up(run, stage) as trainer:
        policy, options = trainer.policy, trainer.collector.options
        shape = options.rollout_steps, options.num_envs
        progress = trainer.budget.progress(math.prod(shape))
        estimators = {}
        for name, settings in variants.items():
            credit = take(Credit, settings)
            credit.progress = progress
            kind, own = surrogate_class(settings["objective"]), take(SurrogateOptions, settings)
            estimators[name] = credit, kind(own, policy, shape, credit.present_discount)

        # A very short run is not worth many rollouts.
        rollouts = min(max(2 * run.summary["updates"], FEWEST_ROLLOUTS), MOST_ROLLOUTS)
        gradients: dict[str, list[Tensor]] = {name: [] for name in variants}
        for _ in range(rollouts):
            rollout = trainer.collector.collect()
            done: list[tuple[Tensor, Tensor]] = []  # most objectives give the very same gradient
            for name, (credit, surrogate) in estimators.items():
                seen = _without_critic(rollout) if variants[name]["critic"] == "none" else rollout
                batch = credit.batch(seen, policy.distribution)
                slopes = _slopes(surrogate, policy.distribution, batch.old_logits, batch)
                gradient = next((g for other, g in done if torch.allclose(other, slopes)), None)
                if gradient is None:
                    gradient = _folded(_gradient(policy, batch.inputs, slopes))
                    done.append((slopes, gradient))
                gradients[name].append(gradient)
    found = {name: noise_to_signal(torch.stack(g).numpy()) for name, g in gradients.items()}
    return Noise(stage, math.prod(shape), rollouts, found)


def noise_to_signal(gradients: np.ndarray) -> Interval:
    """E|g - E g|^2 / |E g|^2, from K independent estimates g of a gradient, (K, weights).

    It has no scale, and is the squared tangent of the typical angle between one estimate and the
    mean of endless ones. It is infinite if no signal shows. The interval is from a jackknife.
    """
    count = len(gradients)
    products = gradients.astype(float) @ gradients.T.astype(float)
    own = np.diag(products)
    with_others = products.sum(1) - own  # the noises of two estimates cancel in their product
    if np.count_nonzero(own) < 2:
        return Interval()
    share = max(with_others.sum() / (count - 1) / own.sum(), 0)
    without_each = (with_others.sum() - 2 * with_others) / (count - 2) / (own.sum() - own)
    margin = scipy.stats.t.isf(ALPHA / 2, count - 1) * math.sqrt((count - 1) * without_each.var())
    shares = share, share + margin, share - margin
    return Interval(*(max(1 / x - 1, 0) if x > 0 else math.inf for x in shares))


@contextlib.contextmanager
def _taken_up(run: RunResult, stage: str) -> Iterator[Trainer]:
    """A trainer with one of the run's policies, its schedules of halfway, and games under way."""
    saved = run.folder.load_policy(f"policy-{stage}.pt", run.settings)
    if saved.greedy:
        raise InputError("episodic PPO has no advantage or ratio for each step.")
    changes = {"init": "", "measure": False, "device": "cpu", "workers": 1, "threads": 1}
    config = Config.restored(run.settings | changes, given=())
    with kept_env(run.settings, run.folder.path), open_trainer(config) as trainer:
        trainer.policy.load_state_dict(saved.policy.state_dict())
        trainer.budget.steps = config.steps // 2
        trainer.budget.updates = run.summary["updates"] // 2
        for _ in range(min(WARM_UP_STEPS // config.rollout_steps, trainer.budget.updates)):
            trainer.collector.collect()
        yield trainer


def _without_critic(rollout: Rollout) -> Rollout:
    zeros = torch.zeros_like(rollout.values)
    return rollout._replace(values=zeros, next_values=zeros)


def _slopes(surrogate: Surrogate, kind: type[Distribution], logits: Tensor, batch: Batch) -> Tensor:
    """The gradient of each sample's objective with respect to its logits, (B, k)."""
    surrogate.entropy_coef = 0.0
    logits = logits.detach().requires_grad_()
    share_of_a_sample = surrogate.mean(torch.ones(())) / len(logits)
    (slopes,) = torch.autograd.grad(surrogate(kind(logits), batch) / share_of_a_sample, logits)
    return slopes


def _pushes(surrogate: Surrogate, kind: type[Distribution], logits: Tensor, batch: Batch) -> Tensor:
    """How fast each sample's objective grows with the log-probability of its action, (B,)."""
    logits = logits.detach().requires_grad_()
    (likelier,) = torch.autograd.grad(kind(logits).log_prob(batch.actions).sum(), logits)
    return (_slopes(surrogate, kind, logits, batch) * likelier).sum(1) / likelier.square().sum(1)


def _gradient(policy: Policy, inputs: Tensor, slopes: Tensor) -> Tensor:
    """Carry a gradient with respect to the logits back to the weights."""
    parts = zip(inputs.split(SAMPLES_AT_ONCE), slopes.split(SAMPLES_AT_ONCE), strict=True)
    gradients = []
    for some_inputs, their_slopes in parts:
        total = (policy(some_inputs)[0] * their_slopes).sum()
        gradients.append(flat_gradient(total, policy.actor_parameters()))
        beat()
    return torch.stack(gradients).sum(0)


def _folded(gradient: Tensor) -> Tensor:
    """Add up a long gradient with random signs. That saves memory, and about keeps dot products."""
    signs = torch.randint(2, gradient.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    padded = torch.nn.functional.pad(gradient * signs, (0, -len(gradient) % FOLDED_SIZE))
    return padded.view(-1, FOLDED_SIZE).sum(0)
