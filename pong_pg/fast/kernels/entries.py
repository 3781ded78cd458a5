"""Lists the entries of each kind of source: where a sample differs from the background, and how.

Pong's screens, the recent actions and the correlation network's features are listed straight from
the encoded inputs. Any other tensor is searched first, by `search`.
"""

from functools import cache
from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.kernels.tables import ACTIONS, LISTED, SCREENS, Inputs, Plan
from pong_pg.fast.simd import LANES, load, store
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games.screens import (
    AGENT_COLUMNS,
    AGENT_Y,
    BALL_X,
    BALL_Y,
    LONGEST,
    OPPONENT_COLUMNS,
    OPPONENT_Y,
    PONG_SIZE,
    SPAN_FIELDS,
)
from pong_pg.networks.correlation import bumps_of, readings
from pong_pg.networks.network import RECENT_ACTIONS

PADDLES = (OPPONENT_Y, OPPONENT_COLUMNS.start), (AGENT_Y, AGENT_COLUMNS.start)
PADDLE_PIXELS, BALL_PIXELS = 2 * LONGEST[AGENT_Y], LONGEST[BALL_Y]
SHIFTS = 2 * PONG_SIZE - 1
# A row of `Plan.reading_rows`: its features that are not 0, their count, and the first's number.
MOST_LIT, COUNT, FIRST_FEATURE = LANES - 2, LANES - 2, LANES - 1
SEARCHED_AT_ONCE = 32  # numbers
SEARCH_PARTS = 16


