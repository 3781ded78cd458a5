"""The surrogate that an update maximises: mean(objective + entropy_coef * entropy).

Each of the three can be swapped by a setting, and the objective for a user's own function.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.algorithms.metrics import BUILT_IN, Metrics, as_columns
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.objectives import INPUTS, OBJECTIVES, adapt_kl_weight, probability_ratio
from pong_pg.maths.schedules import Progress, scheduled
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.networks.policy import Policy
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.rollouts.rollout import Batch
from pong_pg.settings.declared import SurrogateOptions
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError, RunError, first_line, unknown
from pong_pg.usercode.loading import Function, UserCode
from pong_pg.usercode.references import is_reference

# These exist to be compared with, so every mention says what is wrong with them.
FLAWS = {
    "ratio-first": "it takes the minimum before multiplying by the advantage, so for a negative "
    "advantage it clips the wrong side",
    "taken-entropy": "its bonus is -p log p of the taken action only, summed over games, which is "
    "not the entropy and grows with the number of games",
}


def flaws_of(settings: Settings) -> list[str]:
    used = settings["objective"], settings["regulariser"]
    return [flaw for name, flaw in FLAWS.items() if name in used]


class Surrogate:
    """It is made for rollouts whose `shape` is (T steps, N envs)."""

    def __init__(
        self, options: SurrogateOptions, policy: Policy, shape: tuple[int, int], discount: float
    ) -> None:
        self.options, self.policy, self.discount = options, policy, discount
        self.rollout_steps, self.num_envs = shape
        name = options.objective
        if not is_reference(name) and name not in OBJECTIVES:
            raise unknown("surrogate", name, [*OBJECTIVES, *NAMED_SURROGATES])
        given = options.surrogate_options, "--surrogate-options"
        self.function = Function(name, OBJECTIVES, *given, load=self.load)
        self.inputs, self.kl_weight = self.find_inputs(), options.kl_weight
        self.is_clip = name == "clip" and not options.surrogate_options
        self.schedule(Progress(0, 0.0))

    def __call__(self, new: Distribution, samples: Batch) -> Tensor:
        """`new` is the distribution that the policy now gives for these samples."""
        log_prob = new.log_prob(samples.actions)
        objective = self.objective(probability_ratio(log_prob, samples.old_log_probs), new, samples)
        return self.mean(objective + self.entropy_coef * self.entropy(new, samples))

    def objective(self, ratio: Tensor, new: Distribution, samples: Batch) -> Tensor:
        """(B,), from the function that --surrogate names, given the inputs that it asks for."""
        old = type(new)(samples.old_logits) if {"kl", "old_distribution"} & {*self.inputs} else None
        available = {
            "ratio": ratio,
            "old_log_prob": samples.old_log_probs,
            "advantage": samples.advantages,
            "action": samples.actions,
            "distribution": new,
            "old_distribution": old,
            "epsilon": self.epsilon,
            "kl_weight": self.kl_weight,
            "progress": self.progress,
        }
        # These three take time, so they are worked out only for a function that wants them.
        if "log_prob" in self.inputs:
            available["log_prob"] = new.log_prob(samples.actions)
        if "kl" in self.inputs and old is not None:
            available["kl"] = old.kl(new)
        if "entropy" in self.inputs:
            available["entropy"] = new.entropy()
        result = self.call(**{name: available[name] for name in self.inputs})
        if not isinstance(result, Tensor) or result.shape not in (ratio.shape, ()):
            got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise RunError(f"{self.options.objective} must return one number a sample, not {got}.")
        return result

    def entropy(self, new: Distribution, samples: Batch) -> Tensor:
        """(B,): the policy's entropy, or what --regulariser puts in its place."""
        match self.options.regulariser:
            case "entropy":
                return new.entropy()
            case "cross-entropy":  # it has the entropy's gradient at the old policy only
                return new.cross_entropy(type(new)(samples.old_logits))
            case "taken-entropy":
                log_prob = new.log_prob(samples.actions)
                return -log_prob.exp() * log_prob * self.num_envs
        return torch.zeros_like(samples.advantages)

    def mean(self, terms: Tensor) -> Tensor:
        return terms.mean() * (self.rollout_steps if self.options.reduction == "sum" else 1)

    def schedule(self, progress: Progress) -> None:
        """Set the coefficients for the coming update."""
        own, now = self.options, progress
        self.progress, self.reported = now.fraction, list[Metrics]()
        self.epsilon = scheduled(own.clip, own.clip_schedule, own.clip_decay, now)
        self.entropy_coef = scheduled(own.entropy, own.entropy_schedule, own.entropy_decay, now)

    def adapt(self, kl: float) -> dict[str, float]:
        """Tell a KL penalty how far an update went. Returns its next coefficient, as a metric."""
        if "kl_weight" not in self.inputs:
            return {}
        if self.options.kl_target:
            self.kl_weight = adapt_kl_weight(self.kl_weight, kl, self.options.kl_target)
        return {"kl_weight": self.kl_weight}

    def load(self, reference: str) -> UserCode:
        return UserCode(reference)

    def find_inputs(self) -> list[str]:
        return self.function.inputs(INPUTS)

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """The function returns its objective, or that and a dict of metrics."""
        with self.function.running():
            result = self.function.bound(*arguments, **keywords)
            if isinstance(result, tuple):
                result, metrics = result
                if torch.is_grad_enabled():  # and not in a line search
                    self.reported.append(as_columns(metrics, BUILT_IN))
            if isinstance(result, Tensor) and torch.is_grad_enabled() and not result.requires_grad:
                raise ValueError("its result has no gradient: it is cut off from the policy")
            return -result if self.options.negate else result

    def try_out(self) -> None:
        """Call a user's function on made-up samples, so that a mistake shows before any work."""
        policy, count = self.policy, 4 * self.num_envs
        inputs = policy.blank_input().repeat_interleave(count, 0)
        logits, _ = policy(inputs)
        new, old = policy.distribution(logits), logits.detach()
        actions = torch.from_numpy(new.choose(old.cpu().numpy(), np.random.default_rng(0)))
        actions, returns = actions.to(old.device), torch.linspace(-1, 1, count, device=old.device)
        old_log_probs = new.log_prob(actions).detach()
        samples = Batch(inputs, actions, old, old_log_probs, returns, returns, returns.round())
        try:
            flat_gradient(self(new, samples), policy.actor_parameters())
        except RunError as error:
            raise InputError(str(error)) from error
        except (RuntimeError, TypeError) as error:  # an operation in place, or a bad option
            raise InputError(f"{self.options.objective} failed with {first_line(error)}") from error
