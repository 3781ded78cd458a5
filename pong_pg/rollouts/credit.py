"""Credit assignment: from a rollout's rewards to each action's advantage."""

from functools import cached_property

import torch
from torch import Tensor

from pong_pg.maths.advantages import CREDIT_INPUTS, CREDITS, gae, normalise, returns_from_start
from pong_pg.maths.distributions import Distribution
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.declared import CreditOptions
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import Function

NAMES = ("gae", "future", "from-start", *CREDITS)


class Credit(CreditOptions):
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
        return Batch(*(column.flatten(0, 1) for column in table))

    def advantages(self, rollout: Rollout) -> Tensor:
        """(T, N). A critic learns from these, even where another estimator guides the policy."""
        rewards, values, truncated = rollout.rewards, rollout.values, rollout.truncated
        ends = self._ends(rollout)
        if self.credit == "from-start":
            return returns_from_start(rewards, ends | truncated, self.discount)
        lam = 1.0 if self.credit == "future" else self.gae_lambda  # GAE(1) is return minus value
        return gae(rewards, values, rollout.next_values, ends, truncated, self.discount, lam)

    @cached_property
    def function(self) -> Function | None:
        if self.credit in NAMES and self.credit not in CREDITS:
            return None
        return Function(self.credit, CREDITS, self.credit_options, "--credit-options")

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Tensor:
        assert self.function
        ends, rewards = self._ends(rollout), rollout.rewards
        available = dict(discount=self.discount, gae_lambda=self.gae_lambda) | {
            "rewards": rewards.clone(),  # copies, so that it may work in place
            "values": rollout.values.clone(),
            "next_values": rollout.next_values.clone(),
            "continues": (~(ends | rollout.truncated)).float(),
            "truncated": (rollout.truncated & ~ends).float(),
        }
        with self.function.running():
            result = self.function.bound(
                **{n: available[n] for n in self.function.inputs(CREDIT_INPUTS)}
            )
            advantages = torch.as_tensor(result).to(rewards)
        if advantages.shape != rewards.shape:
            shapes = f"{tuple(rewards.shape)}, not {tuple(advantages.shape)}"
            raise RunError(f"{self.function.name} must return advantages (T, N): {shapes}.")
        return advantages

    def try_out(self, steps: int, num_envs: int, device: torch.device) -> None:
        """On a made-up rollout, so that a mistake shows before any work."""
        ones = torch.ones(steps, num_envs, device=device)
        never = ones < 0
        try:
            self.estimate(Rollout(ones, ones, ones, ones, ones, never, never, never, ones, ones))
        except RunError as error:
            raise InputError(str(error)) from error

    def _ends(self, rollout: Rollout) -> Tensor:
        return rollout.terminated | rollout.points if self.cut_at_points else rollout.terminated