@helper
def most_entries(term: Any, plan: Plan, inputs: Inputs, first: int, samples: int) -> int:
    """The room that `list_entries` needs."""
    if term.kind == LISTED or inputs.is_background:
        return inputs.starts[term.below, first + samples] - inputs.starts[term.below, first]
    if term.kind == SCREENS:
        return samples * (term.size // PONG_SIZE**2) * (2 * PADDLE_PIXELS + BALL_PIXELS)
    if term.kind == ACTIONS:
        return samples * RECENT_ACTIONS
    return samples * len(plan.readings) * (LANES + 3)


@helper
def list_entries(
    term: Any, plan: Plan, inputs: Inputs, first: int, ends: Array, places: Array, values: Array
) -> None:
    """`ends` gets the number of entries up to and including each sample's."""
    encoded = inputs.encoded[first:]
    if term.kind == LISTED or inputs.is_background:
        starts = inputs.starts[term.below, first:]
        for i in range(len(ends)):
            ends[i] = starts[i + 1] - starts[0]
        found, their_values = inputs.places[starts[0] :], inputs.values[starts[0] :]
        for entry in range(np.uint64(ends[-1])):
            places[entry], values[entry] = found[entry], their_values[entry]
    elif term.kind == SCREENS:
        _list_pixels(encoded, term.greys, ends, places, values)
    elif term.kind == ACTIONS:
        _list_actions(encoded, term.size // RECENT_ACTIONS, ends, places, values)
    else:
        _list_readings(encoded, plan.readings, plan.reading_rows, ends, places, values)


@helper
def _list_pixels(encoded: Array, greys: Array, ends: Array, places: Array, values: Array) -> None:
    """What `screens_from_spans` would paint. Loops of a fixed length are the quickest."""
    count = 0
    for i in range(len(ends)):
        for frame in range(encoded.shape[1] // SPAN_FIELDS):
            spans, corner = encoded[i, frame * SPAN_FIELDS :], frame * PONG_SIZE**2
            ball_x, ball_top = wide(spans[2 * BALL_X]), wide(spans[2 * BALL_Y])
            ball_rows = wide(spans[2 * BALL_Y + 1]) * wide(spans[2 * BALL_X + 1])
            for paddle in range(2):
                profile, left = PADDLES[paddle]
                top, rows = wide(spans[2 * profile]), wide(spans[2 * profile + 1])
                start, grey = corner + top * PONG_SIZE + left, greys[paddle]
                for pixel in range(PADDLE_PIXELS):
                    places[np.uint64(count + pixel)] = start + pixel // 2 * PONG_SIZE + pixel % 2
                    values[np.uint64(count + pixel)] = grey
                if left <= ball_x < left + 2:  # the ball hides what is behind it
                    for y in range(max(top, ball_top), min(top + rows, ball_top + ball_rows)):
                        values[count + 2 * (y - top) + ball_x - left] = 0
                count += 2 * rows
            for pixel in range(BALL_PIXELS):
                places[np.uint64(count + pixel)] = corner + (ball_top + pixel) * PONG_SIZE + ball_x
                values[np.uint64(count + pixel)] = greys[2]
            count += ball_rows
        ends[i] = count


@helper
def _list_actions(encoded: Array, actions: int, ends: Array, places: Array, values: Array) -> None:
    count, start = 0, encoded.shape[1] - RECENT_ACTIONS
    for i in range(len(ends)):
        for age in range(RECENT_ACTIONS):
            action = wide(encoded[i, np.uint64(start + age)])
            places[np.uint64(count)], values[np.uint64(count)] = age * actions + action, 1
            count += 0 <= action < actions
        ends[i] = count


@helper
def _list_readings(
    encoded: Array, lookups: Array, rows: Array, ends: Array, places: Array, values: Array
) -> None:
    count, each, flat = 0, len(lookups), values.reshape(1, len(values))
    # Every row is found before any is copied, so that the processor fetches many at once.
    notes = places[len(places) - 3 * each * len(ends) :].reshape(-1, 3)
    for i in range(len(ends)):
        sample = encoded[i]
        for reading in range(each):
            own, other = np.uint64(lookups[reading, 0]), np.uint64(lookups[reading, 1])
            longest, is_paired = lookups[reading, 2], lookups[reading, 2] > 0
            shift = wide(sample[own]) - is_paired * wide(sample[other]) + PONG_SIZE - 1
            lengths = wide(sample[own + np.uint64(1)]) * (longest + 1)
            lengths += is_paired * wide(sample[other + np.uint64(1)])
            row = np.uint64(lookups[reading, 3] + lengths * SHIFTS + shift)
            note = notes[np.uint64(i * each + reading)]
            note[0], note[1], note[2] = row, count, rows[row, FIRST_FEATURE]
            count += wide(rows[row, COUNT])
        ends[i] = count
    for number in range(len(notes)):
        row, start, feature = notes[number, 0], wide(notes[number, 1]), notes[number, 2]
        store(flat, 0, start, load(rows, row, 0))
        for k in range(LANES):
            places[np.uint64(start + k)] = feature + k


@cache
def tabulate_readings(frames: int) -> tuple[Array, Array]:
    """`Plan.readings` and `Plan.reading_rows`.

    A reading of one or two boxes depends only on their lengths and on the distance between them,
    and lights a few neighbouring bumps. So there is a row for each case, which lists those few.
    A reading's lookup has its two spans' columns, the second's longest length, and its first row.
    """
    blocks, lookups, rows, features = [], [], 0, 0
    for reading in readings(frames):
        own = (frames - 1) * SPAN_FIELDS + 2 * reading.profile
        bumps, other, other_longest = bumps_of(reading), own, 0
        if reading.against is None:  # a place is a displacement from one pixel at 0
            bumps = np.pad(bumps, ((PONG_SIZE - 1, 0), (0, 0)))
        else:
            other = (frames - 1 - reading.age) * SPAN_FIELDS + 2 * reading.against
            other_longest = LONGEST[reading.against]
        blocks.append(_rows(_over_boxes(bumps, LONGEST[reading.profile], other_longest), features))
        lookups.append((own, other, other_longest, rows))
        rows, features = rows + len(blocks[-1]), features + reading.bumps
    return np.array(lookups, np.int64), np.concatenate(blocks)


def _over_boxes(bumps: Array, longest: int, other_longest: int) -> Array:
    """The bumps summed over all pairs of two boxes' pixels: (length, other's, shift, bump)."""

    def growing(values: Array, most: int, step: int) -> Array:
        sums = np.zeros((most + 1, *values.shape), np.float32)
        for pixel in range(most):  # what rolls around belongs to boxes that leave the screen
            np.add(sums[pixel], np.roll(values, step * pixel, -2), out=sums[pixel + 1])
        return sums

    padded = np.pad(bumps, ((0, max(LONGEST)), (0, 0)))
    by_other = growing(padded, other_longest, 1) if other_longest else padded[None]
    return growing(by_other, longest, -1)[..., :SHIFTS, :]


def _rows(features: Array, offset: int) -> Array:
    features = features.reshape(-1, features.shape[-1])
    lit, bumps = features != 0, features.shape[1]
    first = lit.argmax(1)
    counts = (bumps - lit[:, ::-1].argmax(1) - first) * lit.any(1)
    places = np.minimum(first[:, None] + np.arange(counts.max()), bumps - 1)
    rows = np.zeros((len(features), LANES), np.float32)
    rows[:, COUNT], rows[:, FIRST_FEATURE] = counts, offset + first
    rows[:, :MOST_LIT][:, : counts.max()] = np.take_along_axis(features, places, 1)
    return rows


@kernel
def are_spans(encoded: Array) -> bool:
    """Whether every span lies on the screen, and is no longer than Pong's things are."""
    is_wrong = False
    for i in range(len(encoded)):
        for span in range((encoded.shape[1] - RECENT_ACTIONS) // 2):
            start, length = encoded[i, 2 * span], encoded[i, 2 * span + 1]
            is_wrong |= (start < 0) | (length < 0) | (length > LONGEST[span % len(LONGEST)])
            is_wrong |= (start >= PONG_SIZE) | (wide(start) + length > PONG_SIZE)
    return not is_wrong


def search(batch: Array, most: int, pool: ThreadPool) -> tuple[Array, Array, Array, Array] | None:
    """The background of a batch (B, n), and its entries' starts, places and own values.

    Returns None if the samples have more than `most` entries on average. Any background would give
    the same outputs, but a common one leaves few entries.
    """
    bits = batch.view(f"u{batch.itemsize}")  # so that a NaN equals itself
    background = _usual(bits)
    # One sample's huge number must not spoil the sums of the others.
    background[~(np.abs(background.view(batch.dtype)) <= np.uint8(255))] = 0
    size = -(-len(batch) // SEARCH_PARTS)
    parts, room = -(-len(batch) // size), size * most + SEARCHED_AT_ONCE
    counts = np.empty(len(batch), np.int64)
    places, values = np.empty((parts, room), np.int32), np.empty((parts, room), bits.dtype)
    while True:
        pool.run(_search, parts, bits, background, size, counts, places, values)
        if counts.min() < 0:
            return None
        filled = np.add.reduceat(counts, np.arange(0, len(batch), size))
        found, own = (
            np.concatenate([part[:count] for part, count in zip(lists, filled, strict=True)])
            for lists in (places, values)
        )
        # Adding a lit background and taking it away leaves rounding, where torch has an exact 0
        # that a ReLU treats otherwise. So a pixel that is ever dark gets a dark background.
        if own.all():
            starts = np.concatenate([[0], counts.cumsum()])
            return background.view(batch.dtype), starts, found, own.view(batch.dtype)
        background[found[own == 0]] = 0


def _usual(batch: Array) -> Array:
    """Each number's commonest value, more or less: the majority of three majorities of three."""

    def majority(first: Array, second: Array, third: Array) -> Array:
        return np.where(first == second, first, third)

    voters = batch[np.arange(9) * len(batch) // 9]
    return majority(*majority(voters[:3], voters[3:6], voters[6:]))


@kernel
def _search(
    job: Job, batch: Array, usual: Array, size: int, counts: Array, places: Array, values: Array
) -> None:
    """A sample for which its part has no room left counts -1."""
    part, whole = first_part(job), len(usual) // SEARCHED_AT_ONCE * SEARCHED_AT_ONCE
    while part >= 0:
        count, room = 0, places.shape[1] - SEARCHED_AT_ONCE
        for i in range(part * size, min((part + 1) * size, len(batch))):
            sample, before = batch[i], count
            for start in range(0, len(usual), SEARCHED_AT_ONCE):
                if start < whole and _are_same(sample, usual, start):
                    continue
                if count > room:
                    break
                end = min(start + SEARCHED_AT_ONCE, len(usual))
                for place in range(np.uint64(start), np.uint64(end)):
                    places[part, np.uint64(count)] = place
                    values[part, np.uint64(count)] = sample[place]
                    count += sample[place] != usual[place]
            counts[i] = count - before if count <= room else -1
        part = next_part(job)


@helper
def _are_same(sample: Array, usual: Array, start: int) -> bool:
    differs = False
    for k in range(SEARCHED_AT_ONCE):
        differs |= sample[np.uint64(start + k)] != usual[np.uint64(start + k)]
    return not differs
