"""A convolution on sites, with its gradients, as functions that autograd can go through.

A convolution is linear, so its output at a site is its output on the background (the `base`), plus
the sum over its pairs of (input row - input background) @ (that tap's weights). Flatten and Linear
are one more convolution, with a tap for each place and one output site for each sample.

The three functions below are the forward pass and its two gradients. The gradients of each are
the other two, so they can be differentiated any number of times.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pong_pg.fast.compiler import Array, helper, kernel
from pong_pg.fast.simd import SHORT_LANES as LANES, aligned, short_vector_instructions
from pong_pg.fast.sparse.sites import Pairs, Sites, rows_of
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.support.torchstate import one_gradient_at_a_time

load, store, splat, splat_from, fma, _, _ = short_vector_instructions

# The sums that stay in registers: six pairs at a time, or four channels of a weight's gradient.
PAIRS_AT_ONCE, CHANNELS_AT_ONCE = 6, 4
CACHED_PAIRS = 48  # whose rows stay in the fastest cache while a weight's gradient is summed
ROW_PARTS = 8  # into which the threads split a matrix's rows
WORTH_SHARING = 200_000  # numbers to copy, below which one thread is the quicker
WIDE_LAYER = 256  # channels
FEW_WEIGHTS = 20_000  # up to this many, each part of the batch sums a gradient of its own


class Layer(NamedTuple):
    """One layer on one batch. Its weights are (output channels, input channels, taps)."""

    inputs: Sites
    outputs: Sites
    pairs: Pairs
    background_rows: int
    base_rows: int
    pool: ThreadPool


def convolve(
    layer: Layer, rows: Tensor, background: Tensor, weight: Tensor, base: Tensor
) -> Tensor:
    """The output's rows. `background` and `base` have a row for each place, or one for all."""
    channels = len(weight)
    if extra := -channels % LANES:
        weight, base = pad(weight, (0, 0, 0, 0, 0, extra)), pad(base, (0, extra))
    output = _Forward.apply(layer, rows, background, weight, base)
    return output[:, :channels] if extra else output


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: Layer, rows: Tensor, background: Tensor, weight: Tensor, base: Tensor
    ) -> Tensor:
        output, ctx.differences = _forward(layer, rows, background, weight, base)
        ctx.layer = layer
        ctx.save_for_backward(rows, background, weight)
        return output

    @staticmethod
    @one_gradient_at_a_time
    def backward(ctx: Any, upstream: Tensor) -> Any:
        rows, background, weight = ctx.saved_tensors
        _, *of_inputs, wants_weight, _ = ctx.needs_input_grad
        live = None if torch.is_grad_enabled() else _live_channels(upstream)
        shape = weight.shape
        if live is not None:
            upstream, weight = upstream.index_select(1, live), weight.index_select(0, live)
        # With no input channels, `_ToInputs` only sums the gradient of the base.
        used = weight if any(of_inputs) else weight[:, :0]
        of_rows, of_background, of_base = _ToInputs.apply(ctx.layer, upstream, used)
        if not any(of_inputs):
            of_rows = of_background = None
        of_weight = None
        if wants_weight:
            of_weight = _ToWeights.apply(ctx.layer, ctx.differences, rows, background, upstream)
        if live is not None:
            of_base = of_base.new_zeros(len(of_base), shape[0]).index_copy_(1, live, of_base)
        if live is not None and of_weight is not None:
            of_weight = of_weight.new_zeros(shape).index_copy_(0, live, of_weight)
        return None, of_rows, of_background, of_weight, of_base


def _live_channels(upstream: Tensor) -> Tensor | None:
    """The channels with any gradient, filled up to whole vectors; None unless many have none.

    In a wide layer, training often leaves most units below their ReLU's corner on every sample.
    """
    if upstream.shape[1] < WIDE_LAYER:
        return None
    is_dead = (upstream == 0).all(0)
    count = max(rounded_up(len(is_dead) - int(is_dead.sum()), LANES), LANES)
    return is_dead.argsort(stable=True)[:count] if count <= len(is_dead) // 2 else None


