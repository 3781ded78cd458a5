"""Experience: as it was played, and as the samples that an update learns from."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Rollout(NamedTuple):
    """What happened in T steps of N envs. Every tensor's shape begins (T, N)."""

    inputs: Tensor
    """The observations, in the form that the network reads."""
    actions: Tensor
    logits: Tensor
    rewards: Tensor
    """The rewards to learn from, after --rewards has changed their scale."""
    game_rewards: Tensor
    terminated: Tensor
    """The episode came to its real end on this step."""
    truncated: Tensor
    """A time limit cut the episode short on this step."""
    points: Tensor
    """A point of Pong ended here, or a life in another Atari game."""
    values: Tensor
    """The critic's prediction of the return from each state; 0 if there is no critic."""
    next_values: Tensor
    """The same for the state that each step led to, even if the episode then restarted."""


class Batch(NamedTuple):
    """B samples, in any order. "Old" means by the policy that played them."""

    inputs: Tensor
    actions: Tensor
    old_logits: Tensor
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    """What the critic should have predicted."""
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
        """Yield every sample once in each epoch, in shuffled parts of at most `size`.

        A size of 0, or one that holds them all, yields the whole batch, in order.
        """
        count = len(self.actions)
        for _ in range(epochs):
            if size == 0 or size >= count:
                yield self
            else:
                order = torch.from_numpy(rng.permutation(count)).to(self.actions.device)
                # The parts are equal, since a few left-over samples would make a noisy step.
                yield from map(self.take, order.tensor_split(math.ceil(count / size)))
            after_epoch()
