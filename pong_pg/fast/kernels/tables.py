"""What a plan is to the kernels, and where they keep their work.

A layer has a vector of channels at each of its places. Its background is what it would be for an
empty screen. A site is a place where one sample differs from that, and a layer's table has a row
for each site, which holds the difference. Row 0 is a bin for whatever falls off a map's edge.
A dense layer is the case of one place, which is a site in every sample, on a background of 0.

    layer = activation(gain * norm(bias + the sum of its terms) + shift)

A term reads either an earlier layer, or a source's entries, which are its numbers that differ from
the background. The backgrounds come from the same code, run first on one sample that is all sites.
That pass also leaves each layer's base, which is its sum before the norm.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper
from pong_pg.fast.simd import LANES

# The kinds of term. The first two read a layer, and the others a source.
PRODUCT, MAXIMUM, LISTED, SCREENS, ACTIONS, READINGS = range(6)
NO_ACTIVATION, RELU, LEAKY_RELU, ELU, TANH, SIGMOID, SILU, GELU = range(8)
VECTORS = 4  # A layer has this many rows of numbers besides its weights.
BIAS, GAIN, SHIFT, IS_CHANNEL = range(VECTORS)


def _record(integers: str, *others: tuple[object, ...]) -> np.dtype:
    return np.dtype([*((name, np.int64) for name in integers.split()), *others], align=True)


# A name that ends in _at says where something starts in the flat weights, or in `Plan.indices`.
LAYER = _record(
    "places place_bits channels width first_term end_term vectors_at base_at background_at "
    "is_maximum in_background_pass has_background has_norm has_gain activation keeps_sums",
    ("epsilon", np.float32),
    ("constant", np.float32),  # the slope of a leaky ReLU, or an ELU's alpha
)
TERM = _record(
    "kind below places place_bits fan_out slots groups windows_at taps_at tap_count cells_at size "
    "depth columns weights_at transposed_at is_learned",
    ("greys", np.float32, 3),  # what the opponent, the agent and the ball become on the way in
)
OUTPUT = _record("layer size where_at start")


class Plan(NamedTuple):
    """All that depends on a network's structure, and not on its weights or its batch."""

    layers: Array
    terms: Array
    outputs: Array
    indices: Array
    readings: Array
    reading_rows: Array
    """These two look up the correlation network's fixed features. See `entries.py`."""


class Inputs(NamedTuple):
    encoded: Array
    """Each sample's spans and recent actions."""
    starts: Array
    """Source s lists the entries of sample i from `starts[s, i]` up to `starts[s, i + 1]`."""
    places: Array
    values: Array
    is_background: bool


# The columns of a block's marks, which have a row for each layer, for each term, and for the room.
MARKS = 5
ROWS, KEYS_AT, SUMS_AT, TABLE_AT, SPARE_AT = range(MARKS)
_, ENTRIES_AT, RUNS_AT, PAIRS_AT, _ = range(MARKS)


class Block(NamedTuple):
    """A few samples, and their slab of memory, which is seen both as floats and as integers."""

    first: int
    samples: int
    floats: Array
    integers: Array
    marks: Array


@helper
def take_room(block: Block, size: int) -> int:
    """Where the next `size` numbers of the slab start. Ask `is_full` before using them."""
    start = block.marks[-1, 0]
    block.marks[-1, 0] += (size + LANES - 1) // LANES * LANES
    return start


@helper
def is_full(block: Block) -> bool:
    return block.marks[-1, 0] > len(block.floats)


@helper
def matrix_at(flat: Array, start: int, rows: int, width: int) -> tuple[Array]:
    """In a tuple, since compiled code that allocates nothing cannot return a bare view."""
    return (flat[start : start + rows * width].reshape(rows, width),)


@helper
def key_of(sample: int, place: int, place_bits: int) -> int:
    """One number for a site. The bin's is 0."""
    return ((sample + 1) << place_bits) + place
