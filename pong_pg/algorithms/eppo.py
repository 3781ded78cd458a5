"""Episodic PPO: PPO on a one-step problem whose action is a whole set of policy weights.

It keeps a Gaussian distribution over the weights, and draws one set of them for each env. Each set
plays one episode, always taking its likeliest action, and its advantage is that episode's
standardised return. The ratio is between the new and old probability densities of the weights, so
no gradient ever passes through the network. With --context, the Gaussian's mean also depends,
linearly, on the episode's first observation.

Training improves the mean return of the drawn weights, but what is saved is the Gaussian's mean.
Narrowing the Gaussian over the run brings the two together.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics, averaged
from pong_pg.games.game import Envs
from pong_pg.maths.advantages import future_returns, normalise
from pong_pg.maths.distributions import Gaussian
from pong_pg.maths.schedules import Progress
from pong_pg.networks.network import as_floats
from pong_pg.networks.policy import Behaviour, Policy, network_class
from pong_pg.rollouts.collector import Collector
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.declared import EpisodicPPOOptions, RolloutOptions
from pong_pg.support.errors import InputError

MAX_SEARCHED_NUMBERS = 2_000_000
_SMALLER = "Use --network pong-tiny on Pong, mlp-tiny on vectors, or a small network of your own."


class SearchDistribution(nn.Module):
    """Gives the means and log standard deviations of the weights, for each of B contexts (B, c).

    Without --context, c is 0.
    """

    def __init__(self, weights: Tensor, std: float, context_size: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(weights)
        self.log_std = nn.Parameter(torch.full_like(weights, math.log(std)))
        self.slope = nn.Parameter(weights.new_zeros(len(weights), context_size))

    def forward(self, contexts: Tensor) -> Tensor:
        mean = self.mean + contexts @ self.slope.T
        return torch.cat([mean, self.log_std.expand_as(mean)], -1)


class EpisodicPPO(Algorithm, name="eppo"):
    Options = EpisodicPPOOptions
    reuses_samples = True

    def __post_init__(self) -> None:
        weights = parameters_to_vector(self.policy.actor_parameters()).detach()
        self.context_size = self.policy.blank_input().numel() if self.options.context else 0
        _check_size(len(weights), self.context_size)
        self.search = SearchDistribution(weights, self.options.search_std, self.context_size)
        self.population = Population(self.policy, self.draw)
        self.narrowed = 0.0  # the share of the narrowing that has been applied, from 0 to 1
        super().__post_init__()

    def make_collector(self, envs: Envs, options: RolloutOptions) -> Collector:
        _check_size(len(self.search.mean), envs.num_envs)
        if self.options.context:  # nothing can be learned about contexts that are all the same
            options = replace(options, same_starts=False)
        behaviour = Behaviour(self.population, greedy=True)
        discount = self.credit.discount
        return EpisodeCollector(envs, self.policy, behaviour, options, discount, self.rng)

    def merit(self, score: float | None, updates: int) -> float:
        """The scores are those of the sampled weights, so the newest mean counts as the best."""
        return updates

    def draw(self, first_inputs: Tensor) -> Tensor:
        """The weights that are to play each env: (N, weights)."""
        logits = self.search(self.contexts(first_inputs)).cpu().numpy()
        return torch.from_numpy(Gaussian.choose(logits, self.rng)).to(first_inputs.device)

    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        options, optimisation = self.options, self.optimisation
        batch = self.episodes(rollout)
        # A narrower search takes shorter steps, or each would land far outside its samples.
        learning_rate = optimisation.scheduled(optimisation.lr, progress)
        learning_rate *= options.search_narrowing**self.narrowed
        steps: list[Metrics] = []
        for samples in batch.minibatches(optimisation.minibatch_size, options.epochs, self.rng):
            new = Gaussian(self.search(samples.inputs))
            if steps and 0 < options.stop_kl < self.distance(new, samples)["kl"]:
                break
            loss = -self.surrogate(new, samples)
            norm = self.optimiser.step(loss, learning_rate)
            steps.append({"policy_loss": loss.item(), "grad_norm": norm})

        with torch.no_grad():
            vector_to_parameters(self.search.mean.clone(), self.policy.actor_parameters())
            metrics = averaged(steps) | self.distance(Gaussian(self.search(batch.inputs)), batch)
            metrics["entropy"] = Gaussian(batch.old_logits).entropy().mean().item()
            # Extending a run lowers its fraction, and so widens the search again.
            before = self.narrowed
            self.narrowed = min(1, progress.fraction + progress.share)
            self.search.log_std.add_((self.narrowed - before) * math.log(options.search_narrowing))
            metrics["search_std"] = self.search.log_std.exp().mean().item()
        return metrics | self.surrogate.adapt(metrics["kl"])

    @torch.no_grad()
    def episodes(self, rollout: Rollout) -> Batch:
        """One sample for each env: its context, the weights that played it, and their return."""
        drawn = self.population.disband()
        ends = rollout.terminated | rollout.truncated
        returns = future_returns(rollout.rewards, ends, self.credit.present_discount)[0]
        advantages = normalise(returns[None], self.credit.normaliser)[0]
        contexts = self.contexts(rollout.inputs[0])
        old = self.search(contexts)
        old_log_probs = Gaussian(old).log_prob(drawn)
        return Batch(contexts, drawn, old, old_log_probs, advantages, returns, returns)

    def contexts(self, first_inputs: Tensor) -> Tensor:
        return context_of(first_inputs)[:, : self.context_size]

    def context(self) -> Tensor | None:
        return self.search.slope if self.context_size else None

    def trained_parameters(self) -> list[nn.Parameter]:
        return list(self.search.parameters())

    def state_dict(self) -> dict[str, Any]:
        own = {"search": dict(self.search.state_dict()), "narrowed": self.narrowed}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.search.load_state_dict(state["search"])
        self.narrowed = state.get("narrowed", 0.0)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if not network_class(config.network).searchable:
            yield f"the {config.network} network has too many weights for eppo. {_SMALLER}"
        if config.critic != "none":
            yield "eppo has no critic. Use --critic none."
        if config.measure:
            yield "--measure is of gradients through actions, and eppo has none. Leave it out."
        if config.num_envs < 2:
            yield "eppo compares episodes with each other. Use --num-envs 2 or more."
        if not config.fresh_rollouts or config.cut_at_points or config.credit != "future":
            yield (
                "eppo judges each sample by one episode's whole return. Use --fresh-rollouts, "
                "--no-cut-at-points and --credit future."
            )


class EpisodeCollector(Collector):
    """Only each env's first episode counts, and a rollout ends once all of those have ended."""

    def may_stop(self, has_ended: np.ndarray) -> bool:
        return bool(has_ended.all())

    def collect(self) -> Rollout:
        rollout = super().collect()
        ends = rollout.terminated | rollout.truncated
        in_first_episode = ends.cumsum(0) == ends
        return rollout._replace(
            game_rewards=rollout.game_rewards * in_first_episode,
            terminated=rollout.terminated & in_first_episode,
            truncated=rollout.truncated & in_first_episode,
        )


