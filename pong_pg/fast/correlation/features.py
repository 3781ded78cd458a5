"""The correlation network's fixed features, looked up instead of computed.

A reading of one or two boxes depends only on their lengths and on the distance between them, and
touches a few neighbouring bumps. So a table has a row for each case, which lists those few.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import helper, wide
from pong_pg.fast.simd import LANES, aligned, load, splat, store
from pong_pg.games.screens import LONGEST, PONG_SIZE, SPAN_FIELDS
from pong_pg.networks.correlation import Features
from pong_pg.networks.network import RECENT_ACTIONS

SHIFTS = 2 * PONG_SIZE - 1
# A row of the table: how many features are not 0, the number of the first, and then their values.
ROW_SIZE, COUNT, FIRST, VALUES = 16, 0, 1, 2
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
    rows[:, COUNT], rows[:, FIRST] = counts, offset + first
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
        store(lit, 0, count, splat(table[row, FIRST]) + load(_COUNTING, 0, 0))
        store(lit, LIT_VALUES, count, load(table, row, VALUES))
        count += wide(table[row, COUNT])
    for age in range(RECENT_ACTIONS):
        action = wide(sample[len(sample) - RECENT_ACTIONS + age])
        lit[0, count] = lookup.first_action_feature + age * lookup.actions + action
        lit[LIT_VALUES, count] = 1
        count += action >= 0
    return count
