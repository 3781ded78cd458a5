"""Experience as it was played, and how it becomes the samples that an update learns from.

`Credit` turns a `Rollout` into a `Batch`, by giving each action its advantage. That says how much
better than expected the action turned out.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from types import FunctionType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pong_pg.maths.advantages import CREDIT_INPUTS, CREDITS, gae, normalise, returns_from_start
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.schedules import Progress, rising_discount
from pong_pg.settings.declared import CreditOptions
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import Function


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

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*map(function, self))

    def take(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, slice) or not rows.is_cpu:
            return self.mapped(lambda column: column[rows])
        places = rows.numpy()  # NumPy gathers short rows several times as quickly
        return self.mapped(lambda column: torch.from_numpy(column.numpy().take(places, 0)))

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
        return map(self.take, self.minibatch_rows(size, epochs, rng, after_epoch))

    def minibatch_rows(
        self, size: int, epochs: int, rng: np.random.Generator, after_epoch: Callable[[], None]
    ) -> Iterator[Tensor | slice]:
        """The rows of each minibatch, for a caller that may not need to copy all their screens."""
        parts = math.ceil(len(self.actions) / size) if size else 1
        for _ in range(epochs):
            if parts == 1:
                yield slice(None)
            else:
                order = torch.from_numpy(rng.permutation(len(self.actions)))
                # The parts are equal, since a few left-over samples would make a noisy step.
                yield from order.to(self.actions.device).tensor_split(parts)
            after_epoch()


log = logging.getLogger(__name__)
NAMES = ("gae", "future", "from-start", *CREDITS)
DISCOUNT_NAMES = ("gamma", "discount_rate", "discount_factor")
LAMBDA_NAMES = ("lam", "lambda_", "lambd", "lmbda", "gae_lam")


class Credit(CreditOptions):
    progress = Progress(0, 0.0)

    @property
    def present_discount(self) -> float:
        return rising_discount(self.discount, self.final_discount, self.progress)

    def batch(self, rollout: Rollout, distribution: type[Distribution]) -> Batch:
        """The rollout with its advantages, and with steps and envs flattened into one axis."""
        usual = self.advantages(rollout)
        advantages = self.estimate(rollout) if self.function else usual
        table = Batch(
            inputs=rollout.inputs,
            actions=rollout.actions,
            old_logits=rollout.logits.contiguous(),
            old_log_probs=distribution(rollout.logits).log_prob(rollout.actions),
            advantages=normalise(advantages, self.normaliser),
            returns=usual + rollout.values,
            rewards=rollout.game_rewards,
        )
        return table.mapped(lambda column: column.flatten(0, 1))

    def advantages(self, rollout: Rollout) -> Tensor:
        """The advantages (T, N) by gae, future or from-start.

        If --credit names any other function, these are GAE's, and only the critic learns from them.
        """
        rewards, values, truncated = rollout.rewards, rollout.values, rollout.truncated
        ends, discount = self._ends(rollout), self.present_discount
        if self.credit == "from-start":
            return returns_from_start(rewards, ends | truncated, discount)
        # With a lambda of 1, GAE is just the future return minus the critic's value.
        lam = 1.0 if self.credit == "future" else self.gae_lambda
        return gae(rewards, values, rollout.next_values, ends, truncated, discount, lam)

    @cached_property
    def function(self) -> Function | None:
        """The function that --credit names, unless `advantages` already covers that name."""
        if self.credit in NAMES and self.credit not in CREDITS:
            return None
        return Function(self.credit, CREDITS, self.credit_options, "--credit-options")

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Tensor:
        """Call `function` with the inputs that it asks for, and return its advantages (T, N)."""
        assert self.function
        ends, rewards = self._ends(rollout), rollout.rewards
        available = {
            "rewards": rewards.clone(),  # it gets copies, so that it may change them in place
            "values": rollout.values.clone(),
            "next_values": rollout.next_values.clone(),
            "continues": (~(ends | rollout.truncated)).float(),
            "truncated": (rollout.truncated & ~ends).float(),
            "discount": self.present_discount,
            "gae_lambda": self.gae_lambda,
        }
        with self.function.running():
            inputs = {name: available[name] for name in self.function.inputs(CREDIT_INPUTS)}
            result = self.function.bound(**inputs)
            if isinstance(result, np.ndarray):
                result = result.copy()  # torch refuses an array that was reversed with [::-1]
            advantages = torch.as_tensor(result).to(rewards)
        if advantages.shape != rewards.shape:
            shapes = f"{tuple(rewards.shape)}, not {tuple(advantages.shape)}"
            raise RunError(f"{self.function.name} must return advantages (T, N): {shapes}.")
        return advantages

    def try_out(self, steps: int, num_envs: int, device: torch.device) -> None:
        """Call `function` on a made-up rollout, so that a mistake shows before any work."""
        assert self.function
        ones = torch.ones(steps, num_envs, device=device)
        never = ones < 0
        try:
            self.estimate(Rollout(ones, ones, ones, ones, ones, never, never, never, ones, ones))
        except RunError as error:
            raise InputError(str(error)) from error
        note_own_value(self.function, "discount", "--discount", DISCOUNT_NAMES)
        note_own_value(self.function, "gae_lambda", "--gae-lambda", LAMBDA_NAMES)

    def _ends(self, rollout: Rollout) -> Tensor:
        """Where credit stops for good: later rewards owe nothing to earlier actions."""
        return rollout.terminated | rollout.points if self.cut_at_points else rollout.terminated


def note_own_value(function: Function, ours: str, flag: str, other_names: Collection[str]) -> None:
    """Warn if a function has its own number, such as gamma, where it could ask for `ours`."""
    if ours in function.parameters:
        return
    names = list(function.parameters)
    body = function.bound.func
    if isinstance(body, FunctionType):
        names += body.__code__.co_varnames
        names += [name for name in body.__code__.co_names if name in body.__globals__]
    theirs = [name for name in names if name.lower() in other_names]
    if theirs and theirs[0] not in function.bound.keywords:
        log.warning(
            "Note: %s has its own %s, so %s does not reach it. If it should, use a parameter "
            "named %s instead.",
            function.name,
            theirs[0],
            flag,
            ours,
        )
