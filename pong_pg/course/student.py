"""A student's function in the course's signature, as the objective of a training run."""

import inspect
import types
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.course import pong_utils
from pong_pg.learning.objective import Objective, Weights
from pong_pg.learning.rollout import Batch
from pong_pg.policies.course import course_screens
from pong_pg.policies.policy import Policy
from pong_pg.settings.config import Config
from pong_pg.support import usercode
from pong_pg.support.errors import InputError, RunError

# What students call the three numbers that a run supplies.
_SPELLINGS = {
    "discount": ("discount", "gamma", "discount_rate", "discount_factor"),
    "epsilon": ("epsilon", "eps", "clip", "clip_eps", "clip_epsilon", "clip_range", "clip_param"),
    "beta": ("beta", "entropy_coef", "entropy_coeff", "entropy_weight", "ent_coef"),
}


def load_student_function(reference: str) -> Any:
    """Only definitions are run, among the globals that a course notebook would have."""
    assumed = {name: getattr(pong_utils, name) for name in pong_utils.__all__}
    assumed |= {"pong_utils": pong_utils, "np": np, "torch": torch, "nn": nn, "F": nn.functional}
    parallel_env = types.ModuleType("parallelEnv")
    vars(parallel_env)["parallelEnv"] = pong_utils.parallelEnv
    modules = {"pong_utils": pong_utils, "parallelEnv": parallel_env}
    return usercode.load_reference(reference, assumed, modules, definitions_only=True)


class _AsInTheCourse(nn.Module):
    """Our policy as students' code expects it: screens in, P(RIGHT) out."""

    def __init__(self, policy: Policy, lit: Tensor) -> None:
        super().__init__()
        self.policy, self.lit, self.screens = policy, lit, course_screens(lit)

    def forward(self, screens: Tensor) -> Tensor:
        # Nearly always the whole rollout comes back unchanged, and then its sparse form will do.
        logits, _ = self.policy(self.lit if torch.equal(screens, self.screens) else screens)
        return torch.sigmoid(logits[:, :1])


class StudentObjective(Objective):
    """f(policy, old_probs, states, actions, rewards, ...). It needs the whole rollout, in order."""

    def __init__(self, config: Config) -> None:
        super().__init__(load_student_function(config.objective), config)
        self._view: _AsInTheCourse | None = None

    def evaluate(
        self, policy: Policy, batch: Batch, weights: Weights
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if self._view is None or self._view.lit is not batch.inputs:
            self._view = _AsInTheCourse(policy, batch.inputs)
        games = self.config.num_envs
        actions = batch.actions + pong_utils.RIGHT
        columns = (batch.old_log_probs.exp(), actions, batch.rewards.double())
        old_probs, moves, rewards = (column.view(-1, games).cpu().numpy() for column in columns)
        states = list(self._view.screens.split(games))
        gain = self.score(self._view, old_probs, states, moves, rewards, weights)
        with torch.no_grad():  # only an early stop by KL looks at these
            parameters = policy(batch.inputs)[0] if self.config.stop_kl else batch.old_parameters
        return gain, parameters, None

    def score(
        self,
        policy: nn.Module,
        old_probs: np.ndarray,
        states: list[Tensor],
        actions: np.ndarray,
        rewards: np.ndarray,
        weights: Weights,
    ) -> Tensor:
        """Call the function, with arrays (T, n) turned into the course's lists."""
        numbers = {"discount": self.config.discount} | weights._asdict()
        keywords = {name: numbers[meaning] for meaning, name in self.settable.items()}
        getattr(self.function.func, "__globals__", {})["device"] = states[0].device
        lists = (list(old_probs.copy()), states, list(actions.copy()), list(rewards.copy()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as torch's about lists of arrays, every epoch
            gain = self.call(policy, *lists, **keywords)
        if not isinstance(gain, Tensor) or gain.numel() != 1:
            raise RunError(f"{self.config.objective} must return a tensor of one number.")
        return gain.reshape(())

    def _find_inputs(self) -> list[str]:
        """Fills `settable`: the function's own name for each number that the run supplies."""
        self.settable: dict[str, str] = {}
        for parameter in list(inspect.signature(self.function).parameters.values())[5:]:
            name = parameter.name
            meanings = [key for key, names in _SPELLINGS.items() if name.lower() in names]
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name in self.function.keywords or variadic:
                continue
            if meanings and not isinstance(parameter.default, bool):
                self.settable.setdefault(meanings[0], name)
            elif parameter.default is parameter.empty:
                raise InputError(
                    f"the surrogate needs {name}. Add --surrogate-options {name}=VALUE."
                )
        return []
