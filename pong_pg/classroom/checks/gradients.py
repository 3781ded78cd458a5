"""Calls a surrogate or a credit function on made-up rollouts, and measures what it gives.

A surrogate is measured by its pushes. A sample's push is how strongly the rewards make the
gradient raise the log-probability of the action that was taken. For a correct surrogate, before
the policy has moved, each push is proportional to that sample's advantage.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.algorithms.surrogate import has_course_signature
from pong_pg.classroom.course.notebook import LEFT, RIGHT
from pong_pg.classroom.course.readers import blank_policy
from pong_pg.classroom.course.student import StudentSurrogate
from pong_pg.maths import advantages
from pong_pg.maths.distributions import Categorical
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.support.errors import RunError, first_line
from pong_pg.training.code import read_settings
from pong_pg.training.config import Config, settle
from pong_pg.training.trainer import make_surrogate
from pong_pg.usercode.loading import Function

STEPS = 100
ENVS = 6
DISCOUNT = 0.98
EPSILON = 0.2
ENTROPY_COEF = 0.01
MAX_DRAWS = 64  # the most calls that we average, for a function that uses random numbers
OTHER_CHANCES = 16  # the probabilities at which we try a sample that was left out for its own
NO_CLIP = 1e3

_SCREENS = (2, 80, 80)
_FIRST_STATE = 1000  # states are numbered from here, so that no rescaled screen passes for one


class CannotJudge(RunError):
    """We could not run the function as its author meant it, so it gets no mark."""


@dataclass(frozen=True)
class MadeUpRollout:
    """Arrays (STEPS, ENVS). `new` and `old` are probabilities of the action that was taken."""

    went_right: np.ndarray
    new: np.ndarray
    old: np.ndarray
    rewards: np.ndarray

    @staticmethod
    def on_policy(rewards: np.ndarray, seed: int = 0) -> "MadeUpRollout":
        """Random actions and probabilities, with the new policy still equal to the old one."""
        rng = np.random.default_rng(seed)
        chances = rng.uniform(0.15, 0.55, rewards.shape)  # this leaves room for ratios up to 1.8
        return MadeUpRollout(rng.random(rewards.shape) < 0.5, chances, chances, rewards)

    def at_ratio(self, ratios: np.ndarray) -> "MadeUpRollout":
        return replace(self, new=self.old * ratios)

    def with_other_chances(self, seed: int) -> "MadeUpRollout":
        """The same actions and rewards, from a policy that gave them other probabilities."""
        other = MadeUpRollout.on_policy(self.rewards, 1000 + seed)
        return replace(other, went_right=self.went_right)

    def without_rewards(self) -> "MadeUpRollout":
        return replace(self, rewards=np.zeros_like(self.rewards))

    def logits_of_right(self, taken: np.ndarray) -> Tensor:
        """The logits of RIGHT that give the taken actions these probabilities."""
        with np.errstate(divide="ignore"):
            logits = (np.log(taken) - np.log1p(-taken)).clip(-30, 30)
        return torch.tensor(np.where(self.went_right, logits, -logits), dtype=torch.float32)


def ordinary_rewards(seed: int = 0) -> np.ndarray:
    """A point now and then and, as in real play, none in the last few steps."""
    rng = np.random.default_rng(seed)
    rewards = rng.choice([-1.0, 0.0, 1.0], (STEPS, ENVS), p=[0.05, 0.9, 0.05])
    rewards[-3:] = 0
    return rewards


def close(a: np.ndarray, b: np.ndarray, tolerance: float = 0.05) -> bool:
    return bool(np.linalg.norm(a - b) <= tolerance * max(np.linalg.norm(a), np.linalg.norm(b)))


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    """1 if the two point the same way, and -1 if they point opposite ways."""
    return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300))


class LookupPolicy(nn.Module):
    """A policy with one parameter for each state. Every pixel of a state holds its number."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__()
        self.logits = nn.Parameter(logits.flatten())
        # `pong_utils` calls a policy that has a hook as it is. For any other, it would load the
        # compiled twin, and those seconds would count against the student's time limit.
        self.register_forward_pre_hook(lambda *_: None)

    def forward(self, states: Tensor, *others: Any, **named: Any) -> Tensor:
        is_screens = isinstance(states, Tensor) and states.shape[-3:] == _SCREENS
        if not is_screens or others or named:
            raise CannotJudge(
                "it calls the policy with something other than screens (B, 2, 80, 80), so it needs "
                "a network of its own. We check with one like the course's."
            )
        numbers = states[..., 0, 0, 0] - _FIRST_STATE
        indices = numbers.long()
        if not torch.equal(numbers, indices.clamp(0, len(self.logits) - 1).to(numbers)):
            raise CannotJudge(
                "it changes the screens before the policy sees them. Our made-up policy only knows "
                "them as they are."
            )
        return self.logits[indices].sigmoid()[..., None]


