"""Where a batch of maps differs from its background, and where a layer carries that difference.

A place is a position in a map, numbered row by row. The threads share a batch in parts of
consecutive samples, whose size depends on the batch alone, so their number changes no result.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine.display import AGENT_X, OPPONENT_X, PADDLE_WIDTH
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games import screens
from pong_pg.games.screens import AGENT, BALL, OPPONENT, PONG_SIZE, SPAN_FIELDS

LARGEST_PART = 128  # samples, whose tables then stay in a core's own cache
FULLEST_SHARE = 0.25  # of places that differ from the background, past which torch is quicker
MOST_PONG_PIXELS = 35  # two paddles of 16 pixels, and a ball of 3

Axis = tuple[tuple[int, ...], ...]
"""For each output position along one axis, the input position under each tap of its window."""


class Sites(NamedTuple):
    """The sites of sample i are the rows from `starts[i]` up to `starts[i + 1]`."""

    places: Array
    starts: Array
    part_size: int

    @property
    def samples(self) -> int:
        return len(self.starts) - 1

    @property
    def parts(self) -> int:
        return -(-self.samples // self.part_size)

    def sample_of_each_row(self) -> Array:
        return np.repeat(np.arange(self.samples), np.diff(self.starts))


class Windows(NamedTuple):
    """For each input place, the output places whose windows hold it, and under which tap.

    A tap is one position in a kernel. Short rows are filled with a tap and an output that are one
    past the last, so that the loops over them need no branch.
    """

    taps: Array
    outputs: Array
    tap_count: int
    output_count: int


class Pairs(NamedTuple):
    """Each input row that adds to an output row, sorted by part and then by tap.

    Those of a part and a tap lie from `bounds[part, tap]` up to `bounds[part, tap + 1]`. Rows are
    counted from the part's first.
    """

    inputs: Array
    outputs: Array
    bounds: Array


def part_size_for(samples: int) -> int:
    return min(max(-(-samples // 8), 4), LARGEST_PART)


@helper
def samples_of(part: int, part_size: int, samples: int) -> tuple[int, int]:
    """A part's first sample, and the one past its last."""
    return part * part_size, min((part + 1) * part_size, samples)


@helper
def rows_of(part: int, sites: Sites) -> tuple[int, int]:
    """A part's first row, and the one past its last."""
    first, end = samples_of(part, sites.part_size, len(sites.starts) - 1)
    return sites.starts[first], sites.starts[end]


