"""The three passes through a plan, each on one block: forward, backward, and along a direction.

The last two keep their slopes in a second slab, at the same offsets as the block's tables.
"""

from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper
from pong_pg.fast.kernels import activations
from pong_pg.fast.kernels.sites import find_sites
from pong_pg.fast.kernels.tables import (
    KEYS_AT,
    NO_ACTIVATION,
    ROWS,
    SPARE_AT,
    SUMS_AT,
    TABLE_AT,
    VECTORS,
    Block,
    Inputs,
    Plan,
    is_full,
    matrix_at,
    take_room,
)
from pong_pg.fast.kernels.terms import (
    FIND,
    FOLLOW,
    GO_BACK,
    add_terms,
    back_through_terms,
    table_of,
    through_maximum,
)
from pong_pg.fast.simd import LANES, fma, load, splat, store


@helper
def forward(plan: Plan, weights: Array, inputs: Inputs, block: Block, scratch: Array) -> bool:
    """Fills the block's tables. Returns False if its slab is too small.

    The background's pass adds the bases and backgrounds to `weights`, where they start as 0.
    """
    marks, floats, is_background = block.marks, block.floats, inputs.is_background
    marks[-1, 0] = 0
    for number in range(len(plan.layers)):
        layer, mark = plan.layers[number], marks[number]
        if is_background and not layer.in_background_pass:
            continue
        if not find_sites(plan, number, inputs, block, scratch):
            return False
        size = mark[ROWS] * layer.width
        mark[TABLE_AT] = take_room(block, size)
        mark[SUMS_AT] = take_room(block, size) if layer.keeps_sums else mark[TABLE_AT]
        mark[SPARE_AT] = take_room(block, mark[ROWS] * layer.has_norm)
        for index in range(layer.first_term, layer.end_term):
            spare = size if layer.is_maximum else plan.terms[index].columns
            marks[len(plan.layers) + index, SPARE_AT] = take_room(block, spare)
        if is_full(block):
            return False

        keys, sums, scales, vectors = _parts_of(layer, mark, block, weights)
        (table,) = table_of(plan, number, marks, floats)
        if layer.is_maximum:
            through_maximum(plan, number, block, floats, weights, sums, (FIND, is_background))
        else:
            _start_sums(layer, keys, weights, sums, is_background)
            add_terms(plan, number, block, weights, floats, sums, True)
            if is_background:
                _to_places(layer, keys, sums, weights, layer.base_at, _mask(layer), 1)
        if layer.has_norm:
            activations.normalise(layer, vectors, sums, scales)
        if layer.has_gain or layer.has_norm or layer.activation != NO_ACTIVATION:
            activations.activate(layer, vectors, sums, table)
        _take_off_background(layer, keys, weights, table, is_background)
    return True


@helper
def differentiate(
    plan: Plan, weights: Array, direction: Array, block: Block, slab: Array, is_background: bool
) -> None:
    """How fast each table changes as the weights move along `direction`."""
    for number in range(len(plan.layers)):
        layer, mark = plan.layers[number], block.marks[number]
        if is_background and not layer.in_background_pass:
            continue
        keys, sums, scales, vectors = _parts_of(layer, mark, block, weights)
        (slopes,) = table_of(plan, number, block.marks, slab)
        if layer.is_maximum:
            through_maximum(plan, number, block, slab, direction, slopes, (FOLLOW, is_background))
        else:
            _start_sums(layer, keys, direction, slopes, is_background)
            add_terms(plan, number, block, direction, block.floats, slopes, True)
            add_terms(plan, number, block, weights, slab, slopes, False)
            if is_background:
                _to_places(layer, keys, slopes, direction, layer.base_at, _mask(layer), 1)
        if layer.has_norm:
            activations.through_norm(layer, sums, scales, slopes)
        (along,) = matrix_at(direction, layer.vectors_at, VECTORS, layer.width)
        activations.on_through_activation(layer, vectors, sums, slopes, along)
        _take_off_background(layer, keys, direction, slopes, is_background)


@helper
def clear_slopes(plan: Plan, block: Block, slab: Array, is_background: bool) -> None:
    for number in range(len(plan.layers)):
        if plan.layers[number].in_background_pass or not is_background:
            table_of(plan, number, block.marks, slab)[0].fill(0)


