"""Experience: as it was played, and as the samples that an update learns from."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Rollout(NamedTuple):
    """T steps of N envs. Every tensor begins (T, N)."""

    inputs: Tensor
    actions: Tensor
    logits: Tensor
    rewards: Tensor
    """As the learner sees them: see the setting `rewards`."""
    game_rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    points: Tensor
    """A point of Pong ended here, or a life in another Atari game."""
    values: Tensor
    """0 without a critic."""
    next_values: Tensor
    """Of the state that each step led to, even where the episode then restarted."""


class Batch(NamedTuple):
    """Samples in any order. Every tensor begins (B,). Old is the policy that played them."""

    inputs: Tensor
    actions: Tensor
    old_logits: Tensor
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    """The critic's target."""
    rewards: Tensor

    def take(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, slice) or not rows.is_cpu:
            return Batch(*(column[rows] for column in self))
        places = rows.numpy()  # NumPy gathers short rows several times as quickly
        return Batch(*(torch.from_numpy(column.numpy().take(places, 0)) for column in self))

    def minibatches(
        self,
        size: int,
        epochs: int,
        rng: np.random.Generator,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> Iterator["Batch"]:
        """Every sample once an epoch, in a new order each time. Size 0 is all of them, in order."""
        count = len(self.actions)
        for _ in range(epochs):
            if size == 0 or size >= count:
                yield self
            else:
                order = torch.from_numpy(rng.permutation(count)).to(self.actions.device)
                # Equal parts, since a few left-over samples would make one very noisy step.
                yield from map(self.take, order.tensor_split(-(-count // size)))
            after_epoch()
