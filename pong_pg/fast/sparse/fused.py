"""A whole chain of layers, forward or backward, on one block of samples at a time.

Each layer has a table. Row 0 is the background, and every other row is a site's difference from it.
Pairing row 0 with row 0 under every tap gives the layer's response to the background, so one loop
over pairs does everything. A dense layer is the case of one place, and one site for each sample.

A block's tables and pairs lie one after another in its slab of memory, where `marks` finds them.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.simd import SHORT_LANES as LANES, short_vector_instructions
from pong_pg.fast.sparse.products import add_outer, add_to, multiply_pairs
from pong_pg.fast.sparse.sites import Sites, row_of, samples_of, sort_pairs
from pong_pg.fast.threads import Job, first_part, next_part

load, store, splat, _, fma, if_positive, total = short_vector_instructions

BLOCK = 64  # samples
# The columns of `Plan.layers`. Those that end in _AT say where something starts in a flat array.
DEPTH, WIDTH, TAPS, FAN_OUT, PLACES, OUTPUT_PLACES, HAS_NORM, HAS_RELU, EXTRAS = range(9)
WINDOWS_AT, PANELS_AT, VECTORS_AT, EXTRAS_AT, TRANSPOSED_AT = range(9, 14)
VECTORS = 4  # A layer has this many rows of numbers besides its weights.
BIAS, GAIN, SHIFT, EPSILON = range(VECTORS)
# The columns of a block's marks, which have a row for the input and one for each layer.
ROWS, TABLE_AT, BOUNDS_AT, PAIRS = MARKS = range(4)


class Plan(NamedTuple):
    """All that depends only on the layers' sizes."""

    layers: Array
    windows: Array
    cells: Array
    """For each pixel, the input place that holds it, and the first of its columns there."""
    counting: Array
    """0, 1, 2 and so on, for pairing each sample with itself."""


class Inputs(NamedTuple):
    sites: Sites
    rows: Array
    background: Array
    extras: Array
    """(B, n): the numbers that are joined to the flattened maps."""


class Slabs(NamedTuple):
    """The same memory as floats and as integers: a row for each block, or else for each thread."""

    floats: Array
    integers: Array
    marks: Array


@kernel
def forward(
    job: Job, plan: Plan, weights: Array, inputs: Inputs, slabs: Slabs, keep: bool, output: Array
) -> None:
    """A block that runs out of room leaves -1 as its first mark. `keep` is for a backward pass."""
    block = first_part(job)
    while block >= 0:
        own, marks = block if keep else job.seat, slabs.marks[block]
        floats, integers = slabs.floats[own], slabs.integers[own]
        first, end = samples_of(block, BLOCK, len(output))
        if _forward_block(plan, weights, inputs, first, end, floats, integers, marks):
            (table,) = _table(floats, marks[-1], output.shape[1])
            for i in range(end - first):
                for column in range(0, output.shape[1], LANES):
                    lanes = load(table, 1 + i, column) + load(table, 0, column)
                    store(output, first + i, column, lanes)
        else:
            marks[0, ROWS] = -1
        block = next_part(job)


@helper
def _table(floats: Array, mark: Array, width: int) -> tuple[Array]:
    """In a tuple, since compiled code that allocates nothing cannot return a bare view."""
    return (floats[mark[TABLE_AT] :][: mark[ROWS] * width].reshape(mark[ROWS], width),)


@helper
def _aligned(offset: int) -> int:
    return (offset + LANES - 1) // LANES * LANES