class _Watched(partial[Any]):
    """A function that remembers its last result, and reports each time that it returns."""

    on_return: Callable[[], None]
    result: Any = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        self.result = None
        self.result = super().__call__(*arguments, **keywords)
        self.on_return()
        return self.result


def _watch(function: Function, on_return: Callable[[], None]) -> _Watched:
    watched = _Watched(function.bound.func, **function.bound.keywords)
    watched.on_return = on_return
    function.bound = watched
    return watched


def _describe(result: Any) -> str:
    shape = f" of shape {tuple(result.shape)}" if hasattr(result, "shape") else ""
    return f"a {type(result).__name__}{shape}"


class FunctionUnderTest:
    """A surrogate in our signature or the course's, as a map from a rollout to a gradient.

    `surrogate` is a name or FILE:FUNCTION, and `settings` may hold its options.
    """

    def __init__(
        self, surrogate: str, on_return: Callable[[], None] = lambda: None, **settings: Any
    ) -> None:
        self.does_own_credit = has_course_signature(surrogate) or surrogate in NAMED_SURROGATES
        if not self.does_own_credit:
            # It gets sound advantages and no entropy bonus, so whatever we find is its own doing.
            sound = {"credit": "future", "normaliser": "per-step", "regulariser": "none"}
            settings = sound | settings
        settings |= {"num_envs": ENVS, "rollout_steps": STEPS, "discount": DISCOUNT}
        # The checks use these settings themselves, whether or not the function reads them.
        asked = read_settings({"preset": "course", "surrogate": surrogate} | settings)
        self.config = Config.restored(*settle(asked))
        self.surrogate = make_surrogate(self.config, blank_policy())
        self.surrogate.progress = 0.5
        self.function = self.surrogate.function
        self._watched = _watch(self.function, on_return)
        self.sign = 1.0  # it becomes -1 if the function turns out to return a loss
        self._draws = 1
        self._picks_by_probability = False
        self._known: dict[tuple[Any, ...], np.ndarray] = {}  # the rules often ask the same again
        self._rng = np.random.default_rng(0)

    def takes(self, setting: str) -> bool:
        """Whether it has a parameter for discount, epsilon or entropy_coef."""
        if isinstance(self.surrogate, StudentSurrogate):
            return setting in self.surrogate.settable
        return setting in self.surrogate.inputs or (self.does_own_credit and setting == "discount")

    def allow_for_dropped_samples(self) -> bool:
        """Finds out whether it uses only some samples in a call, and if so averages several calls.

        Returns whether we then get a steady gradient for every sample, as the rules assume.
        """

        def measure(seed: int, other_chances: bool = False, epsilon: float = EPSILON) -> np.ndarray:
            # Every step is rewarded, so a sample with no gradient has been left out. The first and
            # last steps do not count, because a mistake of one step also leaves them with none.
            rewards = np.random.default_rng(seed).normal(size=(STEPS, ENVS))
            rollout = MadeUpRollout.on_policy(rewards, seed)
            if other_chances:
                rollout = rollout.with_other_chances(seed)
            self._known.clear()
            return self.gradient(rollout, 0.0, epsilon)[2:-2]

        first = measure(seed=0)
        kept = float(np.mean(first != 0))
        if not np.isfinite(first).all() or kept == 0:
            return True  # the rules will report this
        if close(first, measure(seed=0), 0.001):
            if kept == 1:
                return True
            # With no limit to the ratio, a sample cannot be left out by being wrongly clipped.
            unclipped = measure(seed=0, epsilon=NO_CLIP)
            other = measure(seed=0, other_chances=True, epsilon=NO_CLIP)
            if not np.array_equal(unclipped == 0, other == 0):
                # `slopes` takes medians, which overlook only a few samples.
                self._picks_by_probability = kept > 0.9
                return self._picks_by_probability
            # A sample may have no gradient because of its values, as when it is wrongly clipped,
            # and the rules can judge that. They cannot judge steps or envs that are never used.
            return not np.array_equal(first == 0, measure(seed=1) == 0)
        # We draw often enough that hardly any sample is left out every time.
        draws = 8 if kept == 1 else math.ceil(math.log(1e-7) / math.log(1 - kept))
        self._draws = min(draws, MAX_DRAWS)
        first = measure(seed=0)
        return draws <= MAX_DRAWS and bool(first.all()) and close(first, measure(seed=0), 0.02)

    def gradient(
        self, rollout: MadeUpRollout, entropy_coef: float = ENTROPY_COEF, epsilon: float = EPSILON
    ) -> np.ndarray:
        """The surrogate's derivative by the logit of each action that was taken, (STEPS, ENVS)."""
        self.surrogate.epsilon = epsilon
        self.surrogate.entropy_coef = entropy_coef
        arrays = (rollout.went_right, rollout.new, rollout.old, rollout.rewards)
        key = (epsilon, entropy_coef, self.surrogate.discount, np.array(arrays).tobytes())
        if key not in self._known:
            draws = np.array([self._gradient_by_right(rollout) for _ in range(self._draws)])
            times_used = np.count_nonzero(draws, axis=0)
            self._known[key] = draws.sum(0) / np.maximum(times_used, 1)
        by_right = self._known[key]
        return self.sign * np.where(rollout.went_right, by_right, -by_right)

    def pushes(
        self, rollout: MadeUpRollout, epsilon: float = EPSILON, with_penalties: bool = False
    ) -> np.ndarray:
        """What the rewards add to the derivative by each taken action's log-probability.

        `with_penalties` also counts the terms that do not depend on rewards, such as a KL penalty.
        """
        pushes = self._pushes(rollout, epsilon, with_penalties)
        if self._picks_by_probability and np.array_equal(rollout.new, rollout.old):
            # At the old policy, a sound push is the same whatever the sample's probability. So a
            # sample that was left out for its probability can be measured at another one.
            for seed in range(OTHER_CHANCES):
                again = self._pushes(rollout.with_other_chances(seed), epsilon, with_penalties)
                pushes = np.where(pushes == 0, again, pushes)
        return pushes

    def _pushes(self, rollout: MadeUpRollout, epsilon: float, with_penalties: bool) -> np.ndarray:
        gradient = self.gradient(rollout, 0.0, epsilon)
        if not with_penalties:
            penalties = self.gradient(rollout.without_rewards(), 0.0, epsilon)
            if np.isfinite(penalties).all():
                gradient = gradient - penalties
        return gradient / (1 - rollout.new)  # log p has the derivative 1 - p by its logit

    def slopes(
        self, ratios: list[float], seed: int, epsilon: float = EPSILON, with_penalties: bool = False
    ) -> np.ndarray:
        """The derivative by the ratio at each of `ratios`, as a share of that at ratio 1.

        Row 0 is for positive advantages, and row 1 for negative ones. A row is 0 if no sample has
        such an advantage, and all is NaN if the gradient is not finite.
        """
        rewards = ordinary_rewards(seed)
        rewards[-4, 0] = 1 if rewards[:, 0].sum() >= 0 else -1  # so that this env is not a draw
        rewards[:, 1] = -rewards[:, 0]  # one env wins and one loses, however they are credited
        rollout = MadeUpRollout.on_policy(rewards, seed)
        # The ratios are mixed within one rollout, so that a minimum taken after the mean shows.
        which = np.random.default_rng(seed).integers(len(ratios), size=rewards.shape)
        start = self.pushes(rollout, epsilon)
        moved = self.pushes(rollout.at_ratio(np.array(ratios)[which]), epsilon, with_penalties)
        if not np.isfinite(moved).all():
            return np.full((2, len(ratios)), np.nan)
        table = np.zeros((2, len(ratios)))
        for row, advantage in enumerate((start, -start)):
            large = advantage > 0.5 * advantage.clip(min=0).mean()
            for column, ratio in enumerate(ratios):
                chosen = large & (which == column)
                if chosen.any():
                    table[row, column] = np.median(moved[chosen] / start[chosen]) / ratio
        return table

    def _gradient_by_right(self, rollout: MadeUpRollout) -> np.ndarray:
        policy = LookupPolicy(rollout.logits_of_right(rollout.new))
        try:
            if isinstance(self.surrogate, StudentSurrogate):
                actions = np.where(rollout.went_right, RIGHT, LEFT)
                old = rollout.old.astype(np.float32)
                states = list(self._states)
                total = self.surrogate.score(policy, old, states, actions, rollout.rewards)
            else:
                total = self._in_our_signature(policy, rollout)
        except RunError as error:
            result = self._watched.result
            lost_its_gradient = isinstance(result, float | np.number) or (
                isinstance(result, Tensor) and not result.requires_grad
            )
            if result is None or lost_its_gradient or isinstance(error, CannotJudge):
                raise
            raise CannotJudge(
                f"it returns {_describe(result)}, and we cannot tell what in that is to be "
                "maximised. A surrogate can return a tensor of one number."
            ) from error
        try:
            (gradient,) = torch.autograd.grad(total, policy.logits, materialize_grads=True)
        except RuntimeError as error:
            raise RunError(f"its gradient fails with {first_line(error)}") from None
        return gradient.view(STEPS, ENVS).double().numpy()

    @cached_property
    def _states(self) -> Tensor:
        numbers = _FIRST_STATE + torch.arange(float(STEPS * ENVS))
        return numbers.view(STEPS, ENVS, 1, 1, 1).repeat(1, 1, *_SCREENS)

    def _in_our_signature(self, policy: LookupPolicy, rollout: MadeUpRollout) -> Tensor:
        rewards = torch.from_numpy(rollout.rewards)
        no_ends = torch.zeros_like(rewards).bool()
        if self.config.credit == "from-start":
            returns = advantages.returns_from_start(rewards, no_ends, self.surrogate.discount)
        else:
            returns = advantages.future_returns(rewards, no_ends, self.surrogate.discount)
        # Training shuffles samples too. So one that is dropped for its place is used next time.
        order = torch.from_numpy(self._rng.permutation(STEPS * ENVS))

        def shuffled(table: Tensor) -> Tensor:
            return table.flatten()[order]

        def of_both_actions(logits_of_right: Tensor) -> Tensor:
            return nn.functional.pad(shuffled(logits_of_right)[:, None], (0, 1))

        new = of_both_actions(policy.logits)
        old = of_both_actions(rollout.logits_of_right(rollout.old))
        actions = shuffled(torch.from_numpy(~rollout.went_right)).long()
        batch = Batch(
            inputs=new,
            actions=actions,
            old_logits=old,
            old_log_probs=Categorical(old).log_prob(actions),
            advantages=shuffled(advantages.normalise(returns, self.config.normaliser)).float(),
            returns=shuffled(returns),
            rewards=shuffled(rewards),
        )
        return self.surrogate(Categorical(new), batch)


