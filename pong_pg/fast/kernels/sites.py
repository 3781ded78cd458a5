"""Finds a layer's sites, and the pairs of rows through which each of its terms feeds them.

A term's windows have a row for each place that it reads: the place's group, and then the places
that it feeds, or -1. A tap is one position in a kernel, and all the places of a group lie under the
same taps. So once the rows are sorted by group, each tap is one long product.
"""

from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper, wide
from pong_pg.fast.kernels.entries import list_entries, most_entries
from pong_pg.fast.kernels.tables import (
    ENTRIES_AT,
    KEYS_AT,
    LISTED,
    MAXIMUM,
    PAIRS_AT,
    ROWS,
    RUNS_AT,
    Block,
    Inputs,
    Plan,
    is_full,
    key_of,
    matrix_at,
    take_room,
)
from pong_pg.fast.simd import LANES

SLOTS_AT_ONCE = 4  # A window of a map is filled up to a multiple of this many places.


@helper
def find_sites(plan: Plan, number: int, inputs: Inputs, block: Block, scratch: Array) -> bool:
    """Returns False if the slab is too small.

    `scratch` has two rows: the row that each key has, which is otherwise -1, and each row's key.
    """
    layer, marks, integers = plan.layers[number], block.marks, block.integers
    known, found, rows = scratch[0], scratch[1], 1
    known[0] = found[0] = 0
    if inputs.is_background or layer.places == 1:
        for sample in range(block.samples):
            for place in range(layer.places):
                found[rows] = key_of(sample, place, layer.place_bits)
                known[found[rows]] = rows
                rows += 1
    for index in range(layer.first_term, layer.end_term):
        term, mark = plan.terms[index], marks[len(plan.layers) + index]
        if term.kind >= LISTED:
            _find_runs(plan, term, inputs, block, mark)
            keys_at = mark[RUNS_AT]
        else:
            is_empty = inputs.is_background and not plan.layers[term.below].has_background
            mark[ROWS] = 1 if is_empty else marks[term.below, ROWS]
            keys_at = marks[term.below, KEYS_AT]
        mark[PAIRS_AT] = take_room(block, term.groups + 2 + (1 + term.slots) * mark[ROWS])
        if is_full(block):
            break
        keys = integers[keys_at:][: mark[ROWS]]
        (windows,) = matrix_at(plan.indices, term.windows_at, term.places, 1 + term.slots)
        bits = term.place_bits, layer.place_bits
        rows = _connect(keys, windows, bits, pairs_of(term, mark, integers), scratch, rows)

    marks[number, ROWS], marks[number, KEYS_AT] = rows, take_room(block, rows)
    for row in range(np.uint64(rows)):
        known[np.uint64(found[row])] = -1
    if not is_full(block):
        keys = integers[marks[number, KEYS_AT] :]
        for row in range(np.uint64(rows)):
            keys[row] = found[row]
    if not is_full(block) and layer.is_maximum:
        _find_members(plan, number, block, known)
    return not is_full(block)


@helper
def pairs_of(term: Any, mark: Array, integers: Array) -> tuple[Array, Array, Array]:
    """Where each group starts; the rows that are read; and for each slot, the rows that are fed."""
    own = integers[mark[PAIRS_AT] :]
    (lists,) = matrix_at(own, term.groups + 2, 1 + term.slots, mark[ROWS])
    return own[: term.groups + 2], lists[0], lists[1:]


@helper
def _connect(
    keys: Array,
    windows: Array,
    bits: tuple[int, int],
    pairs: tuple[Array, Array, Array],
    scratch: Array,
    rows: int,
) -> int:
    """A counting sort of the rows with these keys. Returns how many rows the layer now has."""
    (bounds, sources, targets), known, found = pairs, scratch[0], scratch[1]
    mask, cursors, sizes = (1 << bits[0]) - 1, bounds[1:], bounds[2:]
    bounds.fill(0)
    if len(sizes) > 1:
        for row in range(1, len(keys)):
            sizes[np.uint64(windows[np.uint64(keys[np.uint64(row)] & mask), 0])] += 1
        for group in range(len(sizes)):
            sizes[group] += cursors[group]
    for row in range(1, len(keys)):
        key = wide(keys[np.uint64(row)])
        window, corner = windows[np.uint64(key & mask)], key >> bits[0] << bits[1]
        at = np.uint64(cursors[np.uint64(window[0])])
        cursors[np.uint64(window[0])] += 1
        sources[at] = row
        if bits[1] == 0:  # A dense layer's rows are its samples.
            for slot in range(np.uint64(len(targets))):
                targets[slot, at] = corner if window[slot + np.uint64(1)] >= 0 else 0
            continue
        # All four are read before any is written, since a processor would wait for each write.
        for slot in range(0, len(targets), SLOTS_AT_ONCE):
            places, fed = window[1 + slot :], targets[slot:]
            a, b = _key(corner, places[0]), _key(corner, places[1])
            c, d = _key(corner, places[2]), _key(corner, places[3])
            row_a, rows = _row(known[a], rows)
            row_b, rows = _row(known[b], rows)
            row_c, rows = _row(known[c], rows)
            row_d, rows = _row(known[d], rows)
            known[a], known[b], known[c], known[d] = row_a, row_b, row_c, row_d
            found[row_a], found[row_b], found[row_c], found[row_d] = a, b, c, d
            fed[0, at], fed[1, at], fed[2, at], fed[3, at] = row_a, row_b, row_c, row_d
    return rows


