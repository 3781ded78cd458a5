"""The numbers that an update reports, which become columns of metrics.csv.

How far independent estimates of one gradient can be trusted.

--measure: how noisy the gradient is, and how far the ratio spreads. It changes nothing.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from pong_pg.maths.distributions import Distribution
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.credit import Credit
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.support.errors import RunError

Metrics = dict[str, Any]
OF_THE_RUN = {"update", "steps", "frames", "games", "seconds", "steps_per_second"}
OF_THE_RUN |= {"score", "window_score", "points_won", "rally_steps"}
BUILT_IN = OF_THE_RUN | {"entropy", "explained_variance", "policy_loss", "value_loss", "grad_norm"}
BUILT_IN |= {"kl", "clip_fraction", "step_accepted", "step_fraction", "gradient_steps"}
BUILT_IN |= {"kl_weight", "search_std"}
RATIO_SPREAD = "ratio_spread_"  # and then the epoch, from 1
NOISE = {
    "gradient_variance": "Variance of one game's gradient",
    "gradient_agreement": "Agreement of two halves' gradients",
}


def spread_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(rf"{RATIO_SPREAD}\d+", name)]


def own_columns(names: Collection[str]) -> list[str]:
    """Those that a user's code has added."""
    ours = {*BUILT_IN, *NOISE, *spread_columns(names)}
    return [name for name in names if name not in ours]


def averaged(steps: Iterable[Metrics]) -> Metrics:
    """Each metric's mean over an update's gradient steps."""
    columns: dict[str, list[float]] = defaultdict(list)
    for step in steps:
        for name, value in step.items():
            columns[name] += [value] * (value is not None)
    return {name: fmean(values) if values else None for name, values in columns.items()}


def as_columns(metrics: Mapping[str, Any], taken: set[str]) -> Metrics:
    """Metrics as plain numbers. A name that is `taken` gets own_ before it."""
    columns = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w ./-]{0,59}", name):
            raise RunError(f"a metric's name must be short, plain words, not {name!r}.")
        if not isinstance(value, int | float | None):
            try:
                value = torch.as_tensor(value).detach().float().mean().item()
            except (TypeError, ValueError, RuntimeError):
                raise RunError(f"the metric {name} must be a number or a tensor.") from None
        columns[f"own_{name}" if name in taken else name] = +value if value is not None else None
    return columns


def gradient_noise(estimates: Tensor) -> tuple[float, float | None]:
    """Of K estimates (K, weights): one's variance, summed over weights, and their agreement.

    Agreement is the correlation between the means of two halves of them, E[a.b] / E[a.a]. It is 1
    if there is no noise, near 0 if there is nothing else, and None if every estimate is 0.
    """
    estimates = estimates.double()
    variance = estimates.var(0).sum().item()
    length, noise = estimates.mean(0).square().sum().item(), variance / len(estimates)
    return variance, (length - noise) / (length + noise) if length + noise else None


GROUPS = 16  # of games. Each costs a backward pass, and more would add little


class Meter:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._metrics = policy, Metrics()
        self._batch: Batch | None = None
        self._epochs = 0

    def before_learning(self, batch: Batch, num_envs: int) -> None:
        """Estimates the policy gradient from each group of games by itself."""
        # An even number, since in self-play two envs are one game.
        games = 2 * -(-num_envs // (2 * GROUPS)) if num_envs >= 4 else 1
        places = torch.arange(len(batch.actions), device=batch.actions.device).view(-1, num_envs)
        estimates = []
        for rows in places.split(games, 1)[: num_envs // games]:
            samples = batch.take(rows.flatten())
            with torch.enable_grad():
                objective = (samples.advantages * self._log_probs(samples)).mean()
            estimates.append(flat_gradient(objective, self.policy.actor_parameters()))
        variance, agreement = gradient_noise(torch.stack(estimates).cpu())
        self._metrics = {"gradient_variance": games * variance, "gradient_agreement": agreement}
        self._batch, self._epochs = batch, 0

    @torch.no_grad()
    def after_epoch(self) -> None:
        if (batch := self._batch) is not None:
            parts = (batch.take(slice(at, at + 4096)) for at in range(0, len(batch.actions), 4096))
            ratio = torch.cat([(self._log_probs(p) - p.old_log_probs).exp() for p in parts])
            self._epochs += 1
            self._metrics[f"{RATIO_SPREAD}{self._epochs}"] = ratio.std(correction=0).item()

    def read(self) -> Metrics:
        """Once an update is over. One that has no epochs counts as a single one."""
        if not self._epochs:
            self.after_epoch()
        return self._metrics

    def _log_probs(self, samples: Batch) -> Tensor:
        with torch.random.fork_rng(devices=[samples.inputs.device] * samples.inputs.is_cuda):
            logits, _ = self.policy(samples.inputs)  # a user's network may draw random numbers
        return self.policy.distribution(logits).log_prob(samples.actions)


class MeasuredCredit(Credit):
    """Shows a meter the very batch that the algorithm learns from, whichever algorithm it is."""

    def __init__(self, credit: Credit, meter: Meter) -> None:
        super().__init__(**asdict(credit))
        self.meter = meter

    def batch(self, rollout: Rollout, distribution: type[Distribution]) -> Batch:
        batch = super().batch(rollout, distribution)
        self.meter.before_learning(batch, rollout.rewards.shape[1])
        return batch
