"""A student's function in the course's signature, as the surrogate of a training run."""

import contextlib
import types
import warnings
from collections.abc import Collection, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.algorithms.surrogate import Surrogate
from pong_pg.classroom.course import pong_utils
from pong_pg.classroom.course.notebook import RIGHT
from pong_pg.maths.distributions import Distribution
from pong_pg.networks.network import RECENT_ACTIONS, screens_from_spans
from pong_pg.networks.policy import Policy
from pong_pg.networks.pong import course_screens
from pong_pg.rollouts.rollout import Batch
from pong_pg.settings.values import flag
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import UserCode
from pong_pg.usercode.signatures import parameters_of

# These are what students call the three numbers that a run supplies.
_SPELLINGS = {
    "discount": ("discount", "gamma", "discount_rate", "discount_factor"),
    "epsilon": (
        *("epsilon", "eps", "clip", "clip_eps", "clip_epsilon", "clip_range", "clip_param"),
        *("eps_clip", "clip_coef", "clip_ratio"),
    ),
    "entropy_coef": ("beta", "entropy_coef", "entropy_coeff", "entropy_weight", "ent_coef"),
}


def _is_tiny(default: object) -> bool:
    return isinstance(default, float) and 0 < default < 1e-3


def _meaning_of(name: str, default: object) -> str | None:
    """Which of the run's three numbers a parameter stands for, if any."""
    meaning = next((key for key, names in _SPELLINGS.items() if name.lower() in names), None)
    if meaning == "epsilon" and _is_tiny(default):
        return None  # an `eps=1e-8` guards a division, and is no clip range
    return None if isinstance(default, bool) else meaning


class _AsInTheCourse(nn.Module):
    """Our policy as students' code expects it: screens in, P(RIGHT) out."""

    def __init__(self, policy: Policy, inputs: Tensor) -> None:
        super().__init__()
        self.policy = policy
        self.inputs = inputs
        self.screens = course_screens(screens_from_spans(inputs[:, :-RECENT_ACTIONS]))
        self.logits = torch.zeros(0)  # the algorithm has worked these out for `screens` already

    def forward(self, screens: Tensor) -> Tensor:
        logits = self.logits if torch.equal(screens, self.screens) else self.policy(screens)[0]
        return torch.sigmoid(logits[:, :1])


class StudentSurrogate(Surrogate):
    """f(policy, old_probs, states, actions, rewards, ...), whatever those five are called.

    It does its own credit, entropy and mean, so it needs the whole rollout, in order.
    """

    _view: _AsInTheCourse | None = None

    def objective(self, ratio: Tensor, new: Distribution, samples: Batch) -> Tensor:
        if self._view is None or self._view.inputs is not samples.inputs:
            self._view = _AsInTheCourse(self.policy, samples.inputs)
        self._view.logits = new.logits
        states = list(self._view.screens.split(self.num_envs))

        def by_step(column: Tensor) -> np.ndarray:
            return column.view(-1, self.num_envs).cpu().numpy()

        old_probs = by_step(samples.old_log_probs.exp())
        actions = by_step(samples.actions + RIGHT)  # the course numbers its two actions 4 and 5
        rewards = by_step(samples.rewards.cpu().double())
        return self.score(self._view, old_probs, states, actions, rewards)

    def entropy(self, new: Distribution, samples: Batch) -> Tensor:
        return new.logits.new_zeros(())

    def mean(self, terms: Tensor) -> Tensor:
        return terms

    def score(
        self, policy: nn.Module, old_probs: Any, states: list[Tensor], actions: Any, rewards: Any
    ) -> Tensor:
        """Call the function, with arrays (T, N) turned into the course's lists."""
        keywords = {name: getattr(self, meaning) for meaning, name in self.settable.items()}
        own = getattr(self.function.bound.func, "__globals__", {})
        lists = (list(old_probs.copy()), states, list(actions.copy()), list(rewards.copy()))
        with warnings.catch_warnings(), self._on_device(own):
            warnings.simplefilter("ignore")  # torch would warn of lists of arrays in every epoch
            result = self.call(policy, *lists, **keywords)
        if not isinstance(result, Tensor) or result.numel() != 1:
            raise RunError(f"{self.options.objective} must return a tensor of one number.")
        return result.reshape(())

    def load(self, reference: str) -> UserCode:
        """Run only the file's definitions, with the globals that a course notebook would have."""
        assumed = {name: getattr(pong_utils, name) for name in pong_utils.__all__}
        assumed |= {
            "pong_utils": pong_utils,
            "np": np,
            "torch": torch,
            "nn": nn,
            "F": nn.functional,
        }
        parallel_env = types.ModuleType("parallelEnv")
        vars(parallel_env)["parallelEnv"] = pong_utils.parallelEnv
        modules = {"pong_utils": pong_utils, "parallelEnv": parallel_env}
        with self._on_device():
            assumed["device"] = pong_utils.device
            return UserCode(reference, assumed, modules, definitions_only=True)

    @contextlib.contextmanager
    def _on_device(self, *others: dict[str, Any]) -> Iterator[None]:
        """Set the global `device` to the run's. The course's would be a GPU if there is one."""
        with contextlib.ExitStack() as stack:
            for names in (vars(pong_utils), vars(import_module("pong_pg.pong_utils")), *others):
                stack.callback(names.update, device=names.get("device", self.policy.device))
                names["device"] = self.policy.device
            yield

    def find_inputs(self) -> list[str]:
        """Fills `settable`: the function's own name for each number that the run supplies."""
        self.settable: dict[str, str] = {}
        for name, parameter in list(self.function.parameters.items())[5:]:
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name in self.function.bound.keywords or variadic:
                continue
            if meaning := _meaning_of(name, parameter.default):
                self.settable.setdefault(meaning, name)
            elif parameter.default is parameter.empty:
                raise InputError(f"your function needs --surrogate-options {name}=VALUE.")
        return []

    @classmethod
    def asks_for(cls, objective: str, options: Collection[str]) -> set[str]:
        parameters = list(parameters_of(objective).items())[5:]
        meanings = [_meaning_of(name, p.default) for name, p in parameters if name not in options]
        return {meaning for meaning in meanings if meaning}

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        for name, value in {"network": "course", "critic": "none", "minibatch_size": 0}.items():
            if getattr(config, name) != value:
                need = f"{flag(name)} {value}, as in --preset course"
                yield f"a function in the course's signature needs {need}."
