"""What each kind of term adds to its layer's sums, and what it passes back.

A product's weights are in panels: (taps, width / LANES, depth, LANES). A source's weights are one
matrix, with a row for each pixel of a cell, side by side for all the places that the cell feeds.
A gradient is laid out like the weights. So is a direction in which to differentiate.
"""

from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper, wide
from pong_pg.fast.kernels.sites import entries_of, pairs_of
from pong_pg.fast.kernels.tables import (
    ENTRIES_AT,
    KEYS_AT,
    PRODUCT,
    ROWS,
    SPARE_AT,
    TABLE_AT,
    Block,
    Plan,
    matrix_at,
)
from pong_pg.fast.simd import (
    LANES,
    LONG_LANES,
    add_to,
    fma,
    fma_long,
    if_above,
    load,
    load_long,
    splat,
    splat_from,
    splat_long,
    store,
    store_long,
)

# The sums that stay in registers: six pairs at a time, or four channels of a weight's gradient.
PAIRS_AT_ONCE, CHANNELS_AT_ONCE = 6, 4
CACHED_PAIRS = 48  # whose rows stay in the fastest cache while a weight's gradient is summed


@helper
def table_of(plan: Plan, number: int, marks: Array, slab: Array) -> tuple[Array]:
    """A layer's table in a block's floats, or its slopes in a slab that is laid out like them."""
    return matrix_at(slab, marks[number, TABLE_AT], marks[number, ROWS], plan.layers[number].width)


