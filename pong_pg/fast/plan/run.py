"""One run of a plan: at one set of weights, on one batch, and on all the threads of a pool.

A sample's outputs do not depend on its block or its thread. Each part of a batch sums a gradient of
its own, and the number of parts depends on the batch alone. So the threads change no result.
"""

import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel
from pong_pg.fast.kernels import passes
from pong_pg.fast.kernels.tables import MARKS, Block, Inputs, Plan
from pong_pg.fast.simd import LANES, aligned
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part

if TYPE_CHECKING:  # The kernels here are compiled again if a module that they import changes.
    from pong_pg.fast.plan.layout import Layout

NUMBERS_IN_A_PART = 40_000  # that a thread copies or adds up at a time
MOST_PARTS, MOST_SUMS = 16, 2**20  # for gradients: the parts, and the numbers in all of them
# A few blocks of memory of each size, since fresh ones would cost a page fault every 4 kB.
_spare_memory: defaultdict[int, deque[Array]] = defaultdict(lambda: deque(maxlen=3))


class Slabs(NamedTuple):
    """The memory of a batch's blocks: a slab for each block, or else for each thread."""

    floats: Array
    integers: Array
    marks: Array
    samples: int
    block_size: int


class Run:
    """`background` lists the sources' backgrounds, as if they were a batch of one sample."""

    def __init__(
        self, layout: "Layout", pool: ThreadPool, weights: Sequence[Array], background: Inputs
    ) -> None:
        self.layout, self.plan, self.pool = layout, layout.plan, pool
        self._joined, self.weights = self._laid_out(weights)
        self._background: Slabs | None = None
        while layout.has_background_pass and self._background is None:
            slabs = self.new_slabs(1, 1, layout.numbers_for_the_background, 1)
            if self._forward(background, slabs, np.zeros(0, np.float32)):
                self._background = slabs
            else:
                layout.numbers_for_the_background *= 2
                self.weights = self._picked(self._joined, layout.positions)

    def forward(self, inputs: Inputs, samples: int, keep: bool) -> list[Array]:
        """The outputs. With `keep`, the other passes can follow."""
        layout, outputs = self.layout, np.empty(samples * self.layout.output_size, np.float32)
        # A small batch has small blocks, so that several threads have one.
        size = min(layout.block_size, max(-(-samples // 4), 4))
        blocks = -(-samples // size)
        while True:
            count = blocks if keep else min(blocks, self.pool.size)
            self._slabs = self.new_slabs(samples, size, layout.numbers_a_sample * size, count)
            if self._forward(inputs, self._slabs, outputs):
                return self._split(outputs, samples)
            self.make_room()

    def backward(self, upstream: Sequence[Array]) -> Array:
        """The gradient of the joined weights, from that of each output."""
        plan, slabs, size = self.plan, self._slabs, len(self.weights)
        weights = self.weights, self._picked(self._joined, self.layout.transposed)
        parts = min(len(slabs.marks), MOST_PARTS, max(MOST_SUMS // size, 2))
        sums, slopes = _borrowed(parts, size), np.concatenate(upstream, axis=None)
        self.pool.run(
            _backward, parts, plan, weights, slabs, self._like(slabs), slopes, sums, False
        )
        self.pool.run(_add_up, -(-size // NUMBERS_IN_A_PART), sums)
        if background := self._background:
            given = background, self._like(background), slopes, sums[:1]
            self.pool.run(_backward, 1, plan, weights, *given, True)
        return self._picked(sums[0], self.layout.gradients)

    def differentiate(self, direction: Sequence[Array]) -> list[Array]:
        """How fast the outputs change as the weights move in this direction."""
        joined = np.concatenate([np.array([0, 0], "f"), *direction], axis=None)
        weights = self.weights, self._picked(joined, self.layout.positions)
        outputs = np.empty(self._slabs.samples * self.layout.output_size, np.float32)
        for slabs in filter(None, (self._background, self._slabs)):
            given = slabs, self._like(slabs), outputs, slabs is self._background
            self.pool.run(_differentiate, len(slabs.marks), self.plan, weights, *given)
        return self._split(outputs, self._slabs.samples)

    def _laid_out(self, weights: Sequence[Array]) -> tuple[Array, Array]:
        """The weights joined, and a copy in the kernels' order that a run may write into."""
        layout = self.layout
        # A rollout uses the same weights many times, and comparing is far quicker than reordering.
        last = layout.last_weights
        if last is None or not _ends_with(last[0], weights):
            joined = np.concatenate([np.array([0, 1], "f"), *weights], axis=None)
            layout.last_weights = last = joined, self._picked(joined, layout.positions)
        joined, picked = last
        own = aligned(len(picked))
        own[:] = picked
        return joined, own

    def _split(self, outputs: Array, samples: int) -> list[Array]:
        """Each of the outputs, which lie one after another."""
        parts, start = [], 0
        for _, numbers in self.layout.outputs:
            parts.append(outputs[start:][: samples * numbers.size].reshape(samples, *numbers.shape))
            start += samples * numbers.size
        return parts

    def new_slabs(self, samples: int, block_size: int, size: int, count: int) -> Slabs:
        floats = _borrowed(count, size // LANES * LANES + 64 * LANES)
        rows = len(self.plan.layers) + len(self.plan.terms) + 1
        marks = np.zeros((-(-samples // block_size), rows, MARKS), np.int64)
        return Slabs(floats, floats.view(np.int32), marks, samples, block_size)

    def new_scratch(self, slabs: Slabs) -> Array:
        """Each thread's room for `find_sites`."""
        keys = (slabs.block_size + 1 << self.layout.place_bits) + 1
        return np.empty((min(self.pool.size, len(slabs.marks)), 2, keys), np.int32)

    def make_room(self) -> None:
        self.layout.numbers_a_sample = self.layout.numbers_a_sample * 3 // 2

    def _forward(self, inputs: Inputs, slabs: Slabs, outputs: Array) -> bool:
        given = self.plan, self.weights, inputs, slabs, self.new_scratch(slabs), outputs
        self.pool.run(_forward, len(slabs.marks), *given)
        return bool(slabs.marks[:, -1, 0].max() <= slabs.floats.shape[1])

    def _like(self, slabs: Slabs) -> Array:
        """Each thread's slab for slopes."""
        return _borrowed(min(self.pool.size, len(slabs.marks)), slabs.floats.shape[1])

    def _picked(self, values: Array, positions: Array) -> Array:
        result = aligned(len(positions))
        self.pool.run(_pick, -(-len(result) // NUMBERS_IN_A_PART), values, positions, result)
        return result


def _ends_with(joined: Array, weights: Sequence[Array]) -> bool:
    """Bit for bit. Torch's version counters would not do, since they miss a change to `.data`."""
    end = len(joined)
    for weight in reversed(weights):
        kept = joined[end - weight.size : end].reshape(weight.shape)
        if not np.array_equal(kept.view(np.int32), weight.view(np.int32)):
            return False
        end -= weight.size
    return True


def _borrowed(rows: int, columns: int) -> Array:
    """Memory that is used again once this array is gone. A view of it does not keep it."""
    size = 1 << (rows * columns).bit_length()
    spares = _spare_memory[size]
    try:
        memory = spares.pop()
    except IndexError:
        memory = aligned(size)
    borrowed = memory[: rows * columns].reshape(rows, columns)
    weakref.finalize(borrowed, spares.append, memory)
    return borrowed


@helper
def block_of(slabs: Slabs, number: int, seat: int) -> tuple[Block]:
    own = number if len(slabs.floats) == len(slabs.marks) else seat
    first = number * slabs.block_size
    samples = min(slabs.block_size, slabs.samples - first)
    return (Block(first, samples, slabs.floats[own], slabs.integers[own], slabs.marks[number]),)


@kernel
def _forward(
    job: Job, plan: Plan, weights: Array, inputs: Inputs, slabs: Slabs, scratch: Array, out: Array
) -> None:
    part = first_part(job)
    if part >= 0:
        scratch[job.seat, 0].fill(-1)
    while part >= 0:
        (block,) = block_of(slabs, part, job.seat)
        if passes.forward(plan, weights, inputs, block, scratch[job.seat]) and len(out):
            passes.move_outputs(plan, block, block.floats, weights, out, slabs.samples, False)
        part = next_part(job)


@kernel
def _backward(
    job: Job,
    plan: Plan,
    weights: tuple[Array, Array],
    slabs: Slabs,
    slopes: Array,
    upstream: Array,
    sums: Array,
    is_background: bool,
) -> None:
    blocks, part, own = len(slabs.marks), first_part(job), slopes[job.seat]
    while part >= 0:
        if not is_background:
            sums[part].fill(0)
        for number in range(blocks * part // len(sums), blocks * (part + 1) // len(sums)):
            (block,) = block_of(slabs, number, job.seat)
            passes.clear_slopes(plan, block, own, is_background)
            if not is_background:
                passes.move_outputs(plan, block, own, sums[part], upstream, slabs.samples, True)
            passes.backward(plan, weights, block, own, sums[part], is_background)
        part = next_part(job)


@kernel
def _differentiate(
    job: Job,
    plan: Plan,
    weights: tuple[Array, Array],
    slabs: Slabs,
    slopes: Array,
    out: Array,
    is_background: bool,
) -> None:
    part, own = first_part(job), slopes[job.seat]
    while part >= 0:
        (block,) = block_of(slabs, part, job.seat)
        passes.differentiate(plan, weights[0], weights[1], block, own, is_background)
        if not is_background:
            passes.move_outputs(plan, block, own, weights[1], out, slabs.samples, False)
        part = next_part(job)


@kernel
def _pick(job: Job, values: Array, positions: Array, result: Array) -> None:
    part = first_part(job)
    while part >= 0:
        own = slice(part * NUMBERS_IN_A_PART, (part + 1) * NUMBERS_IN_A_PART)
        places, picked = positions[own], result[own]
        for i in range(len(places)):
            picked[i] = values[np.uint64(places[i])]
        part = next_part(job)


@kernel
def _add_up(job: Job, sums: Array) -> None:
    """Into the first row."""
    part = first_part(job)
    while part >= 0:
        own = slice(part * NUMBERS_IN_A_PART, (part + 1) * NUMBERS_IN_A_PART)
        total = sums[0][own]
        for row in range(1, len(sums)):
            other = sums[row][own]
            for i in range(len(total)):
                total[i] += other[i]
        part = next_part(job)
