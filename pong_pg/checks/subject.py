"""A surrogate of either signature, as a map from a made-up rollout to a gradient."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.course.notebook import LEFT, RIGHT
from pong_pg.course.readers import blank_policy
from pong_pg.course.student import StudentSurrogate, has_course_signature
from pong_pg.maths import advantages
from pong_pg.maths.distributions import Categorical
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.rollouts.rollout import Batch
from pong_pg.support.errors import RunError, first_line
from pong_pg.training.config import Config
from pong_pg.training.setup import make_surrogate

STEPS, GAMES = 100, 6
DISCOUNT, EPSILON, ENTROPY_COEF = 0.98, 0.2, 0.01


@dataclass(frozen=True)
class Trial:
    """Arrays (STEPS, GAMES). `new` and `old` are probabilities of the action that was taken."""

    went_right: np.ndarray
    new: np.ndarray
    old: np.ndarray
    rewards: np.ndarray

    @staticmethod
    def on_policy(rewards: np.ndarray, seed: int = 0) -> "Trial":
        rng = np.random.default_rng(seed)
        chances = rng.uniform(0.15, 0.55, rewards.shape)  # leaves room for ratios up to 1.8
        return Trial(rng.random(rewards.shape) < 0.5, chances, chances, rewards)

    def at_ratio(self, ratios: np.ndarray) -> "Trial":
        return replace(self, new=self.old * ratios)

    def without_rewards(self) -> "Trial":
        return replace(self, rewards=np.zeros_like(self.rewards))

    def logits_of_right(self, taken: np.ndarray) -> Tensor:
        with np.errstate(divide="ignore"):
            logits = (np.log(taken) - np.log1p(-taken)).clip(-30, 30)
        return torch.tensor(np.where(self.went_right, logits, -logits), dtype=torch.float32)


class _Table(nn.Module):
    """A policy that looks its answer up: every pixel of a state holds the state's number."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__()
        self.logits = nn.Parameter(logits.flatten())

    def forward(self, states: Tensor) -> Tensor:
        return self.logits[states[..., 0, 0, 0].round().long()].sigmoid()[..., None]


class Subject:
    """`surrogate` is a name or FILE:FUNCTION; `settings` may hold its options and axes."""

    def __init__(self, surrogate: str, expect: str | None = None, **settings: Any) -> None:
        self.does_own_credit = has_course_signature(surrogate) or surrogate in NAMED_SURROGATES
        # A bare objective gets sound credit and no bonus, so that what is found is its own.
        axes = {"credit": "future", "normaliser": "per-step", "regulariser": "none"}
        size = {"num_envs": GAMES, "rollout_steps": STEPS, "discount": DISCOUNT}
        settings = ({} if self.does_own_credit else axes) | settings | size
        self.config = Config(preset="course", surrogate=surrogate, **settings)
        self.surrogate = own = make_surrogate(self.config, blank_policy())
        self.expect, self.heeds_epsilon = expect, True
        self.sign, own.progress = 1.0, 0.5

    def takes(self, setting: str) -> bool:
        """Whether it has a parameter for discount, epsilon or entropy_coef."""
        own = self.surrogate
        if isinstance(own, StudentSurrogate):
            return setting in own.settable
        return setting in own.inputs or (self.does_own_credit and setting == "discount")

    def gradient(
        self, trial: Trial, entropy_coef: float = ENTROPY_COEF, epsilon: float = EPSILON
    ) -> np.ndarray:
        """The derivative by each logit of the action that was taken."""
        table = _Table(trial.logits_of_right(trial.new))
        self.surrogate.epsilon, self.surrogate.entropy_coef = epsilon, entropy_coef
        total = self._evaluate(table, trial)
        try:
            (by_right,) = torch.autograd.grad(total, table.logits, materialize_grads=True)
        except RuntimeError as error:
            raise RunError(f"its gradient fails with {first_line(error)}") from error
        towards_taken = np.where(trial.went_right, 1, -1)
        return self.sign * towards_taken * by_right.view(trial.new.shape).numpy()

    def pushes(self, trial: Trial, epsilon: float = EPSILON, alone: bool = True) -> np.ndarray:
        """What the rewards add to the derivative by each taken action's log-probability.

        Unless `alone`, that is with whatever else the function adds, such as a penalty.
        """
        bonus = self.gradient(trial.without_rewards(), 0.0, epsilon) * alone
        earned = self.gradient(trial, 0.0, epsilon) - (bonus if np.isfinite(bonus).all() else 0)
        return earned / (1 - trial.new)

    def _evaluate(self, table: _Table, trial: Trial) -> Tensor:
        if isinstance(self.surrogate, StudentSurrogate):
            numbers = torch.arange(float(trial.new.size)).view(*trial.new.shape, 1, 1, 1)
            states = list(numbers.expand(-1, -1, 2, 80, 80))
            actions, old = np.where(trial.went_right, RIGHT, LEFT), trial.old.astype(np.float32)
            return self.surrogate.score(table, old, states, actions, trial.rewards)
        rewards = torch.from_numpy(trial.rewards)
        from_start = self.config.credit == "from-start"
        returns = advantages.returns_from_start if from_start else advantages.future_returns
        earned = returns(rewards, torch.zeros_like(rewards).bool(), self.surrogate.discount)
        advantage = advantages.normalise(earned, self.config.normaliser).flatten().float()
        actions_taken = torch.from_numpy(~trial.went_right).flatten().long()
        new, before = (
            nn.functional.pad(logits.view(-1, 1), (0, 1))
            for logits in (table.logits, trial.logits_of_right(trial.old))
        )
        old_log_probs = Categorical(before).log_prob(actions_taken)
        batch = Batch(new, actions_taken, before, old_log_probs, advantage, earned, rewards)
        return self.surrogate(Categorical(new), batch)
