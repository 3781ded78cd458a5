"""What the training loop asks of an algorithm, and the parts that most algorithms share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from pong_pg.algorithms.filters import filters_for
from pong_pg.algorithms.metrics import MeasuredCredit, Metrics
from pong_pg.algorithms.optimiser import Optimiser
from pong_pg.algorithms.surrogate import Surrogate
from pong_pg.games.game import Envs
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.objectives import limits_the_ratio
from pong_pg.maths.schedules import Progress
from pong_pg.networks.policy import Behaviour, Policy
from pong_pg.rollouts.collector import Collector, CompiledCollector
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.settings.declared import Optimisation, RolloutOptions
from pong_pg.support.errors import InputError


@dataclass(frozen=True)
class NoOptions:
    """The options of an algorithm that has none."""


@dataclass
class Algorithm(ABC):
    """A subclass needs only an `update`. docs/own-ideas.md describes what else it may have."""

    policy: Policy
    credit: Credit
    surrogate: Surrogate
    optimisation: Optimisation
    options: Any
    """Its `Options`, with this run's values."""
    rng: np.random.Generator

    name: ClassVar[str]
    Options: ClassVar[Any] = NoOptions
    """A frozen dataclass. A field that is named like a setting gets that setting's value."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """A user's class may change the recipe's values here, as in {"lr": 0.01}."""
    is_users: ClassVar[bool] = False
    reuses_samples: ClassVar[bool] = False
    """Whether the policy takes several steps on one rollout, so that the ratio leaves 1."""

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        if name:
            cls.name = name

    def __post_init__(self) -> None:
        policy, own = self.policy, self.optimisation
        matrices = policy.hidden_matrices() if own.optimiser == "muon" else []
        filters = filters_for(policy, own.smoothing, own.centring)

        def optimiser_of(parameters: list[nn.Parameter]) -> Optimiser:
            return Optimiser(
                parameters, own.max_grad_norm, matrices, policy.pool, own.weight_decay, filters
            )

        self.optimiser = optimiser_of(self.trained_parameters())
        self.critic_optimiser = optimiser_of(policy.critic_parameters())

    @abstractmethod
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        """Learn from a rollout. The numbers that it returns become columns of metrics.csv."""

    def make_collector(self, envs: Envs, options: RolloutOptions) -> Collector:
        """Make what plays this algorithm's rollouts."""
        behaviour = Behaviour(self.policy)
        can_compile = CompiledCollector.can_play(envs, self.policy, behaviour)
        kind = CompiledCollector if can_compile else Collector
        return kind(envs, self.policy, behaviour, options, self.credit.discount, self.rng)

    def merit(self, score: float | None, updates: int) -> float | None:
        """The number that policy-best.pt is chosen by, given the recent training score."""
        return score

    def trained_parameters(self) -> list[nn.Parameter]:
        """The weights that `self.optimiser` moves: the policy's, and a shared critic's."""
        critic = self.policy.critic_parameters() if self.policy.critic == "shared" else []
        return self.policy.actor_parameters() + critic

    def after_epoch(self) -> None:
        """Call this after each pass over a rollout, so that --measure can look at the ratios."""
        if isinstance(self.credit, MeasuredCredit):
            self.credit.meter.after_epoch()

    def context(self) -> Tensor | None:
        """What to save with a policy whose weights depend on an episode's first observation."""
        return None

    def fit_critic(self, batch: Batch, progress: Progress) -> Metrics:
        """Train the critic alone to predict the returns. The policy does not move."""
        optimisation = self.optimisation
        learning_rate = optimisation.scheduled(optimisation.critic_lr, progress)
        size, epochs = optimisation.minibatch_size, optimisation.critic_epochs
        losses = []
        for samples in batch.minibatches(size, epochs, self.rng):
            loss = mse_loss(self.policy.value(samples.inputs), samples.returns)
            self.critic_optimiser.step(loss, learning_rate)
            losses.append(loss.item())
        return {"value_loss": fmean(losses)}

    @torch.no_grad()
    def distance(self, new: Distribution, samples: Batch) -> Metrics:
        """How far `new` is from the policy that played these samples.

        Gives the mean KL divergence, and the share of ratios that are outside the clip range.
        """
        ratio = (new.log_prob(samples.actions) - samples.old_log_probs).exp()
        clipped = (ratio - 1).abs() > self.surrogate.epsilon
        kl = type(new)(samples.old_logits).kl(new)
        return {"kl": kl.mean().item(), "clip_fraction": clipped.float().mean().item()}

    @torch.no_grad()
    def distance_moved(self, batch: Batch) -> Metrics:
        """The `distance` that an update went. To save time, it looks at only some samples."""
        stride = max(7, len(batch.actions) // 1000)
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
    def all_defaults(cls) -> dict[str, Any]:
        """The `defaults` of this class, over those of its parents."""
        merged: dict[str, Any] = {}
        for ancestor in reversed(cls.__mro__):
            merged |= vars(ancestor).get("defaults", {})
        if not all(isinstance(name, str) for name in merged):
            raise InputError(f'write the defaults of {cls.name} as a plain dict: {{"lr": 0.01}}.')
        return merged

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons, if any, why it cannot work with the rest of a run's Config."""
        if not cls.reuses_samples and limits_the_ratio(config.objective):
            yield (
                f"{cls.name} takes one step for each rollout, at ratio 1, where {config.objective} "
                "limits nothing. Use --algo ppo, or --surrogate ratio or logprob."
            )