@helper
def backward(
    plan: Plan,
    weights: tuple[Array, Array],
    block: Block,
    slab: Array,
    gradient: Array,
    is_background: bool,
) -> None:
    """From the outputs' slopes in `slab`, add to `gradient`. The second weights are transposed.

    The samples leave the slopes of the bases and backgrounds there, for the background's own pass.
    """
    for number in range(len(plan.layers) - 1, -1, -1):
        layer, mark = plan.layers[number], block.marks[number]
        if is_background and not layer.in_background_pass:
            continue
        keys, sums, scales, vectors = _parts_of(layer, mark, block, weights[0])
        (slopes,) = table_of(plan, number, block.marks, slab)
        slopes[0].fill(0)
        if layer.has_background and is_background:
            _from_places(layer, keys, gradient, layer.background_at, slopes, 1)
        elif layer.has_background:
            _to_places(layer, keys, slopes, gradient, layer.background_at, _mask(layer), -1)
        if layer.has_gain or layer.activation != NO_ACTIVATION:
            (of_vectors,) = matrix_at(gradient, layer.vectors_at, VECTORS, layer.width)
            activations.back_through_activation(layer, vectors, sums, slopes, of_vectors)
        if layer.has_norm:
            activations.through_norm(layer, sums, scales, slopes)
        if layer.is_maximum:
            through_maximum(plan, number, block, slab, gradient, slopes, (GO_BACK, is_background))
            continue
        if is_background:
            _from_places(layer, keys, gradient, layer.base_at, slopes, 1)
            _to_places(layer, keys, slopes, gradient, layer.vectors_at, 0, 1)  # the bias
        elif layer.in_background_pass or layer.places == 1:
            _to_places(layer, keys, slopes, gradient, layer.base_at, _mask(layer), 1)
        back_through_terms(plan, number, block, weights[1], slab, gradient)


@helper
def _parts_of(
    layer: Any, mark: Array, block: Block, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """A layer's keys, its sums after any norm, the norm's scales, and its vectors."""
    (sums,) = matrix_at(block.floats, mark[SUMS_AT], mark[ROWS], layer.width)
    (vectors,) = matrix_at(weights, layer.vectors_at, VECTORS, layer.width)
    keys = block.integers[mark[KEYS_AT] :][: mark[ROWS]]
    return keys, sums, block.floats[mark[SPARE_AT] :], vectors


@helper
def _start_sums(layer: Any, keys: Array, flat: Array, sums: Array, is_background: bool) -> None:
    """The background starts from the bias, and a sample from the base."""
    if layer.in_background_pass and not is_background:
        (start,), mask = matrix_at(flat, layer.base_at, layer.places, layer.width), _mask(layer)
    else:
        (start,), mask = matrix_at(flat, layer.vectors_at, 1, layer.width), 0
    for row in range(len(sums)):
        for column in range(0, layer.width, LANES):
            store(sums, row, column, load(start, keys[row] & mask, column))


@helper
def _take_off_background(
    layer: Any, keys: Array, flat: Array, table: Array, is_background: bool
) -> None:
    table[0].fill(0)
    if layer.has_background and is_background:
        _to_places(layer, keys, table, flat, layer.background_at, _mask(layer), 1)
    elif layer.has_background:
        _from_places(layer, keys, flat, layer.background_at, table, -1)


@helper
def _mask(layer: Any) -> int:
    """What leaves the place, of a key."""
    return (1 << layer.place_bits) - 1


@helper
def _from_places(layer: Any, keys: Array, flat: Array, at: int, table: Array, sign: float) -> None:
    """Add to each row, or take from it, the row that `flat` has for its place."""
    (by_place,), mask = matrix_at(flat, at, layer.places, layer.width), _mask(layer)
    for row in range(1, len(table)):
        for column in range(0, layer.width, LANES):
            other = load(by_place, keys[np.uint64(row)] & mask, column)
            store(table, row, column, fma(splat(sign), other, load(table, row, column)))


@helper
def _to_places(
    layer: Any, keys: Array, table: Array, flat: Array, at: int, mask: int, sign: float
) -> None:
    """The other way round. With a `mask` of 0, every row goes to the first place."""
    (by_place,) = matrix_at(flat, at, layer.places if mask else 1, layer.width)
    for row in range(1, len(table)):
        place = keys[np.uint64(row)] & mask
        for column in range(0, layer.width, LANES):
            so_far = load(by_place, place, column)
            store(by_place, place, column, fma(splat(sign), load(table, row, column), so_far))


@helper
def move_outputs(
    plan: Plan, block: Block, slab: Array, flat: Array, outputs: Array, count: int, is_back: bool
) -> None:
    """Write the block's part of the outputs, which lie one after another as (count, size).

    With `is_back`, these are the outputs' slopes, and are added to `slab` and `flat` instead.
    """
    for output in plan.outputs:
        layer, mark = plan.layers[output.layer], block.marks[output.layer]
        start = output.start * count + block.first * output.size
        (numbers,) = matrix_at(outputs, start, block.samples, output.size)
        (where,) = matrix_at(plan.indices, output.where_at, layer.places, layer.channels)
        (table,) = table_of(plan, output.layer, block.marks, slab)
        keys, mask = block.integers[mark[KEYS_AT] :], _mask(layer)
        if not is_back:
            numbers.fill(0)
        if layer.has_background:
            (background,) = matrix_at(flat, layer.background_at, layer.places, layer.width)
            for sample in range(block.samples):
                for place in range(layer.places):
                    _move_row(background[place], numbers[sample], where[place], is_back)
        for row in range(1, len(table)):
            sample = (keys[row] >> layer.place_bits) - 1
            _move_row(table[row], numbers[sample], where[keys[row] & mask], is_back)


@helper
def _move_row(row: Array, numbers: Array, where: Array, is_back: bool) -> None:
    for channel in range(len(where)):
        if where[channel] < 0:
            continue
        if is_back:
            row[channel] += numbers[np.uint64(where[channel])]
        else:
            numbers[np.uint64(where[channel])] += row[channel]