@helper
def _forward_block(
    plan: Plan,
    weights: Array,
    inputs: Inputs,
    first: int,
    end: int,
    floats: Array,
    integers: Array,
    marks: Array,
) -> bool:
    samples, pixels = end - first, inputs.sites.starts[end] - inputs.sites.starts[first]
    depth, cell_count = plan.layers[0, DEPTH], plan.layers[0, PLACES]
    top = _aligned(2 * (BLOCK + 1) + 2 * pixels + 1 + cell_count)
    if top + (1 + min(pixels, samples * cell_count)) * depth > len(floats):
        return False
    starts, next_starts = integers[: samples + 1], integers[BLOCK + 1 :][: samples + 1]
    places = integers[2 * (BLOCK + 1) :]
    marks[0, TABLE_AT] = top
    _gather_cells(plan, inputs, first, starts, places, floats, marks[0])
    (below,) = _table(floats, marks[0], depth)
    top += below.size

    for number in range(len(plan.layers)):
        layer, mark = plan.layers[number], marks[number + 1]
        taps, width = layer[TAPS], layer[WIDTH]
        mark[BOUNDS_AT], mark[PAIRS] = top, (len(below) - 1) * layer[FAN_OUT] + taps
        most_rows = min(mark[PAIRS], samples * layer[OUTPUT_PLACES]) + samples + 1
        top += taps + 3 + 2 * mark[PAIRS]
        found, known = integers[top:], integers[top + most_rows :][: layer[OUTPUT_PLACES] + 1]
        top = _aligned(top + most_rows + layer[OUTPUT_PLACES] + 1)
        if top > len(floats):
            return False
        bounds, sources, targets = _pairs(integers, mark, taps)
        size = layer[PLACES] * layer[FAN_OUT]
        windows = plan.windows[layer[WINDOWS_AT] :][: 2 * size].reshape(2, layer[PLACES], -1)
        pairs, counts = (bounds, sources, targets), next_starts[1:]
        sort_pairs(places, starts, windows[0], windows[1], known, pairs, found, counts, 0, 1)
        starts[0] = 0
        for i in range(samples):
            starts[i + 1] = starts[i] + counts[i]

        places, mark[ROWS], mark[TABLE_AT] = found, 1 + starts[samples], top
        # A norm also keeps its output before the gain, and a scale for each row.
        top += mark[ROWS] * (2 * width + LANES if layer[HAS_NORM] else width)
        if top > len(floats):
            return False
        (table,) = _table(floats, mark, width)
        vectors = weights[layer[VECTORS_AT] :][: VECTORS * width].reshape(-1, width)
        table.fill(0)
        for column in range(0, width, LANES):
            store(table, 0, column, load(vectors, BIAS, column))
        (panels,) = _panels(weights, layer[PANELS_AT], taps, layer[DEPTH], width)
        for tap in range(taps):
            own = slice(bounds[tap], bounds[tap + 1])
            multiply_pairs(table, targets[own], below, sources[own], panels[tap])
        if layer[EXTRAS]:
            (panels,) = _panels(weights, layer[EXTRAS_AT], 1, layer[EXTRAS], width)
            each = plan.counting[:samples]
            multiply_pairs(table[1:], each, inputs.extras[first:], each, panels[0])
        _activate(table, layer, vectors, floats[mark[TABLE_AT] + table.size :])
        below = table
    return True


@helper
def _pairs(integers: Array, mark: Array, taps: int) -> tuple[Array, Array, Array]:
    lists = integers[mark[BOUNDS_AT] + taps + 3 :]
    return integers[mark[BOUNDS_AT] :][: taps + 3], lists[: mark[PAIRS]], lists[mark[PAIRS] :]


