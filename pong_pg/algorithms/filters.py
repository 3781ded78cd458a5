"""--smoothing and --centring, which filter the steps of a layer that reads a picture.

A filter acts on the gradient, and again on the optimiser's step. That gives the step which the
weights W = filter(V) would take if V were what is learned, and the network itself is unchanged.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

from pong_pg.networks.network import SMALLEST_FLAT_SCREEN
from pong_pg.networks.policy import Policy

SMALL_MAP = 256  # places. Up to this many, one product is quicker than one for each axis.


class Smoothing(NamedTuple):
    """For a dense layer's weight, each row of which begins with maps of this shape (C, H, W).

    Left alone, a place's weights learn only from the samples that light it, so a lesson at one
    height says nothing about the next. A blur across the places shares the lesson.
    """

    shape: tuple[int, ...]
    strength: float

    def apply(self, numbers: Tensor) -> None:
        """In place, on numbers that are laid out like the weight."""
        maps = numbers[:, : math.prod(self.shape)].unflatten(1, self.shape)
        down, across = (_blur(side, self.strength).to(maps) for side in self.shape[1:])
        if len(down) * len(across) <= SMALL_MAP:
            maps.copy_((maps.flatten(2) @ torch.kron(down, across)).view_as(maps))
        else:
            maps.copy_(down @ maps @ across)


class Centring:
    """For the first convolution's kernels, whose sums it leaves as they are.

    A lit background is under every weight at once, so a step that lowers them all can put a ReLU
    below 0 on the whole screen, where it never learns again.
    """

    def apply(self, numbers: Tensor) -> None:
        numbers -= numbers.mean((1, 2, 3), keepdim=True)


Filter = Smoothing | Centring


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


def filters_for(policy: Policy, smoothing: float, centring: bool) -> dict[Tensor, Filter]:
    """The filter of each weight that gets one. The layers are found by watching a forward pass.

    A wrong guess at the layout of some maps would slow learning, but could not bias it.
    """
    if not smoothing and not centring:
        return {}
    found: dict[Tensor, Filter] = {}
    for trunk in (policy.trunk, policy.critic_trunk):
        if trunk is None or not trunk.has_maps:
            continue
        watcher = _Watcher(policy.spaces.observation_shape)
        with torch.no_grad(), torch.random.fork_rng(devices=[]), watcher:
            trunk(policy.blank_input())
        if smoothing:
            found |= {w: Smoothing(shape, smoothing) for w, shape in watcher.shapes.items()}
        # A kernel of one pixel has little but its sum to learn.
        if centring and watcher.kernels and watcher.kernels[0][0, 0].numel() > 1:
            found[watcher.kernels[0]] = Centring()
    return {p: found[p] for p in policy.parameters() if p.requires_grad and p in found}


class _Watcher(TorchFunctionMode):
    """Notes each convolution's kernels, and each dense weight that can read the newest maps."""

    def __init__(self, observation_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shapes: dict[Tensor, tuple[int, ...]] = {}
        self.kernels: list[Tensor] = []
        self._maps: tuple[int, ...] | None = None
        side = math.isqrt(observation_shape[0])
        if observation_shape == (side**2,) and side**2 >= SMALLEST_FLAT_SCREEN:
            self._maps = 1, side, side  # A flat screen is taken to have been square.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is conv2d:
            self.kernels.append(args[1] if len(args) > 1 else kwargs["weight"])
        if func is linear and self._maps and math.prod(self._maps[1:]) > 1:
            weight = args[1] if len(args) > 1 else kwargs["weight"]
            if weight.ndim == 2 and weight.shape[1] >= math.prod(self._maps):
                self.shapes[weight] = self._maps
        if isinstance(result, Tensor) and result.ndim == 4:
            self._maps = tuple(result.shape[1:])
        return result
