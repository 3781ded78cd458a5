"""--smoothing: the weights of neighbouring places learn together.

A dense layer that reads maps has weights for each place. Left alone, those learn only from the
samples that light that place, so a lesson at one height says nothing about the next. Blurring each
step across the places shares the lesson, and still lets every weight reach any value. It is the
step that the weights W = blur(V) would take, if V were what is learned.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from pong_pg.networks.network import SMALLEST_FLAT_SCREEN
from pong_pg.networks.policy import Policy

SMALL_MAP = 256  # places. Up to this many, one product is quicker than one for each axis.


class Smoothing(NamedTuple):
    """For a dense layer's weight, each row of which begins with maps of this shape (C, H, W)."""

    shape: tuple[int, ...]
    strength: float

    def blur(self, numbers: Tensor) -> None:
        """In place, on numbers that are laid out like the weight."""
        maps = numbers[:, : math.prod(self.shape)].unflatten(1, self.shape)
        down, across = (_blur(side, self.strength).to(maps) for side in self.shape[1:])
        if len(down) * len(across) <= SMALL_MAP:
            maps.copy_((maps.flatten(2) @ torch.kron(down, across)).view_as(maps))
        else:
            maps.copy_(down @ maps @ across)


@cache
def _blur(side: int, strength: float) -> Tensor:
    """A symmetric matrix. It scales the wave of k half-turns by (1 + k)^-strength, and then all
    the waves alike, so that noise keeps its size.
    """
    turns = torch.arange(side)
    waves = torch.cos(math.pi * turns[:, None] * (turns + 0.5) / side)
    waves /= waves.norm(dim=1, keepdim=True)
    gains = (1.0 + turns) ** -strength
    return waves.T @ (waves * gains[:, None]) / gains.square().mean().sqrt()


def smoothings_for(policy: Policy, strength: float) -> dict[Tensor, Smoothing]:
    """By weight, for the dense layers that read maps. They are found by watching a forward pass.

    A wrong guess at their layout would slow learning, but could not bias it.
    """
    shapes: dict[Tensor, tuple[int, ...]] = {}
    for trunk in (policy.trunk, policy.critic_trunk) if strength else ():
        if trunk is not None and trunk.has_maps:
            watcher = _Watcher(policy.spaces.observation_shape)
            with torch.no_grad(), torch.random.fork_rng(devices=[]), watcher:
                trunk(policy.blank_input())
            shapes |= watcher.shapes
    learned = (p for p in policy.parameters() if p.requires_grad and p in shapes)
    return {weight: Smoothing(shapes[weight], strength) for weight in learned}


class _Watcher(TorchFunctionMode):
    def __init__(self, observation_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shapes: dict[Tensor, tuple[int, ...]] = {}
        self._maps: tuple[int, ...] | None = None
        side = math.isqrt(observation_shape[0])
        if observation_shape == (side**2,) and side**2 >= SMALLEST_FLAT_SCREEN:
            self._maps = 1, side, side  # A flat screen is taken to have been square.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is linear and self._maps and math.prod(self._maps[1:]) > 1:
            weight = args[1] if len(args) > 1 else kwargs["weight"]
            if weight.ndim == 2 and weight.shape[1] >= math.prod(self._maps):
                self.shapes[weight] = self._maps
        if isinstance(result, Tensor) and result.ndim == 4:
            self._maps = tuple(result.shape[1:])
        return result
