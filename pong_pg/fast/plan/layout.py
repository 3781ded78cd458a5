"""Writes layers as the arrays that the kernels read.

The kernels read weights in an order of their own. So a run joins all the weights in one flat array,
and the layout keeps the position there of each number that the kernels read.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pong_pg.fast.compiler import Array
from pong_pg.fast.kernels import tables
from pong_pg.fast.kernels.entries import tabulate_readings
from pong_pg.fast.kernels.sites import SLOTS_AT_ONCE
from pong_pg.fast.kernels.terms import CHANNELS_AT_ONCE
from pong_pg.fast.plan.layers import Layer, Output, Source, Term
from pong_pg.fast.plan.trace import Kind, Slot
from pong_pg.fast.simd import LANES, LONG_LANES
from pong_pg.games.screens import SPAN_FIELDS

NOUGHT, ONE = FIXED_NUMBERS = range(2)  # The joined weights begin with a 0 and a 1.
LARGE_MAP = 1024  # places


class _Flat:
    """An array that is built from pieces."""

    def __init__(self) -> None:
        self.pieces, self.size = [np.zeros(LANES, np.int32)], LANES

    def add(self, piece: Array) -> int:
        """Returns where it starts."""
        self.pieces.append(piece.astype(np.int32).ravel())
        self.size += piece.size
        return self.size - piece.size

    def joined(self) -> Array:
        return np.concatenate(self.pieces)


class Layout:
    def __init__(
        self, outputs: Sequence[Output], kinds: Mapping[Slot, Kind], fixed: Collection[Slot]
    ) -> None:
        """The `fixed` weights, as of a sum or a mean, need no gradient."""
        self._fixed = fixed
        self.sources: list[Source] = []
        self.weights: list[Slot] = []
        """One for each use, in the order in which they are joined."""
        self.weights_of: dict[Layer, set[int]] = {}
        """For each layer, the numbers of the weights that it depends on."""
        self._kinds, self._joined = kinds, len(FIXED_NUMBERS)
        self._forward, self._transposed, self._indices = _Flat(), _Flat(), _Flat()
        layers = _in_order([output.layer for output in outputs])
        self._numbers = {layer: number for number, layer in enumerate(layers)}
        self._layers = np.zeros(len(layers), tables.LAYER)
        self._terms = np.zeros(sum(len(layer.terms) for layer in layers), tables.TERM)
        self._pooled = {layer.terms[0].below for layer in layers if layer.is_maximum}
        for layer in layers:
            self._add_layer(layer)

        self.outputs, written = outputs, self._written(outputs)
        lookups, rows = np.zeros((0, 4), np.int64), np.zeros((0, LANES), np.float32)
        for source in self.sources:
            if source.kind == tables.READINGS:
                lookups, rows = tabulate_readings(kinds[source.slot].shape[1] // SPAN_FIELDS)
        indices = self._indices.joined()
        self.plan = tables.Plan(self._layers, self._terms, written, indices, lookups, rows)
        self.output_size = sum(output.numbers.size for output in outputs)
        self.positions, self.transposed = self._forward.joined(), self._transposed.joined()
        # Where the gradient of each joined weight is. One that nothing reads points at a 0.
        self.gradients = np.zeros(self._joined, np.int32)
        self.gradients[self.positions] = np.arange(len(self.positions))
        self.has_background_pass = bool(self._layers["in_background_pass"].any())
        self.place_bits = int(self._layers["place_bits"].max())
        # The tables of a block should stay in a core's own cache.
        self.block_size = 16 if self._layers["places"].max() > LARGE_MAP else 64
        self.numbers_a_sample = 256
        """The room in a slab, which grows whenever a block has too little."""
        self.numbers_for_the_background = 2**14
        self.last_weights: tuple[Array, Array] | None = None
        """Those of the latest run: joined, and in the kernels' order."""

    def _written(self, outputs: Sequence[Output]) -> Array:
        written, start = np.zeros(len(outputs), tables.OUTPUT), 0
        for number, (layer, index) in enumerate(outputs):
            where, flat = np.full(layer.channels * layer.places, -1), index.ravel()
            where[flat[flat >= 0]] = np.flatnonzero(flat >= 0)
            where_at = self._indices.add(where.reshape(layer.channels, -1).T)
            written[number] = self._numbers[layer], index.size, where_at, start
            start += index.size
        return written

    def _add_layer(self, layer: Layer) -> None:
        number, self.weights_of[layer] = self._numbers[layer], set()
        own, width = self._layers[number], _rounded_up(layer.channels, LANES)
        own["places"], own["place_bits"] = layer.places, _bits(layer.places)
        own["channels"], own["width"] = layer.channels, width
        own["first_term"] = self._layers[number - 1]["end_term"]
        own["end_term"] = own["first_term"] + len(layer.terms)
        own["is_maximum"], own["has_gain"] = layer.is_maximum, bool(layer.gain or layer.shift)
        own["has_norm"], own["epsilon"] = layer.epsilon is not None, layer.epsilon or 0
        own["activation"], own["constant"] = layer.activation, layer.constant

        vectors = np.full((tables.VECTORS, width), NOUGHT)
        vectors[[tables.GAIN, tables.IS_CHANNEL], : layer.channels] = ONE
        for row, slot in enumerate((layer.bias, layer.gain, layer.shift)):
            if slot is not None:
                vectors[row, : layer.channels] = self._join(layer, slot, np.arange(layer.channels))
        own["vectors_at"] = own["base_at"] = self._forward.add(vectors)
        for index, term in enumerate(layer.terms, own["first_term"]):
            self._add_term(layer, term, self._terms[index])

        # A background that is 0 whatever the weights are need not be worked out.
        is_moved = layer.bias or layer.shift or layer.activation == tables.SIGMOID
        is_lit = any(self._has_background(term.below) for term in layer.terms)
        is_lit |= layer.places > 1 and bool(is_moved or own["has_norm"] or layer in self._pooled)
        own["in_background_pass"], own["has_background"] = is_lit, is_lit and layer.places > 1
        if is_lit:
            own["base_at"] = self._forward.add(np.full((layer.places, width), NOUGHT))
            own["background_at"] = self._forward.add(np.full((layer.places, width), NOUGHT))
        # After a plain ReLU, the table itself shows where the slope is 0.
        is_relu = layer.activation == tables.RELU and not own["has_background"]
        is_simple = is_relu or layer.activation == tables.NO_ACTIVATION
        own["keeps_sums"] = own["has_norm"] or own["has_gain"] or not is_simple

    def _has_background(self, below: Source | Layer) -> bool:
        if isinstance(below, Layer):
            return bool(self._layers[self._numbers[below]]["has_background"])
        if below.kind == tables.SCREENS:
            return bool(below.greys[0] != 0)
        return below.kind == tables.LISTED

    def _join(self, layer: Layer, slot: Slot, positions: Array) -> Array:
        """From positions in this weight, or -1, to those in the joined array."""
        self.weights_of[layer].add(len(self.weights))
        self.weights.append(slot)
        start, self._joined = self._joined, self._joined + math.prod(self._kinds[slot].shape)
        return np.where(positions < 0, NOUGHT, start + positions)

    def _add_term(self, layer: Layer, term: Term, own: np.void) -> None:
        (outputs, taps), below = term.windows, term.below
        if isinstance(below, Source):
            outputs, taps = self._add_source(layer, term, own)
        else:
            self.weights_of[layer] |= self.weights_of[below]
            own["below"] = self._numbers[below]
            # The slots that feed nothing go last, and are dropped if no place needs them.
            order = np.argsort(outputs < 0, axis=1, kind="stable")
            order = order[:, : max((outputs >= 0).sum(1).max(), 1)]
            outputs, taps = (np.take_along_axis(x, order, 1) for x in (outputs, taps))
            taps = np.where(outputs < 0, -1, taps)
            if term.members is None:
                self._add_product(layer, term, own)
            else:
                own["kind"], own["cells_at"] = tables.MAXIMUM, self._indices.add(term.members)
                own["tap_count"], taps = term.members.shape[1], np.zeros_like(taps)
        groups, group_of = _distinct_rows(taps)
        own["places"], own["place_bits"] = len(outputs), _bits(len(outputs))
        own["groups"], own["fan_out"] = groups.shape
        spare_slots = -outputs.shape[1] % SLOTS_AT_ONCE if layer.places > 1 else 0
        outputs = np.pad(outputs, ((0, 0), (0, spare_slots)), constant_values=-1)
        own["slots"] = outputs.shape[1]
        own["windows_at"] = self._indices.add(np.column_stack([group_of, outputs]))
        own["taps_at"] = self._indices.add(groups)

    def _add_product(self, layer: Layer, term: Term, own: np.void) -> None:
        assert term.weight is not None
        assert term.positions is not None
        positions = self._join(layer, term.weight, term.positions)
        panels = _panels(positions, CHANNELS_AT_ONCE)
        own["kind"], own["tap_count"], own["depth"] = tables.PRODUCT, len(panels), panels.shape[2]
        own["weights_at"] = self._forward.add(panels)
        own["transposed_at"] = self._transposed.add(_panels(positions.transpose(0, 2, 1), 1))
        own["is_learned"] = term.weight not in self._fixed

    def _add_source(self, layer: Layer, term: Term, own: np.void) -> tuple[Array, Array]:
        """Returns the windows of its cells, which are all of one group."""
        source, (outputs, taps) = term.below, term.windows
        assert isinstance(source, Source)
        assert term.weight is not None
        assert term.positions is not None
        if source not in self.sources:
            self.sources.append(source)
        own["kind"], own["below"] = source.kind, self.sources.index(source)
        own["size"] = source.size
        if source.kind == tables.SCREENS:
            own["greys"] = source.greys[1:] - source.greys[0]
        (cells, cell_of), (rows, row_of) = _distinct_rows(outputs), _distinct_rows(taps)
        is_read = (outputs >= 0).any(1)
        own["cells_at"] = self._indices.add(
            np.column_stack([np.where(is_read, cell_of, -1), row_of])
        )
        positions = np.where(rows[..., None] < 0, -1, term.positions[rows, 0])
        matrix = _padded(self._join(layer, term.weight, positions), LANES).reshape(len(rows), -1)
        matrix = _padded(matrix, LONG_LANES)
        own["weights_at"], (own["depth"], own["columns"]) = self._forward.add(matrix), matrix.shape
        return cells, np.zeros_like(cells)


def _in_order(last: Sequence[Layer]) -> list[Layer]:
    """These layers and all that they read, each after those below it."""
    found: list[Layer] = []

    def visit(layer: Source | Layer) -> None:
        if isinstance(layer, Layer) and layer not in found:
            for term in layer.terms:
                visit(term.below)
            found.append(layer)

    for layer in last:
        visit(layer)
    return found


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    """The rows that differ, and which of them each row is."""
    table = np.ascontiguousarray(table)
    whole_rows = table.view(f"V{table.strides[0]}").ravel()
    _, firsts, which = np.unique(whole_rows, return_index=True, return_inverse=True)
    return table[firsts], which


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(positions: Array, multiple: int, axis: int = -1) -> Array:
    widths = [(0, 0)] * positions.ndim
    widths[axis] = 0, -positions.shape[axis] % multiple
    return np.pad(positions, widths, constant_values=NOUGHT)


def _panels(positions: Array, multiple: int) -> Array:
    """(taps, depth, width) to (taps, width / LANES, depth, LANES), its depth such a multiple."""
    padded = _padded(_padded(positions, LANES), multiple, axis=1)
    return padded.reshape(*padded.shape[:2], -1, LANES).transpose(0, 2, 1, 3)
