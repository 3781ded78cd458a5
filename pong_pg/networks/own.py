"""A user's own network, which is tried properly before a run begins."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pong_pg.networks.network import (
    NO_ACTION,
    RECENT_ACTIONS,
    ScreenNetwork,
    Spaces,
    as_floats,
    one_hot,
)
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import UserCode

TRIAL_SAMPLES = 5


class UserNetwork(ScreenNetwork):
    """CLASS(observation_shape), a module from float observations (B, ...) to features (B, D).

    If its `forward` has a second parameter named `past_actions`, that gets the last four actions,
    one-hot. If the class has a parameter named `actions`, that gets how many actions there are.
    """

    reads = "anything"
    searchable = True

    def __init__(self, spaces: Spaces, reference: str) -> None:
        super().__init__(spaces)
        self.prefers_gpu = spaces.pixels
        self.reference = reference
        self.code = UserCode(reference)
        try:
            with self.code.running():
                told = {"actions": spaces.actions} if _wants_count(self.code.target) else {}
                self.module = self.code.target(spaces.observation_shape, **told)
                self.module.eval()
                asked_for = list(inspect.signature(self.module.forward).parameters)
        except RunError as error:
            raise InputError(f"{error}. {self._contract()}") from error
        self.uses_past_actions = asked_for[1:2] == ["past_actions"]
        if self.uses_past_actions and spaces.continuous:
            raise InputError(
                f"{self.code.name} asks for past_actions, which need Discrete actions."
            )
        blank = torch.zeros(2, *spaces.observation_shape)
        self.features = self._try(blank, torch.full((2, RECENT_ACTIONS), NO_ACTION)).shape[1]

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        # It gets a tensor of its own, so that changing it in place cannot change the rollout.
        floats = observations.clone() if observations.is_floating_point() else observations
        inputs = [as_floats(floats)]
        if self.uses_past_actions:
            inputs.append(one_hot(past_actions, self.spaces.actions).flatten(1))
        with self.code.running():
            return self.module(*inputs)

    def try_out(self) -> list[str]:
        if any(not parameter.is_cpu for parameter in self.parameters()):
            return copy.deepcopy(self).cpu().try_out()
        with torch.random.fork_rng(devices=[]), torch.no_grad(), _DivisionWatch() as watch:
            torch.default_generator.manual_seed(0)
            observations = torch.rand(TRIAL_SAMPLES, *self.spaces.observation_shape)
            past_actions = torch.randint(self.spaces.actions, (TRIAL_SAMPLES, RECENT_ACTIONS))
            features = self._try(observations, past_actions)
            self._check_rows(observations, past_actions, features)
            loaded = UserNetwork(self.spaces, self.reference)
            loaded.load_state_dict(self.state_dict())
            if not _close(loaded.from_observations(observations, past_actions), features):
                raise InputError(
                    f"{self.code.name} would not be the same after saving and loading. Keep its "
                    "layers in an nn.ModuleList, not a list, and its other random tensors in an "
                    "nn.Parameter or with register_buffer."
                )

        name, notes = self.code.name, []
        if watch.divided_by_255 and self.spaces.pixels:
            notes.append(f"{name} divides by 255, but its screens are already between 0 and 1.")
        sums = features.sum(1), features.exp().sum(1)
        if self.features > 1 and any(torch.allclose(one, torch.ones(1)) for one in sums):
            notes.append(
                f"{name} seems to end in a softmax. It should end at its last hidden layer, since "
                "the layers for the actions and the value are added to it."
            )
        if any(getattr(layer, "track_running_stats", False) for layer in self.module.modules()):
            notes.append(
                f"{name} has a BatchNorm, which will never learn its statistics: a policy stays in "
                "eval mode, so that it learns as it acts. LayerNorm needs no statistics."
            )
        return notes

    def _check_rows(self, observations: Tensor, past_actions: Tensor, features: Tensor) -> None:
        """A policy acts in one batch and learns in another, so each row must stand by itself."""
        name = self.code.name
        if not features.isfinite().all():
            raise InputError(f"{name} gives NaN or infinity for ordinary observations.")
        if not _close(self._try(observations, past_actions), features):
            raise InputError(
                f"{name} gives other features each time that it sees the same observations. If it "
                "calls F.dropout, pass training=self.training."
            )
        for rows in (slice(-1, None), slice(1, None)):
            if not _close(self._try(observations[rows], past_actions[rows]), features[rows]):
                raise InputError(
                    f"{name}'s features for one observation depend on the others in its batch. "
                    "Look for a mean, a norm or a reshape that takes in the first axis."
                )

    def _try(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        count = len(observations)
        try:
            output = self.from_observations(observations, past_actions)
        except RunError as error:
            raise InputError(f"with a batch of {count}, {error}. {self._contract()}") from error
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != count:
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{self.code.name} gave {got} for a batch of {count}. {self._contract()}"
            )
        if output.dtype != torch.float32:
            raise InputError(f"{self.code.name} must give float32 features, not {output.dtype}.")
        return output

    def _contract(self) -> str:
        inputs = f"(B, {', '.join(map(str, self.spaces.observation_shape))})"
        if self.uses_past_actions:
            inputs += f" and past_actions (B, {RECENT_ACTIONS * self.spaces.actions})"
        return (
            "It must be an nn.Module that is made from the observation's shape, and turns "
            f"{inputs} into features (B, D), for any batch size B."
        )


def _wants_count(network_class: type[nn.Module]) -> bool:
    """Whether it has a parameter `actions` that it cannot do without."""
    parameter = inspect.signature(network_class).parameters.get("actions")
    return parameter is not None and parameter.default is parameter.empty


def _close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool((ours - theirs).norm() <= 1e-3 * theirs.norm())


class _DivisionWatch(TorchFunctionMode):
    divided_by_255 = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if len(args) == 2 and isinstance(args[1], int | float):
            self.divided_by_255 |= "div" in name and args[1] == 255
            self.divided_by_255 |= "mul" in name and args[1] == 1 / 255
        return func(*args, **(kwargs or {}))
