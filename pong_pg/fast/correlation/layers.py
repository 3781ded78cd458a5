"""The correlation network's learned layers and its heads, on a block of samples at a time.

All weights lie in one matrix, as wide as the network, in the rows named below. A gradient, and a
direction in which to differentiate, have the same form.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, wide
from pong_pg.fast.correlation.features import LIT_VALUES, Lookup, list_features
from pong_pg.fast.simd import LANES, aligned, fma, if_positive, load, multiply, splat, store, total

BLOCK = 32  # samples whose activations stay in the fastest cache
MOST_OUTPUTS = 8
# A layer has three rows: its bias, and its norm's gain and shift.
FIRST, SECOND, GAIN, SHIFT = 0, 3, 1, 2
HEAD_BIAS, HEAD = 6, 7
MATRICES = HEAD + MOST_OUTPUTS  # the second layer's (out, in), then the first's (in, out)
HIDDEN, SUMS, LIT, ABOVE, FIRST_NORMED, SECOND_NORMED, SCALES, SPARE = range(8)
NORM_EPSILON = np.float32(1e-5)


class Weights(NamedTuple):
    rows: Array
    second_transposed: Array


class Memory(NamedTuple):
    """What the backward pass needs of the forward one: each norm's output, and its scale."""

    first: Array
    second: Array
    scales: Array


def new_memory(samples: int, width: int) -> Memory:
    return Memory(aligned(samples, width), aligned(samples, width), aligned(samples, 2))


@helper
def passing_memory(scratch: Array) -> Memory:
    """For one block, with no backward pass to come."""
    return Memory(scratch[FIRST_NORMED], scratch[SECOND_NORMED], scratch[SCALES])


def new_scratch(threads: int, width: int) -> Array:
    """Each thread's arrays, in the places named above. The last is a gap between threads."""
    scratch = aligned(threads, SPARE + 1, BLOCK, width)
    scratch.fill(0)  # a product reads rows past a short block's end
    return scratch


class Block(NamedTuple):
    """At most BLOCK samples, whose part of `memory` begins at `start`."""

    inputs: Array
    memory: Memory
    start: int
    scratch: Array


@helper
def forward(lookup: Lookup, weights: Weights, block: Block, outputs: Array) -> None:
    """Fill a column of `outputs` for each sample, and the memory."""
    inputs, memory, start, scratch = block
    rows, hidden, sums = weights.rows, scratch[HIDDEN], scratch[SUMS]
    for i in range(len(inputs)):
        _first_layer(lookup, rows, inputs[i], scratch[LIT], sums, i)
    _normalise(sums, len(inputs), memory.first, memory.scales, start, 0)
    _activate(memory.first, start, len(inputs), rows, FIRST, hidden)
    _second_layer(weights, hidden, len(inputs), sums)
    _normalise(sums, len(inputs), memory.second, memory.scales, start, 1)
    _activate(memory.second, start, len(inputs), rows, SECOND, hidden)
    _heads(rows, hidden, outputs, False)


@helper
def backward(
    lookup: Lookup, weights: Weights, block: Block, upstream: Array, gradient: Array
) -> None:
    """From `upstream`, the gradient of the block's outputs, add the weights' to `gradient`."""
    inputs, memory, start, scratch = block
    rows, hidden, sums = weights.rows, scratch[HIDDEN], scratch[SUMS]
    (heads, count), width, above = upstream.shape, rows.shape[1], scratch[ABOVE]
    for i in range(count):
        for head in range(MOST_OUTPUTS):
            above[i, head] = upstream[head, i] if head < heads else np.float32(0)
            gradient[HEAD_BIAS, head] += above[i, head]
    _activate(memory.second, start, count, rows, SECOND, hidden)
    multiply(gradient[HEAD:], above.T, hidden, heads, count, True)
    multiply(sums, above, rows[HEAD:], count, heads, False)
    _back_through_activation(sums, count, memory.second, start, rows, SECOND, gradient)
    _through_norm(sums, count, memory.second, memory.scales, start, 1)
    _add_rows(gradient, SECOND, sums, count)

    _activate(memory.first, start, count, rows, FIRST, hidden)
    multiply(gradient[MATRICES:], sums.T, hidden, width, count, True)
    multiply(hidden, sums, rows[MATRICES:], count, width, False)
    _back_through_activation(hidden, count, memory.first, start, rows, FIRST, gradient)
    _through_norm(hidden, count, memory.first, memory.scales, start, 0)
    _add_rows(gradient, FIRST, hidden, count)

    lit, matrix = scratch[LIT], gradient[MATRICES + width :]
    for i in range(count):
        features = np.uint64(list_features(lookup, inputs[i], lit))
        for column in range(0, width, LANES):
            slope = load(hidden, i, column)
            for k in range(features):
                row, value = wide(lit[0, k]), splat(lit[LIT_VALUES, k])
                store(matrix, row, column, fma(value, slope, load(matrix, row, column)))


@helper
def differentiate(
    lookup: Lookup, weights: Weights, block: Block, outputs: Array, direction: Weights
) -> None:
    """How fast the outputs change as the weights move along `direction`."""
    inputs, memory, start, scratch = block
    rows, hidden, sums = weights.rows, scratch[HIDDEN], scratch[SUMS]
    count, width = len(inputs), rows.shape[1]
    _activate(memory.first, start, count, rows, FIRST, hidden)
    _second_layer(direction, hidden, count, sums)
    for i in range(count):
        _first_layer(lookup, direction.rows, inputs[i], scratch[LIT], hidden, i)
    _through_norm(hidden, count, memory.first, memory.scales, start, 0)
    _on_through_activation(hidden, count, memory.first, start, rows, FIRST, direction.rows)
    multiply(sums, hidden, weights.second_transposed, count, width, True)
    _through_norm(sums, count, memory.second, memory.scales, start, 1)
    _on_through_activation(sums, count, memory.second, start, rows, SECOND, direction.rows)
    _activate(memory.second, start, count, rows, SECOND, hidden)
    _heads(direction.rows, hidden, outputs, False)
    _heads(rows, sums, outputs, True)