class _ToInputs(torch.autograd.Function):
    """From the gradient of the output to those of the rows, the background and the base."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, upstream: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        ctx.layer = layer
        ctx.save_for_backward(upstream, weight)
        return _to_inputs(layer, upstream, weight)

    @staticmethod
    @one_gradient_at_a_time
    def backward(ctx: Any, rows: Tensor, background: Tensor, base: Tensor) -> Any:
        upstream, weight = ctx.saved_tensors
        of_upstream = _Forward.apply(ctx.layer, rows, background, weight, base)
        return None, of_upstream, _ToWeights.apply(ctx.layer, None, rows, background, upstream)


class _ToWeights(torch.autograd.Function):
    """From the gradient of the output to that of the weights."""

    @staticmethod
    def forward(
        ctx: Any,
        layer: Layer,
        differences: Array | None,
        rows: Tensor,
        background: Tensor,
        upstream: Tensor,
    ) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(rows, background, upstream)
        if differences is None:
            differences = _room_for_differences(rows)
            tables = _array(rows), _array(background), differences
            layer.pool.run(_subtract_all, layer.inputs.parts, layer.inputs, *tables)
        return _to_weights(layer, differences, rows.shape[1], upstream)

    @staticmethod
    @one_gradient_at_a_time
    def backward(ctx: Any, weight: Tensor) -> Any:
        rows, background, upstream = ctx.saved_tensors
        of_rows = of_background = None
        if any(ctx.needs_input_grad[2:4]):
            of_rows, of_background, _ = _ToInputs.apply(ctx.layer, upstream, weight)
        no_base = weight.new_zeros(ctx.layer.base_rows, len(weight))
        of_upstream = _Forward.apply(ctx.layer, rows, background, weight, no_base)
        return None, None, of_rows, of_background, of_upstream


def _array(table: Tensor) -> Array:
    return table.detach().contiguous().numpy()


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _room_for_differences(rows: Tensor) -> Array:
    return aligned(len(rows), rounded_up(rows.shape[1], CHANNELS_AT_ONCE))


def _forward(
    layer: Layer, rows: Tensor, background: Tensor, weight: Tensor, base: Tensor
) -> tuple[Tensor, Array]:
    output = rows.new_empty(len(layer.outputs.places), len(weight))
    differences, panels = _room_for_differences(rows), _panels(weight.detach().numpy(), layer.pool)
    tables = _array(rows), _array(background), _array(base), differences, output.numpy()
    layer.pool.run(_forward_parts, layer.inputs.parts, *layer[:3], panels, tables)
    return output, differences


def _to_inputs(layer: Layer, upstream: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    channels, parts = weight.shape[1], layer.inputs.parts
    width = rounded_up(channels, LANES)
    panels = _panels(weight.detach().numpy().transpose(1, 0, 2), layer.pool)
    of_rows = aligned(len(layer.inputs.places), width)
    row_sums = aligned(parts, layer.background_rows, width)
    base_sums = aligned(parts, layer.base_rows, len(weight))
    tables = _array(upstream), of_rows, row_sums, base_sums
    layer.pool.run(_to_inputs_parts, parts, *layer[:3], panels, tables)
    gradients = of_rows[:, :channels], -row_sums.sum(0)[:, :channels], base_sums.sum(0)
    return tuple(map(torch.from_numpy, gradients))


def _to_weights(layer: Layer, differences: Array, channels: int, upstream: Tensor) -> Tensor:
    taps = layer.pairs.bounds.shape[1] - 3
    shape = taps, differences.shape[1], upstream.shape[1]
    # The threads share few weights by the parts of the batch, and many by their taps.
    by_parts = np.prod(shape) <= FEW_WEIGHTS
    sums = aligned(layer.inputs.parts if by_parts else 1, *shape)
    taps_in_a_task = taps if by_parts else -(-taps // 32)
    tasks = len(sums) * -(-taps // taps_in_a_task)
    tables = differences, _array(upstream), sums
    layer.pool.run(_to_weights_tasks, tasks, *layer[:3], taps_in_a_task, tables)
    total = sums.sum(0) if by_parts else sums[0]
    gradient = aligned(upstream.shape[1], channels, taps)
    _copy(gradient.transpose(2, 1, 0)[:, None], total[:, None, :channels], layer.pool)
    return torch.from_numpy(gradient)


def _panels(weight: Array, pool: ThreadPool) -> Array:
    """(out, in, taps) to (taps, out / LANES, in, LANES), as `multiply_pairs` reads them."""
    if extra := -len(weight) % LANES:
        weight = np.pad(weight, ((0, extra), (0, 0), (0, 0)))
    outputs, inputs, taps = weight.shape
    panels = aligned(taps, outputs // LANES, inputs, LANES)
    _copy(panels, weight.reshape(outputs // LANES, LANES, inputs, taps).transpose(3, 0, 2, 1), pool)
    return panels


def _copy(target: Array, source: Array, pool: ThreadPool) -> None:
    """Between two 4-D views of any strides. NumPy takes several times as long, on one thread."""
    if target.size < FEW_WEIGHTS:
        target[...] = source
    else:
        parts = 1 if target.size < WORTH_SHARING else 4
        pool.run(_copy_parts, parts, target, source, parts)


@kernel
def _copy_parts(job: Job, target: Array, source: Array, parts: int) -> None:
    """A tile at a time, so that each cache line on either side is fetched once."""
    taps, blocks, depth, width = target.shape
    part = first_part(job)
    while part >= 0:
        for line in range(blocks * depth * part // parts, blocks * depth * (part + 1) // parts):
            block, channel = divmod(line, depth)
            to, of = target[:, block, channel], source[:, block, channel]
            for start in range(0, width, LANES):
                for tap in range(np.uint64(taps)):
                    for lane in range(np.uint64(LANES)):
                        to[tap, np.uint64(start) + lane] = of[tap, np.uint64(start) + lane]
        part = next_part(job)


@kernel
def _forward_parts(
    job: Job, inputs: Sites, outputs: Sites, pairs: Pairs, panels: Array, tables: tuple[Array, ...]
) -> None:
    rows, background, base, differences, output = tables
    part = first_part(job)
    while part >= 0:
        _subtract(part, inputs, rows, background, differences)
        first, end = rows_of(part, outputs)
        for row in range(first, end):
            for column in range(0, output.shape[1], LANES):
                store(output, row, column, load(base, _row_in(base, outputs, row), column))
        sources, bounds = differences[rows_of(part, inputs)[0] :], pairs.bounds[part]
        for tap in range(len(panels)):
            own = slice(bounds[tap], bounds[tap + 1])
            multiply_pairs(
                output[first:], pairs.outputs[own], sources, pairs.inputs[own], panels[tap]
            )
        part = next_part(job)


@kernel
def _subtract_all(job: Job, sites: Sites, rows: Array, background: Array, result: Array) -> None:
    part = first_part(job)
    while part >= 0:
        _subtract(part, sites, rows, background, result)
        part = next_part(job)


@helper
def _subtract(part: int, sites: Sites, rows: Array, background: Array, result: Array) -> None:
    first, end = rows_of(part, sites)
    channels = rows.shape[1]
    if channels % LANES == 0:
        for row in range(first, end):
            place = _row_in(background, sites, row)
            for column in range(0, channels, LANES):
                difference = load(rows, row, column) - load(background, place, column)
                store(result, row, column, difference)
        return
    result[first:end].fill(0)
    for channel in range(channels):
        for row in range(first, end):
            i, j = np.uint64(row), np.uint64(_row_in(background, sites, row))
            result[i, channel] = rows[i, channel] - background[j, channel]


@helper
def _row_in(background: Array, sites: Sites, row: int) -> int:
    """The row of a background that lies under a site."""
    return sites.places[np.uint64(row)] if len(background) > 1 else 0


@kernel
def _to_inputs_parts(
    job: Job,
    inputs: Sites,
    outputs: Sites,
    pairs: Pairs,
    panels: Array,
    tables: tuple[Array, Array, Array, Array],
) -> None:
    upstream, of_rows, row_sums, base_sums = tables
    part = first_part(job)
    while part >= 0:
        _sum_by_place(part, outputs, upstream, base_sums[part])
        if of_rows.shape[1]:
            first, end = rows_of(part, inputs)
            targets, sources = of_rows[first:end], upstream[rows_of(part, outputs)[0] :]
            targets.fill(0)
            for tap in range(len(panels)):
                own = slice(pairs.bounds[part, tap], pairs.bounds[part, tap + 1])
                multiply_pairs(targets, pairs.inputs[own], sources, pairs.outputs[own], panels[tap])
            _sum_by_place(part, inputs, of_rows, row_sums[part])
        part = next_part(job)


@helper
def _sum_by_place(part: int, sites: Sites, rows: Array, sums: Array) -> None:
    sums.fill(0)
    first, end = rows_of(part, sites)
    for row in range(first, end):
        place = _row_in(sums, sites, row)
        for column in range(0, rows.shape[1], LANES):
            store(sums, place, column, load(sums, place, column) + load(rows, row, column))


@helper
def multiply_pairs(out: Array, to: Array, rows: Array, of: Array, panels: Array) -> None:
    """out[to[i]] += rows[of[i]] @ weights, for each i. The last few repeat a row, to fill up."""
    count, depth = len(to), panels.shape[1]
    for i in range(0, count, PAIRS_AT_ONCE):
        left = count - i
        rows_here, outs_here = of[i:], to[i:]
        a, b, c = rows_here[0], rows_here[1 if left > 1 else 0], rows_here[2 if left > 2 else 0]
        d, e = rows_here[3 if left > 3 else 0], rows_here[4 if left > 4 else 0]
        f = rows_here[5 if left > 5 else 0]
        for block in range(len(panels)):
            panel, column = panels[block], block * LANES
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat(0)
            for k in range(depth):
                weights = load(panel, k, 0)
                sum_a = fma(splat_from(rows, a, k), weights, sum_a)
                sum_b = fma(splat_from(rows, b, k), weights, sum_b)
                sum_c = fma(splat_from(rows, c, k), weights, sum_c)
                sum_d = fma(splat_from(rows, d, k), weights, sum_d)
                sum_e = fma(splat_from(rows, e, k), weights, sum_e)
                sum_f = fma(splat_from(rows, f, k), weights, sum_f)
            add_to(out, outs_here[0], column, sum_a)
            if left > 1:
                add_to(out, outs_here[1], column, sum_b)
            if left > 2:
                add_to(out, outs_here[2], column, sum_c)
            if left > 3:
                add_to(out, outs_here[3], column, sum_d)
            if left > 4:
                add_to(out, outs_here[4], column, sum_e)
            if left > 5:
                add_to(out, outs_here[5], column, sum_f)


@helper
def add_to(table: Array, row: int, column: int, lanes: Any) -> None:
    store(table, row, column, load(table, row, column) + lanes)


@kernel
def _to_weights_tasks(
    job: Job,
    inputs: Sites,
    outputs: Sites,
    pairs: Pairs,
    taps_in_a_task: int,
    tables: tuple[Array, Array, Array],
) -> None:
    differences, upstream, sums = tables
    parts_in_a_task = len(pairs.bounds) // len(sums)
    task = first_part(job)
    while task >= 0:
        group, first_tap = task % len(sums), task // len(sums) * taps_in_a_task
        for tap in range(first_tap, min(first_tap + taps_in_a_task, sums.shape[1])):
            sums[group, tap].fill(0)
            for part in range(group * parts_in_a_task, (group + 1) * parts_in_a_task):
                left = differences[rows_of(part, inputs)[0] :]
                right = upstream[rows_of(part, outputs)[0] :]
                own = slice(pairs.bounds[part, tap], pairs.bounds[part, tap + 1])
                add_outer(sums[group, tap], left, pairs.inputs[own], right, pairs.outputs[own])
        task = next_part(job)


@helper
def add_outer(out: Array, left: Array, lefts: Array, right: Array, rights: Array) -> None:
    """out += left[lefts].T @ right[rights]"""
    for start in range(0, len(lefts), CACHED_PAIRS):
        few = slice(start, start + CACHED_PAIRS)
        _add_few_outer(out, left, lefts[few], right, rights[few])


@helper
def _add_few_outer(out: Array, left: Array, lefts: Array, right: Array, rights: Array) -> None:
    for column in range(0, out.shape[1], LANES):
        for channel in range(0, len(out), CHANNELS_AT_ONCE):
            first = second = third = fourth = splat(0)
            for i in range(len(lefts)):
                lanes, row = load(right, rights[i], column), lefts[i]
                first = fma(splat_from(left, row, channel), lanes, first)
                second = fma(splat_from(left, row, channel + 1), lanes, second)
                third = fma(splat_from(left, row, channel + 2), lanes, third)
                fourth = fma(splat_from(left, row, channel + 3), lanes, fourth)
            add_to(out, channel, column, first)
            add_to(out, channel + 1, column, second)
            add_to(out, channel + 2, column, third)
            add_to(out, channel + 3, column, fourth)


def few_through_linear(inputs: Tensor, weight: Tensor, pool: ThreadPool) -> Tensor:
    """inputs @ weight.T, for a few dense samples and no gradient.

    The samples lie along the lanes, so the weights are read once, as they are, on every thread.
    """
    panels = _panels(_array(inputs)[..., None], pool)[0]
    result = aligned(len(weight), len(panels) * LANES)
    result.fill(0)
    pool.run(
        _multiply_rows,
        ROW_PARTS,
        result,
        _array(weight),
        panels,
        np.arange(len(weight), dtype=np.int32),
    )
    return torch.from_numpy(result[:, : len(inputs)].T.copy())


@kernel
def _multiply_rows(job: Job, result: Array, weight: Array, panels: Array, rows: Array) -> None:
    part = first_part(job)
    while part >= 0:
        own = rows[len(rows) * part // ROW_PARTS : len(rows) * (part + 1) // ROW_PARTS]
        multiply_pairs(result, own, weight, own, panels)
        part = next_part(job)
