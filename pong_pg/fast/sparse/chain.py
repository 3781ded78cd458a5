"""A run of layers that is noted down first, and then worked out in one pass of compiled code.

On a small network, going back to Python and torch between layers takes longer than the layers do.
So convolutions without padding, ReLUs, Linears and LayerNorms are put off, as a Chain, until some
other code needs their result. A chain that has reached a Linear then runs in `fused.py`.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pong_pg.fast.compiler import Array, kernel
from pong_pg.fast.simd import SHORT_LANES as LANES, aligned
from pong_pg.fast.sparse import fused
from pong_pg.fast.sparse.maps import Maps
from pong_pg.fast.sparse.products import CHANNELS_AT_ONCE, rounded_up
from pong_pg.fast.sparse.sites import sliding, windows_of
from pong_pg.maths.trust_region import differentiable_gradients
from pong_pg.support.torchstate import one_gradient_at_a_time

LARGEST_CELL = 4, 2  # A larger patch of pixels would be mostly background.
MOST_PARTS = 8  # that each sum a gradient of their own
_spare_memory: list[Array] = []  # Fresh memory of this size would cost a page fault every 4 kB.


class Sizes(NamedTuple):
    """One layer. A Linear has a kernel as large as its input."""

    channels: int
    outputs: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    extras: int = 0
    has_norm: bool = False
    has_relu: bool = False


class Step(NamedTuple):
    sizes: Sizes
    weight: Tensor
    bias: Tensor | None
    gain: Tensor | None = None
    shift: Tensor | None = None
    epsilon: float = 0.0


@dataclass(frozen=True)
class Chain:
    start: Maps
    """Its background is the same everywhere, and nothing in it needs a gradient."""
    shape: tuple[int, ...]
    """(B, C, H, W) until the first Linear, and (B, features) after it."""
    with_gradients: bool
    steps: tuple[Step, ...] = ()
    extras: Tensor | None = None
    """(B, n): what follows the flattened maps in the first Linear's input."""

    def then(self, step: Step, shape: Sequence[int]) -> "Chain":
        return Chain(
            self.start, tuple(shape), self.with_gradients, (*self.steps, step), self.extras
        )

    def ending_in(self, step: Step) -> "Chain":
        steps = (*self.steps[:-1], step)
        return Chain(self.start, self.shape, self.with_gradients, steps, self.extras)

    @property
    def parameters(self) -> list[Tensor | None]:
        return [x for step in self.steps for x in (step.weight, step.bias, step.gain, step.shift)]

    @cached_property
    def result(self) -> Maps | Tensor:
        with torch.set_grad_enabled(self.with_gradients):
            if len(self.shape) == 4:
                return self.layer_by_layer()
            # A copy, since a result that held its own chain would never be freed.
            call = _Call(replace(self))
            return _Fused.apply(call, *self.parameters) if self.with_gradients else call.forward()

    def layer_by_layer(self) -> Any:
        """The same result, which can be differentiated any number of times."""
        x: Any = self.start
        for sizes, weight, bias, gain, shift, epsilon in self.steps:
            if weight.ndim == 4:
                x = x.through_conv2d(weight, bias, sizes.stride, (0, 0), (1, 1), 1)
            elif isinstance(x, Maps):
                x = x.through_linear(weight[:, : weight.shape[1] - sizes.extras], bias)
                if self.extras is not None:
                    x = x + functional.linear(self.extras, weight[:, -sizes.extras :])
            else:
                x = functional.linear(x, weight, bias)
            if sizes.has_norm:
                x = functional.layer_norm(x, [sizes.outputs], gain, shift, epsilon)
            if sizes.has_relu:
                x = (
                    x.holding(x.background.relu(), x.rows.relu())
                    if isinstance(x, Maps)
                    else x.relu()
                )
        return x


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: "_Call", *parameters: Tensor | None) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(*parameters)
        return call.forward()

    @staticmethod
    @one_gradient_at_a_time
    def backward(ctx: Any, upstream: Tensor) -> Any:
        parameters = ctx.saved_tensors  # Torch objects here if one has been changed since.
        if torch.is_grad_enabled():
            output = ctx.call.chain.layer_by_layer()
            return None, *differentiable_gradients([output], [upstream], parameters)
        return None, *ctx.call.backward(upstream)