@helper
def _first_layer(
    lookup: Lookup, rows: Array, sample: Array, lit: Array, sums: Array, i: int
) -> None:
    features = np.uint64(list_features(lookup, sample, lit))
    matrix = rows[MATRICES + rows.shape[1] :]
    for column in range(0, rows.shape[1], LANES):
        lanes = load(rows, FIRST, column)
        for k in range(features):
            lanes = fma(splat(lit[LIT_VALUES, k]), load(matrix, wide(lit[0, k]), column), lanes)
        store(sums, i, column, lanes)


@helper
def _second_layer(weights: Weights, hidden: Array, count: int, sums: Array) -> None:
    for i in range(count):
        for column in range(0, sums.shape[1], LANES):
            store(sums, i, column, load(weights.rows, SECOND, column))
    multiply(sums, hidden, weights.second_transposed, count, sums.shape[1], True)


@helper
def _heads(rows: Array, hidden: Array, outputs: Array, add: bool) -> None:
    """Start from the bias, or `add` to what is there."""
    for head in range(len(outputs)):
        for i in range(outputs.shape[1]):
            lanes = splat(0)
            for column in range(0, rows.shape[1], LANES):
                lanes = fma(load(hidden, i, column), load(rows, HEAD + head, column), lanes)
            outputs[head, i] = total(lanes) + (outputs[head, i] if add else rows[HEAD_BIAS, head])


@helper
def _normalise(
    sums: Array, count: int, normed: Array, scales: Array, start: int, layer: int
) -> None:
    """LayerNorm, before its gain and shift."""
    width = sums.shape[1]
    share = np.float32(1 / width)
    for i in range(count):
        lanes = squares = splat(0)
        for column in range(0, width, LANES):
            x = load(sums, i, column)
            lanes, squares = lanes + x, fma(x, x, squares)
        mean = total(lanes) * share
        variance = max(total(squares) * share - mean * mean, np.float32(0))
        scales[start + i, layer] = scale = np.float32(1) / np.sqrt(variance + NORM_EPSILON)
        for column in range(0, width, LANES):
            store(normed, start + i, column, (load(sums, i, column) - splat(mean)) * splat(scale))


@helper
def _through_norm(
    slopes: Array, count: int, normed: Array, scales: Array, start: int, layer: int
) -> None:
    """Multiply by the Jacobian of `_normalise`, which is symmetric and so serves both ways."""
    width = slopes.shape[1]
    share = np.float32(1 / width)
    for i in range(count):
        lanes = products = splat(0)
        for column in range(0, width, LANES):
            slope = load(slopes, i, column)
            lanes, products = lanes + slope, fma(slope, load(normed, start + i, column), products)
        mean, along = splat(total(lanes) * share), splat(total(products) * share)
        for column in range(0, width, LANES):
            rest = load(slopes, i, column) - fma(load(normed, start + i, column), along, mean)
            store(slopes, i, column, rest * splat(scales[start + i, layer]))


@helper
def _activate(
    normed: Array, start: int, count: int, rows: Array, layer: int, hidden: Array
) -> None:
    """The norm's gain and shift, then ReLU."""
    for column in range(0, rows.shape[1], LANES):
        gain, shift = load(rows, layer + GAIN, column), load(rows, layer + SHIFT, column)
        for i in range(count):
            x = fma(load(normed, start + i, column), gain, shift)
            store(hidden, i, column, if_positive(x, x))


@helper
def _back_through_activation(
    slopes: Array, count: int, normed: Array, start: int, rows: Array, layer: int, gradient: Array
) -> None:
    for column in range(0, rows.shape[1], LANES):
        gain, shift = load(rows, layer + GAIN, column), load(rows, layer + SHIFT, column)
        of_gain = load(gradient, layer + GAIN, column)
        of_shift = load(gradient, layer + SHIFT, column)
        for i in range(count):
            x = load(normed, start + i, column)
            slope = if_positive(fma(x, gain, shift), load(slopes, i, column))
            of_gain, of_shift = fma(slope, x, of_gain), of_shift + slope
            store(slopes, i, column, slope * gain)
        store(gradient, layer + GAIN, column, of_gain)
        store(gradient, layer + SHIFT, column, of_shift)


@helper
def _on_through_activation(
    slopes: Array, count: int, normed: Array, start: int, rows: Array, layer: int, direction: Array
) -> None:
    for column in range(0, rows.shape[1], LANES):
        gain, shift = load(rows, layer + GAIN, column), load(rows, layer + SHIFT, column)
        by_gain = load(direction, layer + GAIN, column)
        by_shift = load(direction, layer + SHIFT, column)
        for i in range(count):
            x = load(normed, start + i, column)
            slope = fma(load(slopes, i, column), gain, fma(x, by_gain, by_shift))
            store(slopes, i, column, if_positive(fma(x, gain, shift), slope))


@helper
def _add_rows(gradient: Array, row: int, slopes: Array, count: int) -> None:
    for column in range(0, gradient.shape[1], LANES):
        lanes = load(gradient, row, column)
        for i in range(count):
            lanes = lanes + load(slopes, i, column)
        store(gradient, row, column, lanes)