class Population:
    """Many versions of one policy, each playing its own env, which are computed in one batch.

    `draw` turns the first inputs that it sees (N, ...) into each env's weights (N, weights).
    """

    def __init__(self, policy: Policy, draw: Callable[[Tensor], Tensor]) -> None:
        self.policy = policy
        self.draw = draw
        self._all_logits = vmap(self._logits)
        self._weights: dict[str, Tensor] = {}

    def __call__(self, inputs: Tensor) -> tuple[Tensor, None]:
        if not self._weights:
            self._drawn = self.draw(inputs)
            actor = self.policy.actor_parameters()
            names = {parameter: name for name, parameter in self.policy.named_parameters()}
            parts = self._drawn.split([parameter.numel() for parameter in actor], dim=1)
            for parameter, part in zip(actor, parts, strict=True):
                self._weights[names[parameter]] = part.reshape(-1, *parameter.shape).contiguous()
        # A population of one may be asked about many inputs at once.
        weights = {n: w.expand(len(inputs), *w.shape[1:]) for n, w in self._weights.items()}
        return self._all_logits(weights, inputs), None

    def disband(self) -> Tensor:
        """Return the weights that have played. The next call draws new ones."""
        self._weights = {}
        return self._drawn

    def _logits(self, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        return functional_call(self.policy, weights, inputs[None], tie_weights=False)[0][0]


def with_context(policy: Policy, slope: Tensor) -> Population:
    """A trained policy whose weights shift with each episode's first input, by `slope`."""
    mean = parameters_to_vector(policy.actor_parameters())
    return Population(policy, lambda inputs: mean + context_of(inputs) @ slope.T)


def context_of(first_inputs: Tensor) -> Tensor:
    """Turn first inputs into contexts (B, c), whose numbers lie between -1 / c and 1 / c.

    At that scale, a step in the slope moves a weight no further than a step in its mean does.
    """
    flat = as_floats(first_inputs).flatten(1).float()
    return flat.tanh() / flat.shape[1]


def _check_size(weights: int, copies: int) -> None:
    if weights * copies > MAX_SEARCHED_NUMBERS:
        raise InputError(f"{weights:,} weights are too many for eppo to search here. {_SMALLER}")
