"""The numbers that an update reports, which become columns of metrics.csv.

The second half is --measure, which adds how noisy the gradient is, and how far the probability
ratios spread. Measuring changes nothing else in a run.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pong_pg.maths.distributions import Distribution
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.support.errors import RunError

Metrics = dict[str, Any]

# The training loop writes these columns, whatever the algorithm is.
OF_THE_RUN = {"update", "steps", "frames", "games", "seconds", "steps_per_second"}
OF_THE_RUN |= {"expected_score", "score", "window_score", "points_won", "rally_steps"}
# Our algorithms add some of these.
BUILT_IN = OF_THE_RUN | {"entropy", "explained_variance", "policy_loss", "value_loss", "grad_norm"}
BUILT_IN |= {"kl", "clip_fraction", "step_accepted", "step_fraction", "gradient_steps"}
BUILT_IN |= {"kl_weight", "search_std"}
# --measure adds these, and one RATIO_SPREAD column for each epoch, numbered from 1.
NOISE = {
    "gradient_variance": "Variance of one game's gradient",
    "gradient_agreement": "Agreement of two halves' gradients",
}
RATIO_SPREAD = "ratio_spread_"

STEPS_TO_AVERAGE = 140  # this is four of Pong's shortest rallies
MAX_GROUPS = 16  # each group of envs costs a backward pass, and more of them would add little
SAMPLES_AT_ONCE = 4096


def spread_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(rf"{RATIO_SPREAD}\d+", name)]


def own_columns(names: Collection[str]) -> list[str]:
    """The columns that a user's code has added."""
    ours = {*BUILT_IN, *NOISE, *spread_columns(names)}
    return [name for name in names if name not in ours]


def without_lockstep(column: ArrayLike, rollout_steps: int) -> np.ndarray:
    """A column of a run on Pong, as a moving average that is fit to be plotted.

    All envs start together, so one short rollout holds only serves and another only misses. That
    puts waves into every column, which say nothing about the policy. Empty cells stay empty.
    """
    values = np.asarray(column, float)
    window = np.ones(math.ceil(STEPS_TO_AVERAGE / rollout_steps))
    if len(values) < len(window):
        return values
    known = np.isfinite(values)
    sums = np.convolve(np.where(known, values, 0), window, "same")
    counts = np.convolve(known, window, "same")
    return np.where(known, sums / np.maximum(counts, 1), np.nan)


def averaged(steps: Iterable[Metrics]) -> Metrics:
    """Each metric's mean over an update's gradient steps. Values of None are left out."""
    columns: dict[str, list[float]] = {}
    for step in steps:
        for name, value in step.items():
            values = columns.setdefault(name, [])
            if value is not None:
                values.append(value)
    return {name: fmean(values) if values else None for name, values in columns.items()}


def as_columns(metrics: Mapping[str, Any], taken: set[str]) -> Metrics:
    """Turn metrics into plain numbers. A name that we use ourselves gets own_ before it."""
    columns = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w ./-]{0,59}", name):
            raise RunError(f"a metric's name must be short, plain words, not {name!r}.")
        # history.json keeps its format_version beside the columns.
        is_ours = name in taken or name in (*NOISE, "format_version") or spread_columns([name])
        columns[f"own_{name}" if is_ours else name] = _as_number(name, value)
    return columns


def _as_number(name: str, value: Any) -> float | None:
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, int | float | None):
        return value
    try:
        return torch.as_tensor(value).detach().float().mean().item()
    except (TypeError, ValueError, RuntimeError):
        raise RunError(f"the metric {name} must be a number or a tensor.") from None


def gradient_noise(estimates: Tensor) -> tuple[float, float | None]:
    """The variance and the agreement of K independent estimates (K, weights) of one gradient.

    The variance is that of one estimate, summed over the weights. The agreement is the correlation
    between the means, a and b, of two halves of the estimates: E[a.b] / E[a.a]. It is 1 if there is
    no noise, near 0 if there is nothing but noise, and None if every estimate is 0.
    """
    estimates = estimates.double()
    variance = estimates.var(0).sum().item()
    squared_length = estimates.mean(0).square().sum().item()
    noise = variance / len(estimates)  # this is the variance of their mean
    if squared_length + noise == 0:
        return variance, None
    return variance, (squared_length - noise) / (squared_length + noise)


class Meter:
    """Takes the measurements of --measure, before and during each update."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._metrics: Metrics = {}
        self._batch: Batch | None = None
        self._epochs = 0

    def before_learning(self, batch: Batch, num_envs: int) -> None:
        """Estimate the policy gradient from each group of envs by itself, and compare them."""
        # A group's size is even, because in self-play two envs are the two sides of one game.
        group_size = 2 * math.ceil(num_envs / (2 * MAX_GROUPS)) if num_envs >= 4 else 1
        places = torch.arange(len(batch.actions), device=batch.actions.device).view(-1, num_envs)
        whole_groups = places.split(group_size, 1)[: num_envs // group_size]
        estimates = []
        for rows in whole_groups:
            samples = batch.take(rows.flatten())
            with torch.enable_grad():
                objective = (samples.advantages * self._log_probs(samples)).mean()
            estimates.append(flat_gradient(objective, self.policy.actor_parameters()))
        variance, agreement = gradient_noise(torch.stack(estimates).cpu())
        variance_of_one_env = group_size * variance
        self._metrics = {"gradient_variance": variance_of_one_env, "gradient_agreement": agreement}
        self._batch = batch
        self._epochs = 0

    @torch.no_grad()
    def after_epoch(self) -> None:
        """Measure the standard deviation of the ratio over the whole rollout."""
        if self._batch is None:
            return
        ratios = []
        for start in range(0, len(self._batch.actions), SAMPLES_AT_ONCE):
            samples = self._batch.take(slice(start, start + SAMPLES_AT_ONCE))
            ratios.append((self._log_probs(samples) - samples.old_log_probs).exp())
        self._epochs += 1
        self._metrics[f"{RATIO_SPREAD}{self._epochs}"] = torch.cat(ratios).std(correction=0).item()

    def read(self) -> Metrics:
        """The measurements of an update that is over. One without epochs counts as one epoch."""
        if self._epochs == 0:
            self.after_epoch()
        return self._metrics

    def _log_probs(self, samples: Batch) -> Tensor:
        # A user's network may draw random numbers, and the run must not notice that it has.
        gpus = [samples.inputs.device] if samples.inputs.is_cuda else []
        with torch.random.fork_rng(devices=gpus):
            logits, _ = self.policy(samples.inputs)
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
