"""The layers of a plan, before they are laid out. `kernels/tables.py` says what they compute."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array
from pong_pg.fast.kernels.tables import LISTED, NO_ACTIVATION
from pong_pg.fast.plan.trace import Slot
from pong_pg.games.screens import GREYS

SMALLEST_SCREEN = 256  # numbers


@dataclass(frozen=True, eq=False)
class Source:
    """A batch that needs no gradient, of `size` numbers a sample, most of them background."""

    slot: Slot
    size: int
    kind: int = LISTED
    function: Callable[[Tensor], Tensor] = lambda values: values
    """What the network does to each number before its first layer, such as dividing by 255."""

    @property
    def greys(self) -> Array:
        """What Pong's background and its three greys become."""
        return self.function(torch.tensor([0, *GREYS], dtype=torch.uint8)).numpy()


class Windows(NamedTuple):
    """For each place that a term reads: the places that it feeds, and under which taps; or -1."""

    outputs: Array
    taps: Array


@dataclass(frozen=True, eq=False)
class Term:
    below: "Source | Layer"
    windows: Windows
    weight: Slot | None = None
    """With no weight, the term is a sum of channels, or else a maximum over its `members`."""
    positions: Array | None = None
    """(taps, channels below, channels): where each number is in the flat weight, or -1 for 0."""
    members: Array | None = None
    """(places, taps): the places under each window, in torch's order."""


@dataclass(frozen=True, eq=False)
class Layer:
    channels: int
    places: int
    terms: tuple[Term, ...]
    bias: Slot | None = None
    epsilon: float | None = None
    """That of its LayerNorm, if it has one."""
    gain: Slot | None = None
    shift: Slot | None = None
    activation: int = NO_ACTIVATION
    constant: float = 0.0

    @property
    def is_maximum(self) -> bool:
        return self.terms[0].members is not None

    @property
    def stage(self) -> int:
        """How much of the formula it has used up, as one of the numbers below."""
        if self.activation != NO_ACTIVATION:
            return ACTIVATED
        if self.gain or self.shift:
            return SCALED
        if self.epsilon is not None or self.is_maximum:
            return NORMALISED
        return SUMMED


SUMMED, NORMALISED, SCALED, ACTIVATED = range(4)


class Output(NamedTuple):
    layer: Layer
    numbers: Array
    """For each number of a sample: channel * places + place, or -1 for a 0."""


def sliding(length: int, outputs: int, kernel: int, stride: int, pad: int, gap: int) -> Windows:
    """The windows along one axis. A place has the same taps whether or not it is near an edge."""
    starts = np.arange(length)[:, None] + pad - gap * np.arange(kernel)
    is_under = starts % stride == 0
    taps = np.argsort(~is_under, axis=1, kind="stable")[:, : max(is_under.sum(1).max(), 1)]
    fed, is_under = (np.take_along_axis(x, taps, 1) for x in (starts // stride, is_under))
    is_fed = is_under & (fed >= 0) & (fed < outputs)
    return Windows(np.where(is_fed, fed, -1), np.where(is_under, taps, -1))


def crossed(down: Windows, across: Windows, output_width: int, kernel_width: int) -> Windows:
    """The windows of a map, from those of its two axes."""

    def both(rows: Array, columns: Array, width: int) -> Array:
        y, x = rows[:, None, :, None], columns[None, :, None, :]
        joined = np.where((y < 0) | (x < 0), -1, y * width + x)
        return joined.reshape(len(rows) * len(columns), -1)

    return Windows(
        both(down.outputs, across.outputs, output_width), both(down.taps, across.taps, kernel_width)
    )
