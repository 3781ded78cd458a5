"""A run of layers that is noted down first, and then worked out in one pass of compiled code.

On a small network, going back to Python and torch between layers takes longer than the layers do.
So convolutions without padding, ReLUs, Linears and LayerNorms are put off, as a Chain, until some
other code needs their result. A chain that has reached a Linear then runs in `fused.py`.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pong_pg.fast.compiler import Array
from pong_pg.fast.simd import SHORT_LANES as LANES, aligned
from pong_pg.fast.sparse import fused
from pong_pg.fast.sparse.maps import Maps
from pong_pg.fast.sparse.products import CHANNELS_AT_ONCE, copy_views, rounded_up
from pong_pg.fast.sparse.sites import sliding, windows_of
from pong_pg.maths.trust_region import differentiable_gradients

WIDEST_CELL = 64  # numbers in a square of pixels that counts as one place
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
    def backward(ctx: Any, upstream: Tensor) -> Any:
        parameters = ctx.saved_tensors  # Torch objects here if one has been changed since.
        if torch.is_grad_enabled():
            output = ctx.call.chain.layer_by_layer()
            return None, *differentiable_gradients([output], [upstream], parameters)
        return None, *ctx.call.backward(upstream)


@dataclass
class _Layout:
    plan: fused.Plan
    cell: int
    """The side of the squares of pixels that the first layer takes as its places."""
    weight_count: int
    transposed_count: int
    slab_size: int = 2**16
    """The numbers that a block needs room for. It grows when a block turns out to need more."""


@lru_cache(64)
def _layout_of(all_sizes: tuple[Sizes, ...], height: int, width: int) -> _Layout:
    # A stride that divides the kernel lets a square of pixels be one place with more channels.
    # That makes for a few long products, in place of many that are too short to be quick.
    first, cell = all_sizes[0], all_sizes[0].stride[0]
    divides = first.stride[1] == cell and not any(side % cell for side in first.kernel)
    if not divides or first.channels * cell**2 > WIDEST_CELL:
        cell = 1
    y, x = np.indices((height, width)).reshape(2, -1)
    columns = (y % cell * cell + x % cell) * first.channels
    cells = np.stack([y // cell * -(-width // cell) + x // cell, columns], 1).astype(np.int32)

    layers, windows, flat, transposed = [], [], 0, 0
    size, side = (height, width), cell
    for channels, outputs, kernel, stride, extras, has_norm, has_relu in all_sizes:
        counts = [(n - k) // s + 1 for n, k, s in zip(size, kernel, stride, strict=True)]
        down, across = (sliding(counts[i], kernel[i] // side, stride[i] // side, 0) for i in (0, 1))
        own = windows_of(down, across, -(-size[0] // side), -(-size[1] // side), True)
        depth, extras = (
            rounded_up(channels * side**2, CHANNELS_AT_ONCE),
            rounded_up(extras, CHANNELS_AT_ONCE),
        )
        padded = rounded_up(outputs, LANES)
        places, fan_out = own.taps.shape
        starts = flat + padded * np.cumsum([0, own.tap_count * depth, fused.VECTORS, extras])
        facts = depth, padded, own.tap_count, fan_out, places, own.output_count, has_norm, has_relu
        layers.append((*facts, extras, sum(map(len, windows)), *starts[:3], transposed))
        windows += [own.taps.ravel(), own.outputs.ravel()]
        flat, transposed = starts[3], transposed + own.tap_count * rounded_up(depth, LANES) * padded
        size, side = (counts[0], counts[1]), 1
    counting = np.arange(fused.BLOCK, dtype=np.int32)
    plan = fused.Plan(np.array(layers, np.int64), np.concatenate(windows), cells, counting)
    return _Layout(plan, cell, int(flat), transposed)


class _Call:
    """A chain on its batch, with what the forward pass leaves for the backward one."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.pool = chain, chain.start.pool
        self.layout = _layout_of(tuple(step.sizes for step in chain.steps), *chain.start.size)
        self.rows = self.layout.plan.layers.tolist()
        extras = max(row[fused.EXTRAS] for row in self.rows)
        self.extras = np.zeros((chain.shape[0], extras), np.float32)
        if chain.extras is not None:
            self.extras[:, : chain.extras.shape[1]] = chain.extras.numpy()

    def forward(self) -> Tensor:
        chain, layout, start = self.chain, self.layout, self.chain.start
        self.weights = self._packed()
        rows, background = start.rows.flatten(1).contiguous(), start.background.flatten()
        inputs = fused.Inputs(start.sites, rows.numpy(), background.numpy(), self.extras)
        samples, features = chain.shape
        output = torch.empty(samples, rounded_up(features, LANES), dtype=torch.float32)
        blocks, keep = -(-samples // fused.BLOCK), chain.with_gradients
        marks = np.zeros((blocks, len(self.rows) + 1, len(fused.MARKS)), np.int64)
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
        weights, slopes = (self.weights, self._transposed()), upstream.contiguous().numpy()
        self.pool.run(
            fused.backward, parts, plan, weights, self.extras, self.slabs, slopes, scratch, sums
        )
        return self._unpacked(sums.sum(0))

    def _memory(self, slabs: int, size: int) -> Array:
        """It is used again by a later call, once this one is gone."""
        memory = _spare_memory.pop() if _spare_memory else aligned(0)
        if len(memory) < slabs * size:
            memory = aligned(slabs * size)
        weakref.finalize(self, _keep_spare, memory)
        return memory[: slabs * size].reshape(slabs, size)

    def _by_tap(self, number: int, weight: Array) -> Array:
        """A layer's weights without those of its extras, as (taps, depth, outputs)."""
        sizes, cell = self.chain.steps[number].sizes, self.layout.cell if number == 0 else 1
        down, across = (side // cell for side in sizes.kernel)
        own = weight.reshape(sizes.outputs, -1)[:, : sizes.channels * down * across * cell**2]
        split = own.reshape(sizes.outputs, sizes.channels, down, cell, across, cell)
        return split.transpose(2, 4, 3, 5, 1, 0)

    def _packed(self) -> Array:
        flat = aligned(self.layout.weight_count)
        flat.fill(0)
        for number, (step, row) in enumerate(zip(self.chain.steps, self.rows, strict=True)):
            weight, sizes, width = step.weight.detach().numpy(), step.sizes, row[fused.WIDTH]
            by_tap = self._by_tap(number, weight).reshape(row[fused.TAPS], -1, sizes.outputs)
            self._pack(by_tap, flat[row[fused.PANELS_AT] :], row[fused.DEPTH])
            if sizes.extras:
                extras = weight[:, -sizes.extras :].T[None]
                self._pack(extras, flat[row[fused.EXTRAS_AT] :], row[fused.EXTRAS])
            vectors = flat[row[fused.VECTORS_AT] :][: fused.VECTORS * width].reshape(-1, width)
            vectors[fused.GAIN], vectors[fused.EPSILON] = 1, step.epsilon
            for own, vector in zip(vectors, (step.bias, step.gain, step.shift), strict=False):
                if vector is not None:
                    own[: sizes.outputs] = vector.detach().numpy()
        return flat

    def _transposed(self) -> Array:
        """The weights again, for carrying gradients back. The first layer needs none."""
        flat = aligned(self.layout.transposed_count)
        flat.fill(0)
        for number, (step, row) in enumerate(zip(self.chain.steps, self.rows, strict=True)):
            if number:
                by_tap = self._by_tap(number, step.weight.detach().numpy())
                by_tap = by_tap.reshape(row[fused.TAPS], -1, step.sizes.outputs).transpose(0, 2, 1)
                self._pack(by_tap, flat[row[fused.TRANSPOSED_AT] :], row[fused.WIDTH])
        return flat

    def _pack(self, by_tap: Array, flat: Array, padded_depth: int) -> None:
        """Writes (taps, depth, outputs) as the panels that `multiply_pairs` reads."""
        if extra := -by_tap.shape[2] % LANES:
            by_tap = np.pad(by_tap, ((0, 0), (0, 0), (0, extra)))
        taps, depth, width = by_tap.shape
        panels = flat[: taps * padded_depth * width].reshape(taps, -1, padded_depth, LANES)
        source = by_tap.reshape(taps, depth, -1, LANES).transpose(0, 2, 1, 3)
        copy_views(panels[:, :, :depth], source, self.pool)

    def _unpacked(self, flat: Array) -> list[Tensor | None]:
        """The gradient of each of the chain's parameters."""
        found: list[Array | None] = []
        for number, (step, row) in enumerate(zip(self.chain.steps, self.rows, strict=True)):
            sizes, width = step.sizes, row[fused.WIDTH]
            of_weight = np.empty(step.weight.shape, np.float32)
            target = self._by_tap(number, of_weight)
            by_tap = flat[row[fused.PANELS_AT] : row[fused.VECTORS_AT]].reshape(
                row[fused.TAPS], -1, width
            )
            source = by_tap[:, : target[0, 0].size // sizes.outputs, : sizes.outputs]
            if number and width == sizes.outputs:
                copy_views(target.reshape(source.shape)[:, None], source[:, None], self.pool)
            else:
                target[...] = source.reshape(target.shape)
            if sizes.extras:
                of_extras = flat[row[fused.EXTRAS_AT] :][: sizes.extras * width].reshape(-1, width)
                of_weight[:, -sizes.extras :] = of_extras[:, : sizes.outputs].T
            vectors = flat[row[fused.VECTORS_AT] : row[fused.EXTRAS_AT]].reshape(-1, width)
            found += [of_weight, *vectors[: fused.EPSILON, : sizes.outputs].copy()]
        pairs = zip(found, self.chain.parameters, strict=True)
        return [None if parameter is None else torch.from_numpy(x) for x, parameter in pairs]


def _keep_spare(memory: Array) -> None:
    _spare_memory.append(memory)
    _spare_memory.sort(key=len)
    del _spare_memory[:-2]
