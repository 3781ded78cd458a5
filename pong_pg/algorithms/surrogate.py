"""The surrogate: what an update maximises, as a stand-in for the score.

It is mean(objective + entropy_coef * entropy). A setting can replace each of the objective, the
entropy and the mean, and the objective may be a user's own function.
"""

import inspect
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.algorithms.metrics import BUILT_IN, Metrics, as_columns
from pong_pg.extensions import extension
from pong_pg.maths.advantages import CREDIT_INPUTS
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.objectives import INPUTS, OBJECTIVES, adapt_kl_weight, probability_ratio
from pong_pg.maths.schedules import Progress, scheduled
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.networks.policy import Policy
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.rollouts.rollout import Batch, note_own_value
from pong_pg.settings.declared import SurrogateOptions
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError, RunError, first_line, unknown
from pong_pg.usercode.loading import Function, UserCode
from pong_pg.usercode.references import is_reference
from pong_pg.usercode.signatures import inputs_asked_by, parameters_of

# These are flawed on purpose, to be compared with. Whatever uses one says what is wrong with it.
FLAWS = {
    "ratio-first": "it takes the minimum before multiplying by the advantage, so for a negative "
    "advantage it clips the wrong side",
    "taken-entropy": "its bonus is -p log p of the taken action only, summed over envs, which is "
    "not the entropy and grows with the number of envs",
}
CLIP_RANGE_NAMES = ("eps", "clip", "clip_eps", "clip_epsilon", "clip_range", "clip_coef")


def flaws_of(settings: Settings) -> list[str]:
    used = settings["objective"], settings["regulariser"]
    return [flaw for name, flaw in FLAWS.items() if name in used]


def has_course_signature(objective: str) -> bool:
    """Whether it names a function of five or more parameters, whose first is none of our inputs."""
    parameters = list(parameters_of(objective))
    return len(parameters) >= 5 and parameters[0] not in (*INPUTS, *CREDIT_INPUTS)


def surrogate_class(objective: str) -> type["Surrogate"]:
    return extension("rollout surrogate") if has_course_signature(objective) else Surrogate


class Surrogate:
    """It is made for rollouts whose `shape` is (T steps, N envs)."""

    def __init__(
        self, options: SurrogateOptions, policy: Policy, shape: tuple[int, int], discount: float
    ) -> None:
        self.options = options
        self.policy = policy
        self.discount = discount
        self.rollout_steps, self.num_envs = shape
        name = options.objective
        self.function = Function(
            name, OBJECTIVES, options.surrogate_options, "--surrogate-options", load=self.load
        )
        self.inputs = self.find_inputs()
        self.kl_weight = options.kl_weight
        self.is_clip = name == "clip" and not options.surrogate_options
        self.schedule(Progress(0, 0.0))

    def __call__(self, new: Distribution, samples: Batch) -> Tensor:
        """The surrogate's value. `new` is what the policy now says about these samples."""
        log_prob = new.log_prob(samples.actions)
        objective = self.objective(probability_ratio(log_prob, samples.old_log_probs), new, samples)
        return self.mean(objective + self.entropy_coef * self.entropy(new, samples))

    def objective(self, ratio: Tensor, new: Distribution, samples: Batch) -> Tensor:
        """Call the function that --surrogate names, with the inputs that it asks for: (B,)."""
        available: dict[str, Any] = {
            "ratio": ratio,
            "old_log_prob": samples.old_log_probs,
            "advantage": samples.advantages,
            "action": samples.actions,
            "distribution": new,
            "epsilon": self.epsilon,
            "kl_weight": self.kl_weight,
            "progress": self.progress,
        }
        # These take time, so they are worked out only for a function that wants them.
        if "log_prob" in self.inputs:
            available["log_prob"] = new.log_prob(samples.actions)
        if "old_distribution" in self.inputs:
            available["old_distribution"] = type(new)(samples.old_logits)
        if "kl" in self.inputs:
            available["kl"] = type(new)(samples.old_logits).kl(new)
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
        """The mean of the samples' terms. With --reduction sum, they add up over time."""
        if self.options.reduction == "sum":
            return terms.mean() * self.rollout_steps
        return terms.mean()

    def schedule(self, progress: Progress) -> None:
        """Set the coefficients for the coming update."""
        options = self.options
        self.progress = progress.fraction
        self.epsilon = scheduled(options.clip, options.clip_schedule, options.clip_decay, progress)
        self.entropy_coef = scheduled(
            options.entropy, options.entropy_schedule, options.entropy_decay, progress
        )
        self.reported: list[Metrics] = []  # what a user's function logs during the update

    def adapt(self, kl: float) -> dict[str, float]:
        """Tell a KL penalty how far an update went. Returns its next coefficient, as a metric."""
        if "kl_weight" not in self.inputs:
            return {}
        if self.options.kl_target:
            self.kl_weight = adapt_kl_weight(self.kl_weight, kl, self.options.kl_target)
        return {"kl_weight": self.kl_weight}

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons why this kind of surrogate cannot work with these settings."""
        yield from ()

    @classmethod
    def asks_for(cls, objective: str, options: Collection[str]) -> set[str]:
        """The inputs that the function takes, besides its `options`. It is not run to find out."""
        if is_reference(objective):
            return inputs_asked_by(objective, INPUTS).difference(options)
        if objective not in OBJECTIVES:
            raise unknown("surrogate", objective, [*OBJECTIVES, *NAMED_SURROGATES])
        return set(inspect.signature(OBJECTIVES[objective]).parameters).difference(options)

    def load(self, reference: str) -> UserCode:
        return UserCode(reference)

    def find_inputs(self) -> list[str]:
        return self.function.inputs(INPUTS)

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the function. It returns its objective, or else that and a dict of metrics."""
        with self.function.running():
            result = self.function.bound(*arguments, **keywords)
            if isinstance(result, tuple):
                result, metrics = result
                if torch.is_grad_enabled():  # it is not during TRPO's line search
                    self.reported.append(as_columns(metrics, BUILT_IN))
            if isinstance(result, Tensor) and torch.is_grad_enabled() and not result.requires_grad:
                raise ValueError("its result has no gradient: it is cut off from the policy")
            return -result if self.options.negate else result

    def try_out(self) -> None:
        """Call a user's function on made-up samples, so that a mistake shows before any work."""
        policy = self.policy
        count = 4 * self.num_envs
        inputs = policy.blank_input().repeat_interleave(count, 0)
        logits, _ = policy(inputs)
        new = policy.distribution(logits)
        chosen = new.choose(logits.detach().cpu().numpy(), np.random.default_rng(0))
        actions = torch.from_numpy(chosen).to(logits.device)
        returns = torch.linspace(-1, 1, count, device=logits.device)
        samples = Batch(
            inputs=inputs,
            actions=actions,
            old_logits=logits.detach(),
            old_log_probs=new.log_prob(actions).detach(),
            advantages=returns,
            returns=returns,
            rewards=returns.round(),
        )
        try:
            flat_gradient(self(new, samples), policy.actor_parameters())
        except RunError as error:
            raise InputError(str(error)) from error
        except (RuntimeError, TypeError) as error:  # an operation in place, or a bad option
            raise InputError(f"{self.options.objective} failed with {first_line(error)}") from error
        if self.inputs:  # a function in the course's signature has none, and does get --clip
            note_own_value(self.function, "epsilon", "--clip", CLIP_RANGE_NAMES)