def _close_gaps(counts: Array, size: int, offsets: Sequence[int], *tables: Array) -> list[Array]:
    """Each part wrote its rows from its own offset. Returns the starts, then each table joined."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    ends = [*starts[::size].tolist(), int(starts[-1])]
    filled = [slice(at, at + ends[i + 1] - ends[i]) for i, at in enumerate(offsets)]
    return [starts, *(np.concatenate([table[rows] for rows in filled]) for table in tables)]


# The sites of screens.


def sites_of_screens(batch: Array, pool: ThreadPool) -> tuple[Sites, Array, Array] | None:
    """The sites, their rows and the background of (B, channels, places) unsigned integers.

    Returns None if the screens are too full to be worth it.
    """
    samples, channels, place_count = batch.shape
    size = part_size_for(samples)
    parts, room = -(-samples // size), int(size * place_count * FULLEST_SHARE)
    background = _usual_pixels(batch)
    counts = np.empty(samples, np.int64)
    places = np.empty(parts * room, np.int32)
    rows = np.empty((parts * room, channels), batch.dtype)
    differs = np.zeros((parts, -(-place_count // 8) * 8), np.uint8)
    results = counts, places, rows
    pool.run(_find_sites, parts, batch, background, size, differs, differs.view(np.uint64), results)
    if counts.min() < 0:
        return None
    starts, places, rows = _close_gaps(counts, size, [room * i for i in range(parts)], places, rows)
    return Sites(places, starts, size), rows, background


def _usual_pixels(batch: Array) -> Array:
    """Each pixel's commonest value, more or less: the majority of three majorities of three.

    Any background gives the same outputs. A common one leaves few sites.
    """
    groups = np.empty((4, batch[0].size), batch.dtype)
    voters = [batch[i * len(batch) // 9].reshape(-1) for i in range(9)]
    for group in range(3):
        _majority(voters[group], voters[group + 3], voters[group + 6], groups[group])
    _majority(*groups)
    return groups[3].reshape(batch.shape[1:])


@kernel
def _majority(first: Array, second: Array, third: Array, winners: Array) -> None:
    for i in range(len(winners)):
        a, b, c = first[i], second[i], third[i]
        winners[i] = a if a == b else c


@kernel
def _find_sites(
    job: Job,
    batch: Array,
    background: Array,
    size: int,
    differs: Array,
    words: Array,
    results: tuple[Array, Array, Array],
) -> None:
    """`words` is `differs`, eight places at a time. A part that runs out of room counts -1."""
    counts, places, rows = results
    room = len(places) // len(differs)
    part = first_part(job)
    while part >= 0:
        row, flags = part * room, differs[part]
        first, end = samples_of(part, size, len(batch))
        for sample in range(first, end):
            flags.fill(0)
            for channel in range(len(background)):
                pixels, usual = batch[sample, channel], background[channel]
                for place in range(len(pixels)):
                    flags[place] |= pixels[place] != usual[place]
            first_row = row
            for word in range(words.shape[1]):
                if words[part, word] == 0:
                    continue
                for place in range(8 * word, 8 * word + 8):
                    if flags[place] and row < (part + 1) * room:
                        places[row] = place
                        for channel in range(len(background)):
                            rows[row, channel] = batch[sample, channel, place]
                        row += 1
            counts[sample] = row - first_row if row < (part + 1) * room else -1
        part = next_part(job)


def sites_of_spans(spans: Array, pool: ThreadPool) -> tuple[Sites, Array]:
    """The sites and rows of Pong's screens, from their spans (B, frames * SPAN_FIELDS)."""
    samples, frames = len(spans), spans.shape[1] // SPAN_FIELDS
    size = part_size_for(samples)
    parts, room = -(-samples // size), size * frames * MOST_PONG_PIXELS + 1
    counts = np.empty(samples, np.int64)
    places = np.empty(parts * room, np.int32)
    rows = np.zeros((parts * room, frames), np.uint8)
    row_at = np.empty((parts, PONG_SIZE * PONG_SIZE), np.int32)
    pool.run(_paint_sites, parts, np.ascontiguousarray(spans), size, row_at, (counts, places, rows))
    starts, places, rows = _close_gaps(counts, size, [room * i for i in range(parts)], places, rows)
    return Sites(places, starts, size), rows


@kernel
def _paint_sites(
    job: Job, spans: Array, size: int, row_at: Array, results: tuple[Array, Array, Array]
) -> None:
    """Paints what `display.paint` does, into rows. Spans are cut to the size of Pong's things."""
    counts, places, rows = results
    part = first_part(job)
    while part >= 0:
        row, known = part * (len(places) // len(row_at)), row_at[part]
        known.fill(-1)
        first, end = samples_of(part, size, len(spans))
        for sample in range(first, end):
            first_row = row
            for frame in range(rows.shape[1]):
                found = spans[sample, frame * SPAN_FIELDS :]
                ball_x = min(max(wide(found[2 * screens.BALL_X]), 0), PONG_SIZE - 1)
                for profile, left, width, longest, grey in (
                    (screens.OPPONENT_Y, OPPONENT_X // 2, PADDLE_WIDTH // 2, 8, OPPONENT),
                    (screens.AGENT_Y, AGENT_X // 2, PADDLE_WIDTH // 2, 8, AGENT),
                    (screens.BALL_Y, ball_x, 1, 3, BALL),
                ):
                    top = max(wide(found[2 * profile]), 0)
                    bottom = min(top + min(wide(found[2 * profile + 1]), longest), PONG_SIZE)
                    for x in range(left, left + width):
                        for y in range(top, bottom):
                            own, row = row_of(y * PONG_SIZE + x, known, places, first_row, row)
                            rows[np.uint64(own), frame] = grey
            counts[sample] = row - first_row
        part = next_part(job)


@helper
def row_of(place: int, known: Array, places: Array, first: int, free: int) -> tuple[int, int]:
    """The row of a place in the sample whose rows begin at `first`, and the next free row.

    A place that has no row yet takes the free one. There is no branch, since none could be guessed.
    """
    row = wide(known[np.uint64(place)])
    is_new = row < first
    row = free if is_new else row
    known[np.uint64(place)] = row
    places[np.uint64(free)] = place
    return row, free + is_new


# From one layer's sites to the next's.


@lru_cache(256)
def sliding(outputs: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> Axis:
    starts = range(-padding, outputs * stride - padding, stride)
    return tuple(tuple(range(start, start + kernel * dilation, dilation)) for start in starts)


@lru_cache(256)
def windows_of(down: Axis, across: Axis, height: int, width: int, taps_differ: bool) -> Windows:
    """Of a map of this height and width. Unless `taps_differ`, all count as one, as in a sum."""
    y, tap_y, output_y = _inside(down, height)
    x, tap_x, output_x = _inside(across, width)
    tap_rows, tap_columns = max(map(len, down)), max(map(len, across))
    place = (y[:, None] * width + x).ravel()
    tap = (tap_y[:, None] * tap_columns + tap_x).ravel()
    output = (output_y[:, None] * len(across) + output_x).ravel()
    tap_count, output_count = tap_rows * tap_columns, len(down) * len(across)
    if not taps_differ:
        tap, tap_count = np.zeros_like(tap), 1

    order = np.argsort(place, kind="stable")
    place, tap, output = place[order], tap[order], output[order]
    column = np.arange(len(place)) - np.searchsorted(place, place)
    shape = height * width, column.max(initial=0) + 1
    taps, outputs = np.full(shape, tap_count, np.int32), np.full(shape, output_count, np.int32)
    taps[place, column], outputs[place, column] = tap, output
    return Windows(taps, outputs, tap_count, output_count)


def _inside(axis: Axis, length: int) -> Array:
    """Three rows: the position, the tap and the output, wherever a tap is not on the padding."""
    found = [
        (position, tap, output)
        for output, window in enumerate(axis)
        for tap, position in enumerate(window)
        if 0 <= position < length
    ]
    return np.array(found, np.int64).reshape(-1, 3).T


def follow(sites: Sites, windows: Windows, pool: ThreadPool) -> tuple[Sites, Pairs]:
    """The output sites whose windows hold one of these sites, and the pairs that join them."""
    fan_out, parts = windows.taps.shape[1], sites.parts
    room = len(sites.places) * fan_out + parts * (sites.part_size + 1)
    bounds = np.empty((parts, windows.tap_count + 3), np.int64)
    pairs = Pairs(np.empty(room, np.int32), np.empty(room, np.int32), bounds)
    counts, places = np.empty(sites.samples, np.int64), np.empty(room, np.int32)
    row_at = np.empty((parts, windows.output_count + 1), np.int32)
    pool.run(_follow, parts, sites, windows, row_at, pairs, counts, places)
    starts, places = _close_gaps(counts, sites.part_size, bounds[:, 0].tolist(), places)
    return Sites(places, starts, sites.part_size), pairs


@kernel
def _follow(
    job: Job,
    sites: Sites,
    windows: Windows,
    row_at: Array,
    pairs: Pairs,
    counts: Array,
    places: Array,
) -> None:
    part = first_part(job)
    while part >= 0:
        first, end = samples_of(part, sites.part_size, len(counts))
        starts = sites.starts[first : end + 1]
        offset = starts[0] * windows.taps.shape[1] + part * (sites.part_size + 1)
        lists = pairs.bounds[part], pairs.inputs, pairs.outputs
        below = sites.places[starts[0] :], starts, windows.taps, windows.outputs
        sort_pairs(*below, row_at[part], lists, places[offset:], counts[first:end], offset, 0)
        part = next_part(job)


@helper
def sort_pairs(
    places: Array,
    starts: Array,
    taps: Array,
    outputs: Array,
    known: Array,
    lists: tuple[Array, Array, Array],
    found: Array,
    counts: Array,
    offset: int,
    reserved: int,
) -> None:
    """Lists the pairs of some samples from `offset` on, and the output sites that are `found`.

    It is a counting sort: count the pairs of each tap, then write each pair in its tap's stretch.
    If a row is `reserved` before the sites, each tap's first pair joins that row to its like.
    """
    (bounds, sources, targets), fan_out = lists, np.uint64(taps.shape[1])
    sizes, cursors = bounds[2:], bounds[1:]
    sizes.fill(reserved)
    bounds[0] = bounds[1] = offset
    for row in range(starts[-1] - starts[0]):
        for i in range(fan_out):
            sizes[np.uint64(taps[np.uint64(places[row]), i])] += 1
    for number in range(len(sizes) - 1):
        sizes[number] += cursors[number]
        if reserved:
            sources[cursors[number]] = targets[cursors[number]] = 0
            cursors[number] += 1

    free = 0
    known.fill(-1)
    known[-1] = 2**31 - 2  # so the output that fills short rows never gets a row
    for sample in range(len(counts)):
        first = free
        if len(known) == 2:  # an output of one place has a row for every sample, like a Linear's
            _, free = row_of(0, known, found, first, free)
        for row in range(starts[sample] - starts[0], starts[sample + 1] - starts[0]):
            place = np.uint64(places[np.uint64(row)])
            for i in range(fan_out):
                output, free = row_of(wide(outputs[place, i]), known, found, first, free)
                tap = np.uint64(taps[place, i])
                at = np.uint64(cursors[tap])
                cursors[tap] += 1
                sources[at], targets[at] = row + reserved, output + reserved
        counts[sample] = free - first


def largest_in_windows(
    table: Array, sites: Sites, pooled: Sites, members: Array, pool: ThreadPool
) -> Array:
    """For max pooling: the row of `table` that wins each channel of each of the `pooled` sites.

    `table` holds the background's rows, and then those of `sites`. `members` lists the input
    places in each output's window, in torch's order, since the first of equal values wins.
    """
    winners = np.empty((len(pooled.places), table.shape[1]), np.int64)
    row_at = np.empty((sites.parts, len(table) - len(sites.places)), np.int64)
    best = np.empty((sites.parts, table.shape[1] + 32), np.float32)
    pool.run(_find_largest, sites.parts, table, sites, pooled, members, row_at, best, winners)
    return winners


@kernel
def _find_largest(
    job: Job,
    table: Array,
    sites: Sites,
    pooled: Sites,
    members: Array,
    row_at: Array,
    best: Array,
    winners: Array,
) -> None:
    part = first_part(job)
    while part >= 0:
        known, highest, place_count = row_at[part], best[part], row_at.shape[1]
        known.fill(-1)
        first, end = samples_of(part, sites.part_size, len(sites.starts) - 1)
        for sample in range(first, end):
            for row in range(sites.starts[sample], sites.starts[sample + 1]):
                known[sites.places[row]] = row
            for output in range(pooled.starts[sample], pooled.starts[sample + 1]):
                window, won = members[pooled.places[output]], winners[output]
                for tap in range(len(window)):
                    row = window[tap]
                    if known[row] >= sites.starts[sample]:
                        row = place_count + known[row]
                    values = table[row]
                    for channel in range(len(values)):
                        value = values[channel]
                        wins = (tap == 0) | (value > highest[channel]) | (value != value)
                        highest[channel] = value if wins else highest[channel]
                        won[channel] = row if wins else won[channel]
        part = next_part(job)