class _Layout:
    """Where the kernels find everything, for layers of these sizes on maps of this size.

    The kernels read weights in an order of their own. So we join all the parameters in one flat
    array, and keep the position in it of each number that the kernels read.
    """

    def __init__(self, all_sizes: tuple[Sizes, ...], size: tuple[int, ...]) -> None:
        self.slab_size = 2**16  # the numbers that a block has room for; it grows when it must
        self._weights: list[Array] = []
        self._transposed: list[Array] = []
        self._gradients: list[Array] = []
        self._windows: list[Array] = []
        self._joined = 1  # Position 0 holds a 0, for the padding.
        cell = _cell_for(all_sizes[0])
        cells, layers = _cells(size, cell, all_sizes[0].channels), []
        for sizes in all_sizes:
            layers.append(self._add_layer(sizes, size, cell))
            size, cell = _size_after(sizes, size), (1, 1)

        counting = np.arange(fused.BLOCK, dtype=np.int32)
        self.plan = fused.Plan(np.array(layers), np.concatenate(self._windows), cells, counting)
        self.weights, self.transposed = map(np.concatenate, (self._weights, self._transposed))
        owners = np.concatenate(self._gradients)
        self.gradients = np.zeros(self._joined, np.int32)
        self.gradients[owners] = np.arange(len(owners))

    def _add_layer(self, sizes: Sizes, size: tuple[int, ...], cell: tuple[int, int]) -> list[int]:
        """Returns its row of `Plan.layers`."""
        taps, stride = (
            np.floor_divide(pair, cell).tolist() for pair in (sizes.kernel, sizes.stride)
        )
        down, across = map(sliding, _size_after(sizes, size), taps, stride, (0, 0))
        windows = windows_of(down, across, -(-size[0] // cell[0]), -(-size[1] // cell[1]), True)

        inputs = sizes.channels * sizes.kernel[0] * sizes.kernel[1]
        weight = self._positions(sizes.outputs, inputs + sizes.extras)
        split = weight[:, :inputs].reshape(-1, sizes.channels, taps[0], cell[0], taps[1], cell[1])
        by_tap = split.transpose(2, 4, 3, 5, 1, 0).reshape(windows.tap_count, -1, sizes.outputs)
        transposed = _padded(by_tap.transpose(0, 2, 1), LANES)
        by_tap = _padded(by_tap, CHANNELS_AT_ONCE)
        vectors = _padded(self._positions(1, fused.VECTORS, sizes.outputs), 1)
        extras = _padded(weight[:, inputs:].T[None], CHANNELS_AT_ONCE)

        start = sum(map(len, self._weights))
        starts = start, start + by_tap.size, start + by_tap.size + vectors.size
        row = [*by_tap.shape[1:], windows.tap_count, windows.taps.shape[1], len(windows.taps)]
        row += [windows.output_count, sizes.has_norm, sizes.has_relu, extras.shape[1]]
        row += [sum(map(len, self._windows)), *starts, sum(map(len, self._transposed))]
        self._windows += [windows.taps.ravel(), windows.outputs.ravel()]
        self._weights += [_as_panels(by_tap), vectors.ravel(), _as_panels(extras)]
        self._gradients += [by_tap.ravel(), vectors.ravel(), extras.ravel()]
        self._transposed.append(_as_panels(transposed))
        return row

    def _positions(self, *shape: int) -> Array:
        """Those of the next parameter in the joined array."""
        start, self._joined = self._joined, self._joined + math.prod(shape)
        return np.arange(start, self._joined, dtype=np.int32).reshape(shape)


_layout_of = lru_cache(16)(_Layout)


def _size_after(sizes: Sizes, size: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((n - k) // s + 1 for n, k, s in zip(size, sizes.kernel, sizes.stride, strict=True))


def _cell_for(first: Sizes) -> tuple[int, int]:
    """The height and width of the patches of pixels that the first layer can take as its places.

    If its sides divide the kernel and the stride, a patch is one place with more channels. That
    makes for a few long products, in place of many that are too short to be quick.
    """
    sides = zip(first.kernel, first.stride, LARGEST_CELL, strict=True)
    height, width = (math.gcd(*lengths) for lengths in sides)
    return height, width


def _cells(size: tuple[int, ...], cell: tuple[int, int], channels: int) -> Array:
    """For each pixel, its patch, and the first of its columns there."""
    y, x = np.indices(size).reshape(2, -1)
    places = y // cell[0] * -(-size[1] // cell[1]) + x // cell[1]
    columns = (y % cell[0] * cell[1] + x % cell[1]) * channels
    return np.stack([places, columns], 1).astype(np.int32)


def _padded(by_tap: Array, multiple: int) -> Array:
    """(taps, depth, width), with a depth that is such a multiple, and whole vectors across."""
    return np.pad(by_tap, ((0, 0), (0, -by_tap.shape[1] % multiple), (0, -by_tap.shape[2] % LANES)))


def _as_panels(by_tap: Array) -> Array:
    """In the order that `multiply_pairs` reads."""
    taps, depth, width = by_tap.shape
    return by_tap.reshape(taps, depth, width // LANES, LANES).transpose(0, 2, 1, 3).ravel()


def _picked(values: Array, positions: Array) -> Array:
    result = aligned(len(positions))
    _pick(values, positions, result)
    return result


@kernel
def _pick(values: Array, positions: Array, result: Array) -> None:
    for i in range(len(positions)):
        result[i] = values[np.uint64(positions[i])]


class _Call:
    """A chain on its batch, with what the forward pass leaves for the backward one."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.pool = chain, chain.start.pool
        self.layout = _layout_of(tuple(step.sizes for step in chain.steps), chain.start.size)
        extras = self.layout.plan.layers[:, fused.EXTRAS].max()
        self.extras = np.zeros((chain.shape[0], extras), np.float32)
        if chain.extras is not None:
            self.extras[:, : chain.extras.shape[1]] = chain.extras.numpy()

    def forward(self) -> Tensor:
        chain, layout, start = self.chain, self.layout, self.chain.start
        self.joined = self._joined_parameters()
        self.weights = _picked(self.joined, layout.weights)
        rows, background = start.rows.flatten(1).contiguous(), start.background.flatten()
        inputs = fused.Inputs(start.sites, rows.numpy(), background.numpy(), self.extras)
        samples, features = chain.shape
        output = torch.empty(samples, rounded_up(features, LANES), dtype=torch.float32)
        blocks, keep = -(-samples // fused.BLOCK), chain.with_gradients
        marks = np.zeros((blocks, len(chain.steps) + 1, len(fused.MARKS)), np.int64)
        while True:
            floats = self._memory(blocks if keep else self.pool.size, layout.slab_size)
            self.slabs = fused.Slabs(floats, floats.view(np.int32), marks)
            arguments = layout.plan, self.weights, inputs, self.slabs, keep, output.numpy()
            self.pool.run(fused.forward, blocks, *arguments)
            if marks[:, 0, fused.ROWS].min() >= 0:
                return output if features == output.shape[1] else output[:, :features].clone()
            layout.slab_size = rounded_up(layout.slab_size * 3 // 2, LANES)

    def backward(self, upstream: Tensor) -> list[Tensor | None]:
        plan, marks = self.layout.plan, self.slabs.marks
        if extra := -upstream.shape[1] % LANES:
            upstream = functional.pad(upstream, (0, extra))
        parts = min(max(len(marks) // 4, 2), len(marks), MOST_PARTS)
        largest = (marks[:, 1:, fused.ROWS] * plan.layers[:, fused.WIDTH]).max()
        scratch, sums = aligned(self.pool.size, 2, largest), aligned(parts, len(self.weights))
        weights, slopes = (
            (self.weights, _picked(self.joined, self.layout.transposed)),
            upstream.contiguous().numpy(),
        )
        self.pool.run(
            fused.backward, parts, plan, weights, self.extras, self.slabs, slopes, scratch, sums
        )
        return self._gradient_of_each(_picked(sums.sum(0), self.layout.gradients))

    def _memory(self, slabs: int, size: int) -> Array:
        """It is used again by a later call, once this one is gone."""
        memory = _spare_memory.pop() if _spare_memory else aligned(0)
        if len(memory) < slabs * size:
            memory = aligned(slabs * size)
        weakref.finalize(self, _keep_spare, memory)
        return memory[: slabs * size].reshape(slabs, size)

    def _joined_parameters(self) -> Array:
        """Each layer's weight, bias, gain, shift and epsilon, with stand-ins for those it lacks."""
        parts = [np.zeros(1, np.float32)]
        for step in self.chain.steps:
            vectors = np.zeros((fused.VECTORS, step.sizes.outputs), np.float32)
            vectors[fused.GAIN], vectors[fused.EPSILON] = 1, step.epsilon
            for row, vector in enumerate((step.bias, step.gain, step.shift)):
                if vector is not None:
                    vectors[row] = vector.numpy(force=True)
            parts += [step.weight.numpy(force=True).ravel(), vectors.ravel()]
        return np.concatenate(parts)

    def _gradient_of_each(self, joined: Array) -> list[Tensor | None]:
        found: list[Tensor | None] = []
        start = 1
        for step in self.chain.steps:
            end = start + step.weight.numel()
            found.append(torch.from_numpy(joined[start:end].reshape(step.weight.shape)))
            start = end + fused.VECTORS * step.sizes.outputs
            vectors = joined[end:start].reshape(fused.VECTORS, -1)
            for row, vector in enumerate((step.bias, step.gain, step.shift)):
                found.append(None if vector is None else torch.from_numpy(vectors[row]))
        return found


def _keep_spare(memory: Array) -> None:
    _spare_memory.append(memory)
    _spare_memory.sort(key=len)
    del _spare_memory[:-2]
