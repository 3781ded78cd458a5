"""What the training loop asks of an algorithm, with the parts that most of them share.

`--algo FILE.py:CLASS`: an algorithm that is not part of the package.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from pong_pg.algorithms.metrics import MeasuredCredit, Metrics
from pong_pg.algorithms.optimiser import Optimisation, Optimiser
from pong_pg.algorithms.surrogate import Surrogate
from pong_pg.fast.twins import orthogonaliser_for
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.objectives import limits_the_ratio
from pong_pg.maths.schedules import Progress
from pong_pg.networks.policy import Behaviour, Policy
from pong_pg.rollouts.credit import Credit
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.parts import Defaults, Part, when
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.copies import identity
from pong_pg.usercode.loading import UserCode


@dataclass
class Algorithm(Part, ABC):
    """`class A2C(Algorithm, name="a2c")` in a new file of `algorithms/` adds `--algo a2c`.

    It needs `update`. It may add `defaults` for any setting, and `Options` of its own.
    """

    @dataclass(frozen=True)
    class Options:
        """Each field becomes a flag, under `title` in --help. `setting` adds help and limits."""

        title = "the algorithm"

    policy: Policy
    credit: Credit
    surrogate: Surrogate
    optimisation: Optimisation
    options: Any
    """Its `Options`, with this run's values."""
    rng: np.random.Generator

    found_in = "algorithms"
    defaults: ClassVar[Defaults] = {when(): {"surrogate": "logprob"}}
    reuses_samples: ClassVar[bool] = False
    """Whether the policy takes several steps on one rollout, so that the ratio leaves 1."""

    def __post_init__(self) -> None:
        policy, own = self.policy, self.optimisation
        matrices = policy.hidden_matrices() if own.optimiser == "muon" else []
        self.optimiser, self.critic_optimiser = (
            Optimiser(parameters, own.max_grad_norm, matrices, orthogonaliser_for(policy))
            for parameters in (self.trained_parameters(), policy.critic_parameters())
        )

    @abstractmethod
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        """Learn from a rollout. The metrics become columns, so their names must not vary."""

    def behaviour(self, num_envs: int) -> Behaviour:
        """How its rollouts are to be played."""
        return Behaviour(self.policy)

    def trained_parameters(self) -> list[nn.Parameter]:
        """What `self.optimiser` moves: the actor, and a critic that shares its trunk."""
        critic = self.policy.critic_parameters() if self.policy.critic == "shared" else []
        return self.policy.actor_parameters() + critic

    def after_epoch(self) -> None:
        """Lets --measure look at the ratios."""
        if isinstance(self.credit, MeasuredCredit):
            self.credit.meter.after_epoch()

    def context(self) -> Tensor | None:
        """See `SavedPolicy.context`."""
        return None

    def fit_critic(self, batch: Batch, progress: Progress) -> Metrics:
        """Regress the critic on the returns, by itself: the policy does not move."""
        own, losses = self.optimisation, []
        for samples in batch.minibatches(own.minibatch_size, own.critic_epochs, self.rng):
            loss = mse_loss(self.policy.value(samples.inputs), samples.returns)
            self.critic_optimiser.step(loss, own.scheduled(own.critic_lr, progress))
            losses.append(loss.item())
        return {"value_loss": fmean(losses)}

    @torch.no_grad()
    def distance(self, new: Distribution, samples: Batch) -> Metrics:
        """How far `new` is from the policy that played these samples."""
        ratio = (new.log_prob(samples.actions) - samples.old_log_probs).exp()
        clipped = (ratio - 1).abs() > self.surrogate.epsilon
        kl = type(new)(samples.old_logits).kl(new)
        return {"kl": kl.mean().item(), "clip_fraction": clipped.float().mean().item()}

    @torch.no_grad()
    def distance_moved(self, batch: Batch, stride: int = 7) -> Metrics:
        """`distance` after an update, on samples spread over steps and envs."""
        while math.gcd(stride, self.surrogate.num_envs) > 1:  # or some envs would never be seen
            stride += 1
        samples = batch.take(slice(None, None, stride))
        return self.distance(self.policy.distribution(self.policy(samples.inputs)[0]), samples)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self.optimiser.state_dict(),
            "critic_optimiser": self.critic_optimiser.state_dict(),
            "kl_weight": self.surrogate.kl_weight,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.critic_optimiser.load_state_dict(state["critic_optimiser"])
        self.surrogate.kl_weight = state["kl_weight"]

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if not cls.reuses_samples and limits_the_ratio(config.objective):
            yield (
                f"{cls.name} takes its gradient at ratio 1, where {config.objective} does nothing "
                "more. Use --algo ppo, or --surrogate ratio or logprob."
            )


def declared_algorithm(reference: str) -> type[Algorithm]:
    """For its defaults and conflicts, which are asked for often."""
    return _remembered(reference, identity(reference))


@lru_cache(16)
def _remembered(reference: str, code: str) -> type[Algorithm]:
    return load_algorithm(reference)


def load_algorithm(reference: str) -> type[Algorithm]:
    code = UserCode(reference)
    given = code.target
    if not (isinstance(given, type) and issubclass(given, Algorithm)) or given.__abstractmethods__:
        raise InputError(f"{code.name} must be a subclass of pong_pg.Algorithm, with an update.")

    def update(self: Any, *arguments: Any) -> Metrics:
        with code.running():
            metrics = given.update(self, *arguments)
        if not isinstance(metrics, dict | None):
            raise RunError(f"{code.name}.update must return a dict of numbers.")
        return metrics or {}

    return type(code.name, (given,), {"update": update, "name": code.name})
