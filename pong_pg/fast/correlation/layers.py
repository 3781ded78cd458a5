"""The correlation network and its heads, on a block of samples at a time.

Its fixed features are looked up, not computed. A reading of one or two boxes depends only on their
lengths and on the distance between them, and touches a few neighbouring bumps. So a table has a row
for each case, which lists those few.

All its weights lie in one matrix, as wide as the network, in the rows named below. A gradient, and
a direction in which to differentiate, have the same form.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, wide
from pong_pg.fast.simd import LANES, aligned, fma, if_positive, load, multiply, splat, store, total
from pong_pg.games.screens import LONGEST, PONG_SIZE, SPAN_FIELDS
from pong_pg.networks.correlation import Features
from pong_pg.networks.network import RECENT_ACTIONS

SHIFTS = 2 * PONG_SIZE - 1
# A row of the table: how many features are not 0, the number of the first, and then their values.
ROW_SIZE, COUNT, FIRST_FEATURE, VALUES = 16, 0, 1, 2
LIT_VALUES = 16  # a list of lit features runs on through rows: its values start at this one
_COUNTING = np.arange(LANES, dtype=np.float32)[None]


class Lookup(NamedTuple):
    table: np.ndarray
    readings: np.ndarray
    """For each: where its two spans are in a sample, the second's longest length, its first row."""
    first_action_feature: int
    actions: int


def tabulate(fixed: Features) -> Lookup:
    newest = max(reading.age for reading in fixed.readings)
    blocks, readings, rows, features = [], [], 0, 0
    for reading, bumps in zip(fixed.readings, fixed.buffers(), strict=True):
        place = newest * SPAN_FIELDS + 2 * reading.profile
        kernel, other_place, other_longest = bumps.numpy(), place, 0
        if reading.against is None:  # a place is a displacement from one pixel at 0
            kernel = np.pad(kernel, ((PONG_SIZE - 1, 0), (0, 0)))
        else:
            other_place = (newest - reading.age) * SPAN_FIELDS + 2 * reading.against
            other_longest = LONGEST[reading.against]
        blocks.append(_rows(_over_boxes(kernel, LONGEST[reading.profile], other_longest), features))
        readings.append((place, other_place, other_longest, rows))
        rows, features = rows + len(blocks[-1]), features + reading.bumps
    blocks.append(np.zeros((2, ROW_SIZE), np.float32))  # a vector is read past its row's end
    table = np.concatenate(blocks, out=aligned(rows + 2, ROW_SIZE))
    return Lookup(table, np.array(readings, np.int64), features, fixed.actions)


def _over_boxes(kernel: np.ndarray, longest: int, other_longest: int) -> np.ndarray:
    """The kernel summed over all pairs of two boxes' pixels: (length, other's, shift, bump)."""

    def growing(values: np.ndarray, most: int, step: int) -> np.ndarray:
        sums = np.zeros((most + 1, *values.shape), np.float32)
        for pixel in range(most):  # what rolls around belongs to boxes that leave the screen
            np.add(sums[pixel], np.roll(values, step * pixel, -2), out=sums[pixel + 1])
        return sums

    padded = np.pad(kernel, ((0, max(LONGEST)), (0, 0)))
    by_other = growing(padded, other_longest, 1) if other_longest else padded[None]
    return growing(by_other, longest, -1)[..., :SHIFTS, :]


def _rows(features: np.ndarray, offset: int) -> np.ndarray:
    features = features.reshape(-1, features.shape[-1])
    lit, bumps = features != 0, features.shape[1]
    first = lit.argmax(1)
    counts = (bumps - lit[:, ::-1].argmax(1) - first) * lit.any(1)
    places = np.minimum(first[:, None] + np.arange(counts.max()), bumps - 1)
    rows = np.zeros((len(features), ROW_SIZE), np.float32)
    rows[:, COUNT], rows[:, FIRST_FEATURE] = counts, offset + first
    rows[:, VALUES:][:, : counts.max()] = np.take_along_axis(features, places, 1)
    return rows


@helper
def list_features(lookup: Lookup, sample: np.ndarray, lit: np.ndarray) -> int:
    """Count a sample's features that are not 0. `lit` gets their numbers, and their values."""
    table, readings, count = lookup.table, lookup.readings, 0
    for reading in range(len(readings)):
        place, other = np.uint64(readings[reading, 0]), np.uint64(readings[reading, 1])
        longest, paired = readings[reading, 2], readings[reading, 2] > 0
        shift = wide(sample[place]) - paired * wide(sample[other]) + PONG_SIZE - 1
        lengths = wide(sample[place + np.uint64(1)]) * (longest + 1)
        lengths += paired * wide(sample[other + np.uint64(1)])
        row = np.uint64(readings[reading, 3] + lengths * SHIFTS + shift)
        store(lit, 0, count, splat(table[row, FIRST_FEATURE]) + load(_COUNTING, 0, 0))
        store(lit, LIT_VALUES, count, load(table, row, VALUES))
        count += wide(table[row, COUNT])
    for age in range(RECENT_ACTIONS):
        action = wide(sample[len(sample) - RECENT_ACTIONS + age])
        lit[0, count] = lookup.first_action_feature + age * lookup.actions + action
        lit[LIT_VALUES, count] = 1
        count += action >= 0
    return count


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