@helper
def _key(corner: int, place: int) -> Any:
    """The bin's, for a place of -1. Here and below there is no branch, as none could be guessed."""
    return np.uint64((corner + place) & ~(wide(place) >> 63))


@helper
def _row(known: int, rows: int) -> tuple[Any, int]:
    """A site's row, which is the next free one if it has none, and the number of rows then."""
    is_new = wide(known) >> 63
    return np.uint64(known + ((rows + 1) & is_new)), rows - is_new


@helper
def entries_of(mark: Array, block: Block) -> tuple[Array, Array, Array]:
    """Each entry's row of weights, its value, and where each run of entries ends."""
    room = (mark[RUNS_AT] - mark[ENTRIES_AT]) // 3
    integers, floats = block.integers[mark[ENTRIES_AT] :], block.floats[mark[ENTRIES_AT] :]
    return integers[:room], floats[room : 2 * room], integers[2 * room : 3 * room]


@helper
def _find_runs(plan: Plan, term: Any, inputs: Inputs, block: Block, mark: Array) -> None:
    """A cell is a patch of pixels that all feed the same places, and a run is entries of one cell.

    A run is summed first, and from then on is treated as a row of a layer whose places are cells.
    """
    most = most_entries(term, plan, inputs, block.first, block.samples)
    room = (most + block.samples + LANES) // LANES * LANES
    mark[ENTRIES_AT], mark[RUNS_AT] = take_room(block, 3 * room), take_room(block, room)
    ends_at, mark[ROWS] = take_room(block, block.samples), 1
    if is_full(block):
        return
    places, values, run_ends = entries_of(mark, block)
    keys, ends = block.integers[mark[RUNS_AT] :], block.integers[ends_at:][: block.samples]
    list_entries(term, plan, inputs, block.first, ends, places, values)

    (cells,) = matrix_at(plan.indices, term.cells_at, term.size, 2)
    start = kept = runs = last_key = run_ends[0] = 0
    for sample in range(block.samples):
        corner = key_of(sample, 0, term.place_bits)
        entries = range(np.uint64(start), np.uint64(ends[sample]))
        start = ends[sample]
        if term.places == 1:  # With one cell, a run is a sample.
            for entry in entries:
                places[entry] = cells[np.uint64(places[entry]), 1]
            runs += 1
            keys[runs], run_ends[runs] = corner, start
            continue
        for entry in entries:
            place, value = np.uint64(places[entry]), values[entry]
            if value == 0 or cells[place, 0] < 0:
                continue
            key = corner + cells[place, 0]
            places[np.uint64(kept)], values[np.uint64(kept)] = cells[place, 1], value
            kept += 1
            runs += key != last_key
            keys[np.uint64(runs)], run_ends[np.uint64(runs)], last_key = key, kept, key
    mark[ROWS] = 1 + runs


@helper
def _find_members(plan: Plan, number: int, block: Block, known: Array) -> None:
    """For max pooling: the row under each tap of each site's window, or 0 where there is none."""
    layer, marks, integers = plan.layers[number], block.marks, block.integers
    term, mark = plan.terms[layer.first_term], marks[len(plan.layers) + layer.first_term]
    assert term.kind == MAXIMUM
    rows, mask = marks[number, ROWS], (1 << layer.place_bits) - 1
    mark[ENTRIES_AT] = take_room(block, rows * term.tap_count)
    if is_full(block):
        return
    (members,) = matrix_at(integers, mark[ENTRIES_AT], rows, term.tap_count)
    (places,) = matrix_at(plan.indices, term.cells_at, layer.places, term.tap_count)
    keys, below = integers[marks[number, KEYS_AT] :], integers[marks[term.below, KEYS_AT] :]
    for row in range(1, mark[ROWS]):
        known[np.uint64(below[row])] = row
    for row in range(1, rows):
        corner, window = keys[row] >> layer.place_bits << term.place_bits, places[keys[row] & mask]
        for tap in range(term.tap_count):
            members[row, tap] = max(known[np.uint64(corner + window[tap])], 0)
    for row in range(1, mark[ROWS]):
        known[np.uint64(below[row])] = -1