class CreditUnderTest:
    """A credit function, as a map from rewards and values to advantages."""

    def __init__(self, name: str, options: str, on_return: Callable[[], None]) -> None:
        self._credit = Credit(credit=name, credit_options=options)
        self.function = self._credit.function
        self.inputs = ["discount"]
        if self.function:
            self.inputs = self.function.inputs(advantages.CREDIT_INPUTS)
            self._watched = _watch(self.function, on_return)

    def advantages(
        self,
        rewards: np.ndarray,
        values: np.ndarray,
        episode_steps: int,
        discount: float = 1.0,
        gae_lambda: float = 0.9,
    ) -> np.ndarray:
        """All are (T, N). An episode ends after every `episode_steps` steps."""
        credit = replace(self._credit, discount=discount, gae_lambda=gae_lambda)
        vars(credit)["function"] = self.function  # or the copy would load the user's file again
        paid = torch.tensor(rewards.copy()).float()
        now = torch.tensor(values.copy()).float()
        following = now.roll(-1, 0)  # at an episode's end, this is the next episode's first value
        following[-1] = 0
        ends = torch.zeros_like(paid).bool()
        ends[episode_steps - 1 :: episode_steps] = True
        never = torch.zeros_like(ends)
        rollout = Rollout(paid, paid, paid, paid, paid, ends, never, never, now, following)
        if not self.function:
            return credit.advantages(rollout).numpy()
        try:
            return credit.estimate(rollout).numpy()
        except RunError as error:
            if self._watched.result is not None:
                raise CannotJudge(
                    f"it returns {_describe(self._watched.result)}. A credit function returns just "
                    f"the advantages, (T steps, N envs), which here is {rewards.shape}."
                ) from error
            raise