@helper
def _panels(flat: Array, start: int, taps: int, depth: int, width: int) -> tuple[Array]:
    return (flat[start:][: taps * depth * width].reshape(taps, width // LANES, depth, LANES),)


@helper
def add_terms(
    plan: Plan, number: int, block: Block, weights: Array, slab: Array, sums: Array, sources: bool
) -> None:
    """The layers below are read from `slab`. The terms that read `sources` can be left out."""
    layer = plan.layers[number]
    for index in range(layer.first_term, layer.end_term):
        term, mark = plan.terms[index], block.marks[len(plan.layers) + index]
        bounds, rows, targets = pairs_of(term, mark, block.integers)
        if term.kind == PRODUCT:
            (below,) = table_of(plan, term.below, block.marks, slab)
            (panels,) = _panels(weights, term.weights_at, term.tap_count, term.depth, layer.width)
            (taps,) = matrix_at(plan.indices, term.taps_at, term.groups, term.fan_out)
            for group in range(term.groups):
                own = slice(bounds[group], bounds[group + 1])
                for slot in range(term.fan_out if own.stop > own.start else 0):
                    tap = taps[group, slot]
                    if tap >= 0:
                        _multiply_pairs(sums, targets[slot, own], below, rows[own], panels[tap])
        elif sources:
            (matrix,) = matrix_at(weights, term.weights_at, term.depth, term.columns)
            (spare,) = matrix_at(block.floats, mark[SPARE_AT], 1, term.columns)
            _look_up(sums, targets[: term.fan_out], entries_of(mark, block), matrix, spare)


@helper
def back_through_terms(
    plan: Plan, number: int, block: Block, transposed: Array, slab: Array, gradient: Array
) -> None:
    """From the slopes of a layer's sums, add those of the layers below it, and of its weights."""
    layer, (slopes,) = plan.layers[number], table_of(plan, number, block.marks, slab)
    for index in range(layer.first_term, layer.end_term):
        term, mark = plan.terms[index], block.marks[len(plan.layers) + index]
        bounds, rows, targets = pairs_of(term, mark, block.integers)
        if term.kind != PRODUCT:
            (matrix,) = matrix_at(gradient, term.weights_at, term.depth, term.columns)
            (spare,) = matrix_at(slab, mark[SPARE_AT], 1, term.columns)
            fed = targets[: term.fan_out]
            _back_through_look_up(slopes, fed, entries_of(mark, block), matrix, spare)
            continue
        (below,) = table_of(plan, term.below, block.marks, block.floats)
        (lower,) = table_of(plan, term.below, block.marks, slab)
        count = term.tap_count
        (of_panels,) = _panels(gradient, term.weights_at, count, term.depth, layer.width)
        (panels,) = _panels(transposed, term.transposed_at, count, layer.channels, below.shape[1])
        (taps,) = matrix_at(plan.indices, term.taps_at, term.groups, term.fan_out)
        for group in range(term.groups):
            own = slice(bounds[group], bounds[group + 1])
            for slot in range(term.fan_out if own.stop > own.start else 0):
                tap = taps[group, slot]
                if tap >= 0:
                    _multiply_pairs(lower, rows[own], slopes, targets[slot, own], panels[tap])
                    if term.is_learned:
                        _add_outer(of_panels[tap], below, rows[own], slopes, targets[slot, own])


@helper
def _multiply_pairs(out: Array, to: Array, rows: Array, of: Array, panels: Array) -> None:
    """out[to[i]] += rows[of[i]] @ weights, for each i. The last few are filled up from the bin."""
    count, depth = len(to), panels.shape[1]
    for i in range(0, count, PAIRS_AT_ONCE):
        left = count - i
        rows_here, outs_here = of[i:], to[i:]
        a, b, c = rows_here[0], rows_here[1] if left > 1 else 0, rows_here[2] if left > 2 else 0
        d, e = rows_here[3] if left > 3 else 0, rows_here[4] if left > 4 else 0
        f = rows_here[5] if left > 5 else 0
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
def _add_outer(panels: Array, left: Array, lefts: Array, right: Array, rights: Array) -> None:
    """weights += left[lefts].T @ right[rights]"""
    for start in range(0, len(lefts), CACHED_PAIRS):
        few, their_rights = lefts[start : start + CACHED_PAIRS], rights[start:]
        for block in range(len(panels)):
            out, column = panels[block], block * LANES
            for channel in range(0, len(out), CHANNELS_AT_ONCE):
                first = second = third = fourth = splat(0)
                for i in range(len(few)):
                    lanes, row = load(right, their_rights[i], column), few[i]
                    first = fma(splat_from(left, row, channel), lanes, first)
                    second = fma(splat_from(left, row, channel + 1), lanes, second)
                    third = fma(splat_from(left, row, channel + 2), lanes, third)
                    fourth = fma(splat_from(left, row, channel + 3), lanes, fourth)
                add_to(out, channel, 0, first)
                add_to(out, channel + 1, 0, second)
                add_to(out, channel + 2, 0, third)
                add_to(out, channel + 3, 0, fourth)


@helper
def _look_up(
    sums: Array, targets: Array, entries: tuple[Array, Array, Array], matrix: Array, spare: Array
) -> None:
    """Sum each run's rows of weights, times their values, and hand the result to its places."""
    (rows, values, ends), width, last = entries, sums.shape[1], matrix.shape[1] - LONG_LANES
    for run in range(targets.shape[1] - 1):
        for column in range(0, matrix.shape[1], 2 * LONG_LANES):
            first = second = splat_long(0)
            other = min(column + LONG_LANES, last)
            for entry in range(np.uint64(ends[run]), np.uint64(ends[run + 1])):
                value = splat_long(values[entry])
                first = fma_long(value, load_long(matrix, rows[entry], column), first)
                second = fma_long(value, load_long(matrix, rows[entry], other), second)
            store_long(spare, 0, column, first)
            store_long(spare, 0, other, second)
        for column in range(0, width, LANES):
            for slot in range(len(targets)):
                add_to(sums, targets[slot, run], column, load(spare, 0, slot * width + column))


@helper
def _back_through_look_up(
    slopes: Array, targets: Array, entries: tuple[Array, Array, Array], matrix: Array, spare: Array
) -> None:
    (rows, values, ends), width = entries, slopes.shape[1]
    spare.fill(0)
    for run in range(targets.shape[1] - 1):
        for column in range(0, width, LANES):
            for slot in range(len(targets)):
                store(spare, 0, slot * width + column, load(slopes, targets[slot, run], column))
        for entry in range(np.uint64(ends[run]), np.uint64(ends[run + 1])):
            value, row = splat_long(values[entry]), rows[entry]
            for column in range(0, matrix.shape[1], LONG_LANES):
                slope, so_far = load_long(spare, 0, column), load_long(matrix, row, column)
                store_long(matrix, row, column, fma_long(value, slope, so_far))


FIND, FOLLOW, GO_BACK = range(3)  # the three passes through a maximum


@helper
def through_maximum(
    plan: Plan, number: int, block: Block, slab: Array, flat: Array, sums: Array, how: Any
) -> None:
    """Max pooling. `how` is the pass, and whether it is on the background.

    FIND also notes which tap wins each channel: the first of equals, as in torch. FOLLOW takes the
    winners' slopes, and GO_BACK adds to them. `slab` and `flat` are those of that pass.
    """
    layer, marks, (task, is_background) = plan.layers[number], block.marks, how
    term, mark = plan.terms[layer.first_term], marks[len(plan.layers) + layer.first_term]
    (below,), at = table_of(plan, term.below, marks, slab), plan.layers[term.below].background_at
    (background,) = matrix_at(flat, at, term.places, layer.width)
    (winners,) = matrix_at(block.floats, mark[SPARE_AT], len(sums), layer.width)
    (members,) = matrix_at(block.integers, mark[ENTRIES_AT], len(sums), term.tap_count)
    (places,) = matrix_at(plan.indices, term.cells_at, layer.places, term.tap_count)
    keys, mask = block.integers[marks[number, KEYS_AT] :], (1 << layer.place_bits) - 1
    zero, share = splat(0), splat(0 if is_background else 1)
    for row in range(1, len(sums)):
        window, own = places[np.uint64(keys[row] & mask)], members[row]
        for column in range(0, layer.width, LANES):
            best = load(sums, row, column) if task == GO_BACK else splat(-np.inf)
            winner = zero if task == FIND else load(winners, row, column)
            for tap in range(len(window)):
                place, member, this = wide(window[tap]), wide(own[tap]), splat(tap)
                distance = (winner - this) * (winner - this)
                if task == GO_BACK:
                    slope = if_above(distance, zero, zero, best)
                    add_to(below, member, column, slope)
                    add_to(background, place, column, share * slope)
                    continue
                value = fma(share, load(background, place, column), load(below, member, column))
                if task == FIND:
                    winner = if_above(value, best, this, winner)
                    best = if_above(value, best, value, best)
                else:
                    best = if_above(distance, zero, best, value)
            if task == FIND:
                store(winners, row, column, winner)
            if task != GO_BACK:
                store(sums, row, column, best)