@helper
def _panels(flat: Array, start: int, taps: int, depth: int, width: int) -> tuple[Array]:
    return (flat[start:][: taps * depth * width].reshape(taps, width // LANES, depth, LANES),)


@helper
def _gather_cells(
    plan: Plan, inputs: Inputs, first: int, starts: Array, places: Array, floats: Array, mark: Array
) -> None:
    """Makes the first table, whose places are patches of pixels. `places` has room to work in."""
    sites, channels, depth = inputs.sites, inputs.rows.shape[1], plan.layers[0, DEPTH]
    first_pixel, end_pixel = sites.starts[first], sites.starts[first + len(starts) - 1]
    pixels, values = sites.places[first_pixel:end_pixel], inputs.rows[first_pixel:]
    own_rows = places[len(pixels) + 1 :]
    known, free = own_rows[len(pixels) :][: plan.layers[0, PLACES]], 0
    known.fill(-1)
    starts[0] = 0
    for i in range(len(starts) - 1):
        own = sites.starts[first + i] - first_pixel, sites.starts[first + i + 1] - first_pixel
        for pixel in range(np.uint64(own[0]), np.uint64(own[1])):
            cell = wide(plan.cells[np.uint64(pixels[pixel]), 0])
            own_rows[pixel], free = row_of(cell, known, places, wide(starts[i]), free)
        starts[i + 1] = free

    mark[ROWS] = 1 + free
    (table,) = _table(floats, mark, depth)
    table.fill(0)
    for column in range(depth):
        table[0, column] = inputs.background[column % channels]
    for channel in range(channels):
        usual = inputs.background[channel]
        for pixel in range(len(pixels)):
            cell_column = np.uint64(plan.cells[np.uint64(pixels[pixel]), 1] + channel)
            table[np.uint64(1 + own_rows[pixel]), cell_column] = values[pixel, channel] - usual


@helper
def _activate(table: Array, layer: Array, vectors: Array, room: Array) -> None:
    """From a layer's sums, as differences from row 0, to its outputs in the same form."""
    rows, width = table.shape
    for column in range(0, width, LANES):
        base = load(table, 0, column)
        for row in range(1, rows):
            add_to(table, row, column, base)
    if layer[HAS_NORM]:
        normed, scales = room[: table.size].reshape(table.shape), room[table.size :]
        for row in range(rows):
            sums = squares = splat(0)
            for column in range(0, width, LANES):
                sums = sums + load(table, row, column)
            mean = splat(total(sums) / np.float32(width))
            for column in range(0, width, LANES):
                centred = load(table, row, column) - mean
                squares = fma(centred, centred, squares)
            variance = total(squares) / np.float32(width)
            scales[row] = np.float32(1) / np.sqrt(variance + vectors[EPSILON, 0])
            for column in range(0, width, LANES):
                x = (load(table, row, column) - mean) * splat(scales[row])
                store(normed, row, column, x)
                x = fma(x, load(vectors, GAIN, column), load(vectors, SHIFT, column))
                store(table, row, column, x)
    has_relu = layer[HAS_RELU]
    for column in range(0, width, LANES):
        background = splat(0)
        for row in range(rows):
            x = load(table, row, column)
            x = if_positive(x, x) if has_relu else x
            store(table, row, column, x - background)
            background = x if row == 0 else background


@kernel
def backward(
    job: Job,
    plan: Plan,
    weights: tuple[Array, Array],
    extras: Array,
    slabs: Slabs,
    upstream: Array,
    scratch: Array,
    sums: Array,
) -> None:
    """Each row of `sums` gets the gradient of a fixed share of the blocks, laid out as weights."""
    blocks, part = len(slabs.marks), first_part(job)
    while part >= 0:
        sums[part].fill(0)
        for block in range(blocks * part // len(sums), blocks * (part + 1) // len(sums)):
            first, end = samples_of(block, BLOCK, len(upstream))
            slab = slabs.floats[block], slabs.integers[block], slabs.marks[block]
            given = extras[first:], upstream[first:end]
            _backward_block(plan, weights, given, slab, scratch[job.seat], sums[part])
        part = next_part(job)


@helper
def _backward_block(
    plan: Plan,
    weights: tuple[Array, Array],
    given: tuple[Array, Array],
    slab: tuple[Array, Array, Array],
    scratch: Array,
    sums: Array,
) -> None:
    (flat, transposed), (extras, upstream), (floats, integers, marks) = weights, given, slab
    samples, width = upstream.shape
    slopes = scratch[len(plan.layers) % 2, : (1 + samples) * width].reshape(-1, width)
    slopes[0].fill(0)
    for i in range(samples):
        for column in range(0, width, LANES):
            store(slopes, 1 + i, column, load(upstream, i, column))
            add_to(slopes, 0, column, load(upstream, i, column))

    for number in range(len(plan.layers) - 1, -1, -1):
        layer, mark = plan.layers[number], marks[number + 1]
        taps, depth, width = layer[TAPS], layer[DEPTH], layer[WIDTH]
        (table,) = _table(floats, mark, width)
        own = slice(layer[VECTORS_AT], layer[VECTORS_AT] + VECTORS * width)
        vectors = flat[own].reshape(-1, width), sums[own].reshape(-1, width)
        _back_through_activation(
            slopes, table, layer, vectors, floats[mark[TABLE_AT] + table.size :]
        )
        if layer[EXTRAS]:
            of_extras = sums[layer[EXTRAS_AT] :][: layer[EXTRAS] * width].reshape(-1, width)
            each = plan.counting[:samples]
            add_outer(of_extras, extras, each, slopes[1:], each)

        below_width = plan.layers[number - 1, WIDTH] if number else depth
        (below,) = _table(floats, marks[number], below_width)
        bounds, sources, targets = _pairs(integers, mark, taps)
        of_weights = sums[layer[PANELS_AT] :][: taps * depth * width].reshape(taps, depth, width)
        for tap in range(taps):
            own = slice(bounds[tap], bounds[tap + 1])
            add_outer(of_weights[tap], below, sources[own], slopes, targets[own])
        if number:
            lower = scratch[number % 2, : below.size].reshape(len(below), below_width)
            lower.fill(0)
            (panels,) = _panels(transposed, layer[TRANSPOSED_AT], taps, width, below_width)
            for tap in range(taps):
                own = slice(bounds[tap], bounds[tap + 1])
                multiply_pairs(lower, sources[own], slopes, targets[own], panels[tap])
            slopes = lower


@helper
def _back_through_activation(
    slopes: Array, table: Array, layer: Array, both: tuple[Array, Array], room: Array
) -> None:
    """The steps of `_activate` in reverse. `both` are the layer's vectors, and their gradients."""
    (rows, width), (vectors, of_vectors), has_relu = table.shape, both, layer[HAS_RELU]
    for column in range(0, width, LANES):
        background, of_background = load(table, 0, column), load(slopes, 0, column)
        for row in range(1, rows):
            slope = load(slopes, row, column)
            of_background = of_background - slope
            if has_relu:
                store(
                    slopes, row, column, if_positive(load(table, row, column) + background, slope)
                )
        store(
            slopes, 0, column, if_positive(background, of_background) if has_relu else of_background
        )
    if layer[HAS_NORM]:
        normed, scales = room[: table.size].reshape(table.shape), room[table.size :]
        for row in range(rows):
            sums = products = splat(0)
            for column in range(0, width, LANES):
                slope, x = load(slopes, row, column), load(normed, row, column)
                add_to(of_vectors, GAIN, column, slope * x)
                add_to(of_vectors, SHIFT, column, slope)
                slope = slope * load(vectors, GAIN, column)
                store(slopes, row, column, slope)
                sums, products = sums + slope, fma(slope, x, products)
            mean = splat(total(sums) / np.float32(width))
            along = splat(total(products) / np.float32(width))
            for column in range(0, width, LANES):
                rest = load(slopes, row, column) - fma(load(normed, row, column), along, mean)
                store(slopes, row, column, rest * splat(scales[row]))
    for column in range(0, width, LANES):
        of_base = splat(0)
        for row in range(rows):
            of_base = of_base + load(slopes, row, column)
        store(slopes, 0, column, of_base)
        add_to(of_vectors, BIAS, column, of_base)
