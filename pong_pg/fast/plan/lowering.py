"""Finds the layers in a trace: the calls that a plan can hold, and what each of them becomes.

A tensor that the plan knows is described by its view, an array of one sample's shape. Each element
names a number of a source or of a layer, or is ZERO. So a call that only moves numbers about, such
as a reshape, a crop or a cat, costs nothing: it is made on the views, here and once.

Each rule has the parameters of the torch function that it is named for. A rule that cannot hold its
call raises `_LeftToTorchError`, and so does anything that follows from such a call.
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array
from pong_pg.fast.kernels import tables
from pong_pg.fast.plan.layers import (
    ACTIVATED,
    NORMALISED,
    SCALED,
    SMALLEST_SCREEN,
    SUMMED,
    Layer,
    Output,
    Source,
    Term,
    Windows,
    crossed,
    sliding,
)
from pong_pg.fast.plan.trace import Call, Kind, Slot, Trace, leaves
from pong_pg.networks.network import RECENT_ACTIONS

ZERO, ORIGIN = -1, 2**32  # An element is ORIGIN * (which source or layer) + (which number of it).
# On a small batch, laying out more weights than this for the kernels costs more than it saves.
SMALL_BATCH, MOST_WEIGHTS_FOR_IT = 32, 200_000
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
MOVES = {"permute", "transpose", "movedim", "getitem", "cat", "concat", "concatenate", "stack"}
CASTS = {"float", "to", "type", "type_as", "contiguous", "clone"}
POINTWISE = CASTS | {
    *("add", "sub", "rsub", "mul", "div", "truediv", "radd", "rmul", "iadd", "isub", "imul"),
    *("itruediv", "neg", "abs", "sign", "clamp", "clip", "eq", "ne", "gt", "ge", "lt", "le"),
    *("and", "or", "where", "double", "long", "bool"),
}


class _LeftToTorchError(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _LeftToTorchError


def _pair(value: Any) -> tuple[int, int]:
    both = (value, value) if isinstance(value, int) else (value[0], value[-1])
    _require(all(isinstance(one, int) for one in both))
    return both


class Lowering:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.views: dict[Slot, Array] = {}
        self.held: dict[Slot, Call] = {}
        """The calls that have a view, by their results."""
        self.preparations: list[Call] = []
        """Calls that make weights in the form that a layer reads, as for a BatchNorm."""
        self.fixed: set[Slot] = set()
        """Weights that the network does not have, such as the 1/4 of a mean of four."""
        self._origins: list[Source | Layer] = []
        self._returned = set(leaves(trace.result, Slot))
        self._uses = Counter(slot for call in trace.calls for slot in call.reads)
        self._shared: set[Source | Layer] = set()
        self.early = {*trace.inputs, *trace.constants}
        """The tensors that can be made before the plan runs."""
        has_run = False
        for call in trace.calls:
            view = self._view_after(call)
            if view is not None:
                self.views[call.result], self.held[call.result] = view, call
                if self._uses[call.result] > 1:
                    self._shared.update(self._origins_of(view))
            elif not self.early.issuperset(call.reads):
                has_run = True  # Torch's own calls keep their order, and this one needs the plan.
            is_early = not has_run if view is None else not self._has_layers(view)
            if is_early:
                self.early.update(leaves(call.result, Slot))

    def output_for(self, slot: Slot) -> Output | None:
        """How the plan can write this tensor, if it can."""
        if slot not in self.held or slot in self.early:
            return None
        view, (layer, *others) = self.views[slot], self._origins_of(self.views[slot])
        if others or not isinstance(layer, Layer) or _repeats(view):
            return None
        return Output(layer, np.where(view == ZERO, -1, view % ORIGIN))

    def _view_after(self, call: Call) -> Array | None:
        trace, (args, kwargs) = self.trace, call.arguments
        if not isinstance(call.result, Slot) or call.with_gradients != torch.is_grad_enabled():
            return None
        # The gradient of a tensor that is returned must include all that follows from it.
        if any(slot in self._returned and slot not in self.early for slot in call.reads):
            return None
        self._result = trace.kinds[call.result]
        if self._result.shape[:1] != (trace.samples,) or 0 in self._result.shape:
            return None
        try:
            if call.name in RESHAPES:
                return self._reshape(call)
            if call.name in MOVES:
                return self._move(call)
            if call.name in POINTWISE and self.early.issuperset(call.reads):
                return self._pointwise(call)
            if call.name in CASTS:
                _require(self._result.dtype == torch.float32 and len(call.reads) == 1)
                return self._view(args[0])
            rule = getattr(self, f"_rule_{ALIASES.get(call.name, call.name)}", None)
            _require(rule is not None and _fits(rule, args, kwargs))
            assert rule is not None
            view: Array = rule(*args, **kwargs)
            return view.reshape(self._result.shape[1:])
        except _LeftToTorchError:
            return None

    # Views.

    def _view(self, slot: Any) -> Array:
        """Any batch that is there in time, and needs no gradient, can become a source."""
        _require(isinstance(slot, Slot))
        if slot not in self.views:
            shape, dtype, is_learned = self.trace.kinds[slot]
            _require(slot in self.early and slot not in self.trace.constants and not is_learned)
            _require(shape[:1] == (self.trace.samples,) and len(shape) > 1 and 0 not in shape)
            _require(dtype != torch.bfloat16 and not dtype.is_complex)
            self.views[slot] = self._new(Source(slot, math.prod(shape[1:]))).reshape(shape[1:])
        return self.views[slot]

    def _new(self, origin: Source | Layer) -> Array:
        """The flat view of all its numbers."""
        self._origins.append(origin)
        size = origin.size if isinstance(origin, Source) else origin.channels * origin.places
        return ORIGIN * (len(self._origins) - 1) + np.arange(size)

    def _in_place_of(self, view: Array, old: Source | Layer, new: Source | Layer) -> Array:
        was, self._origins = self._origins.index(old), [*self._origins, new]
        return np.where(view // ORIGIN == was, view + ORIGIN * (len(self._origins) - 1 - was), view)

    def _origins_of(self, view: Array) -> list[Source | Layer]:
        return [self._origins[number] for number in np.unique(view // ORIGIN) if number >= 0]

    def _has_layers(self, view: Array | None) -> bool:
        return view is not None and any(isinstance(x, Layer) for x in self._origins_of(view))

    def _numbers_of(self, view: Array, origin: Source | Layer) -> Array:
        """Which of this origin's numbers each element is, or -1."""
        return np.where(view // ORIGIN == self._origins.index(origin), view % ORIGIN, -1)

    def _reshape(self, call: Call) -> Array:
        view, sizes = self._view(call.reads[0]), list(leaves(call.arguments, int))
        _require(self._result.dtype == self.trace.kinds[call.reads[0]].dtype)
        _require(len(call.reads) == 1)
        if call.name in ("view", "reshape") and sizes[:1] != [-1]:
            self.trace.fits_any_batch = False
        return view.reshape(self._result.shape[1:])

    def _move(self, call: Call) -> Array:
        """It is tried on two samples, to see that it treats them alike and keeps them apart."""
        if call.name == "getitem":
            index = call.arguments[0][1]
            _require(len(call.reads) == 1 and isinstance(index, tuple) and len(index) > 1)
            _require(index[0] in (..., slice(None)))
        views = {slot: torch.from_numpy(self._view(slot).copy()) for slot in call.reads}
        _require(len({self.trace.kinds[slot].dtype for slot in call.reads}) == 1)
        _require(not call.in_place)
        far = ORIGIN**2 // 8
        try:
            first, second = call.on(lambda slot: torch.stack([views[slot], views[slot] + far]))
        except (IndexError, RuntimeError, ValueError):
            raise _LeftToTorchError from None
        _require(first.shape == self._result.shape[1:] and torch.equal(first + far, second))
        return np.asarray(first.numpy())

    def _rule_pad(self, input: Slot, pad: Any, mode: str = "constant", value: Any = None) -> Array:
        view = self._view(input)
        _require(mode == "constant" and not value and len(pad) <= 2 * view.ndim)
        return torch.nn.functional.pad(torch.from_numpy(view.copy()), pad, value=ZERO).numpy()

    def _rule_dropout(
        self, input: Slot, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Array:
        _require(not (training and p))
        return self._view(input)

    # Sources.

    def _pointwise(self, call: Call) -> Array:
        """It joins the function of each source. Its tensors must hold the same pixels."""
        _require(call.reads)
        views = [self._view(slot) for slot in call.reads]
        view, origins = views[0], [self._origins_of(one) for one in views]
        _require(view.shape == self._result.shape[1:] and (view != ZERO).all())
        for other, its_origins in zip(views[1:], origins[1:], strict=True):
            _require(len(its_origins) == len(origins[0]) == 1 and (other != ZERO).all())
            _require(np.array_equal(other % ORIGIN, view % ORIGIN))
        for sources in zip(*origins, strict=True):
            functions: dict[Slot, Any] = {}
            for slot, source in zip(call.reads, sources, strict=True):
                assert isinstance(source, Source)
                assert isinstance(sources[0], Source)
                _require((source.slot, source.kind) == (sources[0].slot, sources[0].kind))
                _require(source.kind in (tables.LISTED, tables.SCREENS))
                functions[slot] = source.function
            joined = replace(source, function=_composed(call, functions))
            view = self._in_place_of(view, sources[0], joined)
        return view

    def _encoded(self, slot: Slot, columns: slice, kind: int) -> Array:
        """A source that the kernels list by themselves, from these columns of encoded inputs."""
        view, trace = self._view(slot), self.trace
        source = self._origins_of(view)[0]
        assert isinstance(source, Source)
        _require(trace.inputs == [source.slot] and trace.kinds[source.slot].dtype == torch.int8)
        _require(np.array_equal(view, self.views[source.slot][columns]) and view.ndim == 1)
        return self._new(Source(source.slot, math.prod(self._result.shape[1:]), kind))

    def _rule_screens_from_spans(self, spans: Slot) -> Array:
        return self._encoded(spans, slice(-RECENT_ACTIONS), tables.SCREENS)

    def _rule_readings_of(self, spans: Slot) -> Array:
        return self._encoded(spans, slice(-RECENT_ACTIONS), tables.READINGS)

    def _rule_one_hot(self, actions: Slot, count: int) -> Array:
        _require(self._result.dtype == torch.float32 and actions in self.early)
        return self._encoded(actions, slice(-RECENT_ACTIONS, None), tables.ACTIONS)

    # Weights.

    def _weight(self, slot: Any) -> Slot:
        _require(slot in self.early and self.trace.kinds[slot].dtype == torch.float32)
        assert isinstance(slot, Slot)
        return slot

    def _vector(self, slot: Any) -> Slot | None:
        return None if slot is None else self._weight(slot)

    def _constant(self, tensor: Tensor) -> Slot:
        slot = self.trace.new_slot(Kind(tuple(tensor.shape), tensor.dtype, False))
        self.trace.constants[slot] = tensor
        self.fixed.add(slot)
        self.early.add(slot)
        return slot

    def _prepared(self, function: Callable[..., Tensor], channels: int, *given: Any) -> Slot:
        """A vector that torch works out from others, just before the plan runs."""
        slot = self.trace.new_slot(Kind((channels,), torch.float32, True))
        self.preparations.append(Call(function, (given, {}), slot, False, torch.is_grad_enabled()))
        self.early.add(slot)
        return slot

    def _for_each_channel(self, value: Any, view: Array, layer: Layer) -> Slot:
        """A number, or a tensor that is added to this view, or multiplies it, by channel."""
        if isinstance(value, int | float):
            return self._constant(torch.full((layer.channels,), value, dtype=torch.float32))
        shape = self.trace.kinds[self._weight(value)].shape
        by_channel = (layer.channels, *[1] * (view.ndim - 1))
        _require(shape in (by_channel, (1, *by_channel)) and len(view) == layer.channels)
        _require(_is_whole(view, layer))
        assert isinstance(value, Slot)
        return value

    # Layers that begin with new terms.

    def _terms(
        self, x: Slot, weight: Slot, windows: Windows, positions: Array, channels: Array
    ) -> tuple[Term, ...]:
        """`windows` are those of the view `channels` (channels, places), and so are `positions`."""
        _require(self.trace.kinds[x].dtype == torch.float32 and not _repeats(channels))
        is_small = self.trace.samples < SMALL_BATCH
        _require(not is_small or positions.size <= MOST_WEIGHTS_FOR_IT)
        origins, terms = self._origins_of(channels), []
        _require(any(isinstance(x, Layer) or _is_worth_listing(x) for x in origins))
        for origin in origins:
            numbers = self._numbers_of(channels, origin)
            if isinstance(origin, Source):
                terms.append(_source_term(origin, numbers, weight, windows, positions))
            else:
                terms.append(_layer_term(origin, numbers, weight, windows, positions))
        return tuple(terms)

    def _windows(self, view: Array, *sizes: Any) -> Windows:
        """`sizes` are the kernel, the stride, the padding and the dilation."""
        _require(view.ndim == 3)
        outputs, (kernel, *others) = self._result.shape[2:] or (1, 1), map(_pair, sizes)
        down, across = map(sliding, view.shape[1:], outputs, kernel, *others)
        return crossed(down, across, outputs[1], kernel[1])

    def _maps(self, terms: tuple[Term, ...], bias: Any = None) -> Array:
        _, channels, *size = self._result.shape
        _require(bias is None or self.trace.kinds[self._weight(bias)].shape == (channels,))
        return self._new(Layer(channels, math.prod(size), terms, self._vector(bias)))

    def _rule_conv2d(
        self,
        input: Slot,
        weight: Slot,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Array:
        view, shape = self._view(input), self.trace.kinds[self._weight(weight)].shape
        outputs, depth, *kernel = shape
        if isinstance(padding, str):
            reach = np.multiply(np.subtract(kernel, 1), _pair(dilation))
            padding = (reach // 2).tolist() if padding == "same" else 0
        windows = self._windows(view, kernel, stride, padding, dilation)
        own = np.arange(math.prod(shape)).reshape(groups, outputs // groups, depth, -1)
        positions = np.full((own.shape[-1], groups, depth, groups, outputs // groups), -1)
        for group in range(groups):
            positions[:, group, :, group] = own[group].T
        positions = positions.reshape(-1, len(view), outputs)
        channels = view.reshape(len(view), -1)
        return self._maps(self._terms(input, weight, windows, positions, channels), bias)

    def _rule_linear(self, input: Slot, weight: Slot, bias: Any = None) -> Array:
        return self._dense(input, weight, bias, is_transposed=True)

    def _rule_matmul(self, input: Slot, other: Slot) -> Array:
        return self._dense(input, other, None, is_transposed=False)

    def _dense(self, x: Slot, weight: Slot, bias: Any, is_transposed: bool) -> Array:
        view, shape = self._view(x), self.trace.kinds[self._weight(weight)].shape
        _require(view.ndim == 1 and len(shape) == 2)
        positions = np.arange(math.prod(shape)).reshape(shape)
        positions = positions.T if is_transposed else positions
        return self._maps(self._terms(x, weight, ONE_PLACE, positions[None], view[:, None]), bias)

    def _rule_avg_pool2d(
        self,
        input: Slot,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        _require(not ceil_mode and (count_include_pad or _pair(padding) == (0, 0)))
        view = self._view(input)
        outputs, taps = self._windows(view, kernel_size, stride or kernel_size, padding, 1)
        share = self._constant(
            torch.tensor([1 / (divisor_override or math.prod(_pair(kernel_size)))])
        )
        positions = np.eye(len(view), dtype=np.int64)[None] - 1
        windows, channels = Windows(outputs, taps.clip(max=0)), view.reshape(len(view), -1)
        return self._maps(self._terms(input, share, windows, positions, channels))

    def _rule_max_pool2d(
        self,
        input: Slot,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Array:
        view, layer = self._whole_layer(input)
        _require(len(view) == layer.channels and layer.places > 1)
        windows = self._windows(view, kernel_size, stride or kernel_size, padding, dilation)
        members = np.full((math.prod(self._result.shape[2:]), math.prod(_pair(kernel_size))), -1)
        place, slot = np.nonzero(windows.outputs >= 0)
        members[windows.outputs[place, slot], windows.taps[place, slot]] = place
        # A tap that is off the map repeats the window's first place, which wins ties anyway.
        first = np.where(members < 0, layer.places, members).min(1, keepdims=True)
        _require(first.max() < layer.places)
        members = np.where(members < 0, first, members)
        return self._maps((Term(layer, windows, members=members),))

    def _even_windows(self, x: Slot) -> list[int]:
        """The kernel of an adaptive pooling, if all its windows are equally large."""
        size, outputs = self.trace.kinds[x].shape[2:], self._result.shape[2:] or (1, 1)
        _require(len(size) == 2 and not np.mod(size, outputs).any())
        return [whole // part for whole, part in zip(size, outputs, strict=True)]

    def _rule_adaptive_avg_pool2d(self, input: Slot, output_size: Any) -> Array:
        return self._rule_avg_pool2d(input, self._even_windows(input))

    def _rule_adaptive_max_pool2d(
        self, input: Slot, output_size: Any, return_indices: bool = False
    ) -> Array:
        return self._rule_max_pool2d(input, self._even_windows(input))

    def _rule_mean(self, input: Slot, dim: Any, keepdim: bool = False) -> Array:
        _require(isinstance(dim, tuple | list) and sorted(axis % 4 for axis in dim) == [2, 3])
        return self._rule_avg_pool2d(input, self._even_windows(input))

    # What a layer does to its sums.

    def _whole_layer(self, x: Any) -> tuple[Array, Layer]:
        view, layer = self._one_layer(x)
        _require(_is_whole(view, layer))
        return view, layer

    def _one_layer(self, x: Any) -> tuple[Array, Layer]:
        _require(isinstance(x, Slot) and x in self.views)
        view, (layer, *others) = self.views[x], self._origins_of(self.views[x])
        _require(isinstance(layer, Layer) and not others and (view != ZERO).all())
        _require(
            view.shape == self.trace.kinds[x].shape[1:] and self._result.dtype == torch.float32
        )
        assert isinstance(layer, Layer)
        return view, layer

    def _copy_of(self, layer: Layer) -> Term:
        each, one = np.arange(layer.places)[:, None], self._constant(torch.ones(1))
        positions = np.eye(layer.channels, dtype=np.int64)[None] - 1
        return Term(layer, Windows(each, np.zeros_like(each)), one, positions)

    def _with(self, view: Array, layer: Layer, stage: int, **changes: Any) -> Array:
        """One more stage of the layer, if it has room and nothing else reads it; or a new layer."""
        base = layer
        if layer.stage >= stage or layer in self._shared:
            base = Layer(layer.channels, layer.places, (self._copy_of(layer),))
        return self._in_place_of(view, layer, replace(base, **changes))

    def _rule_add(self, input: Any, other: Any) -> Array:
        if not isinstance(input, Slot) or input in self.early:
            input, other = other, input
        view, layer = self._one_layer(input)
        _require(view.shape == self._result.shape[1:])
        is_open = layer.stage == SUMMED and layer not in self._shared
        if not isinstance(other, Slot) or other in self.early:
            vector = self._for_each_channel(other, view, layer)
            if is_open and layer.bias is None:
                return self._in_place_of(view, layer, replace(layer, bias=vector))
            return self._with(view, layer, SCALED, shift=vector)
        its_view, its_layer = self._whole_layer(other)
        _require(_is_whole(view, layer) and its_view.shape == view.shape)
        _require(its_layer.places == layer.places)
        if not is_open and its_layer.stage == SUMMED and its_layer not in self._shared:
            layer, its_layer, is_open = its_layer, layer, True
        if not is_open:
            layer = Layer(layer.channels, layer.places, (self._copy_of(layer),))
        return self._new(replace(layer, terms=(*layer.terms, self._copy_of(its_layer))))

    def _rule_mul(self, input: Any, other: Any) -> Array:
        if not isinstance(input, Slot) or input in self.early:
            input, other = other, input
        view, layer = self._one_layer(input)
        return self._with(view, layer, SCALED, gain=self._for_each_channel(other, view, layer))

    def _rule_div(self, input: Slot, other: Any) -> Array:
        _require(isinstance(other, int | float) and other)
        return self._rule_mul(input, 1 / other)

    def _rule_layer_norm(
        self,
        input: Slot,
        normalized_shape: Sequence[int],
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
    ) -> Array:
        """Over the channels of each place. A norm over whole maps would leave no background."""
        view, layer = self._one_layer(input)
        _require(tuple(normalized_shape) == (layer.channels,))
        _require(
            (
                view % ORIGIN - view[..., :1] % ORIGIN == np.arange(layer.channels) * layer.places
            ).all()
        )
        gain, shift = self._vector(weight), self._vector(bias)
        return self._with(view, layer, NORMALISED, epsilon=eps, gain=gain, shift=shift)

    def _rule_batch_norm(
        self,
        input: Slot,
        running_mean: Slot,
        running_var: Slot,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Array:
        view, layer = self._whole_layer(input)
        _require(not training and len(view) == layer.channels)
        mean, variance = self._weight(running_mean), self._weight(running_var)
        gain = self._prepared(_norm_gain, layer.channels, variance, eps, self._vector(weight))
        shift = self._prepared(_norm_shift, layer.channels, mean, gain, self._vector(bias))
        return self._with(view, layer, SCALED, gain=gain, shift=shift)

    def _activated(self, x: Slot, activation: int, constant: Any = 0.0) -> Array:
        _require(isinstance(constant, int | float))
        return self._with(*self._one_layer(x), ACTIVATED, activation=activation, constant=constant)

    def _rule_relu(self, input: Slot, inplace: bool = False) -> Array:
        return self._activated(input, tables.RELU)

    def _rule_leaky_relu(
        self, input: Slot, negative_slope: float = 0.01, inplace: bool = False
    ) -> Array:
        return self._activated(input, tables.LEAKY_RELU, negative_slope)

    def _rule_elu(self, input: Slot, alpha: float = 1.0, inplace: bool = False) -> Array:
        return self._activated(input, tables.ELU, alpha)

    def _rule_tanh(self, input: Slot) -> Array:
        return self._activated(input, tables.TANH)

    def _rule_sigmoid(self, input: Slot) -> Array:
        return self._activated(input, tables.SIGMOID)

    def _rule_silu(self, input: Slot, inplace: bool = False) -> Array:
        return self._activated(input, tables.SILU)

    def _rule_gelu(self, input: Slot, approximate: str = "none") -> Array:
        _require(approximate == "none")
        return self._activated(input, tables.GELU)


ALIASES = {
    **dict.fromkeys(("iadd", "radd"), "add"),
    **dict.fromkeys(("imul", "rmul"), "mul"),
    **dict.fromkeys(("truediv", "itruediv"), "div"),
    "dropout2d": "dropout",
    "mm": "matmul",
}
ONE_PLACE = Windows(np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64))


def _fits(rule: Any, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _composed(call: Call, functions: dict[Slot, Any]) -> Callable[[Tensor], Tensor]:
    return lambda values: call.on(lambda slot: functions[slot](values))


def _repeats(view: Array) -> bool:
    named = view[view != ZERO]
    return len(np.unique(named)) < len(named)


def _is_whole(view: Array, layer: Layer) -> bool:
    """Whether it is all of the layer's numbers, in their own order."""
    return np.array_equal(view.ravel() % ORIGIN, np.arange(layer.channels * layer.places))


def _is_worth_listing(source: Source) -> bool:
    return source.size >= SMALLEST_SCREEN or source.kind == tables.READINGS


def _norm_gain(variance: Tensor, epsilon: float, weight: Tensor | None) -> Tensor:
    scale = (variance + epsilon).rsqrt()
    return scale if weight is None else scale * weight


def _norm_shift(mean: Tensor, gain: Tensor, bias: Tensor | None) -> Tensor:
    return -mean * gain if bias is None else bias - mean * gain


def _source_term(
    source: Source, numbers: Array, weight: Slot, windows: Windows, positions: Array
) -> Term:
    """Each of a source's numbers is a place of one channel. So its own channel joins its tap."""
    channel, place = np.nonzero(numbers >= 0)
    outputs, taps = np.full((2, source.size, windows.taps.shape[1]), -1)
    outputs[numbers[channel, place]] = windows.outputs[place]
    own = np.where(
        windows.taps[place] < 0, -1, windows.taps[place] * len(numbers) + channel[:, None]
    )
    taps[numbers[channel, place]] = own
    return Term(
        source, Windows(outputs, taps), weight, positions.reshape(-1, 1, positions.shape[2])
    )


def _layer_term(
    layer: Layer, numbers: Array, weight: Slot, windows: Windows, positions: Array
) -> Term:
    read = np.flatnonzero((numbers >= 0).any(1))
    channels, places = np.divmod(numbers[read], layer.places)
    outputs, taps = np.full((2, layer.places, windows.taps.shape[1]), -1)
    if numbers.shape[1] == 1 and len(positions) == 1:  # flattened maps: each place is a tap
        own = np.full((layer.places, layer.channels, positions.shape[2]), -1)
        own[places[:, 0], channels[:, 0]] = positions[0, read]
        outputs[places[:, 0]], taps[places[:, 0], 0] = windows.outputs[0], places[:, 0]
        _require(windows.taps.shape[1] == 1)
        return Term(layer, Windows(outputs, taps), weight, own)
    # Every channel of the view must be one of the layer's, and have its places in the same order.
    inside = numbers[read[0]] >= 0
    _require(((numbers[read] >= 0) == inside).all())
    channels, places = channels[:, inside], places[:, inside]
    _require((channels == channels[:, :1]).all() and (places == places[0]).all())
    outputs[places[0]], taps[places[0]] = windows.outputs[inside], windows.taps[inside]
    own = np.full((len(positions), layer.channels, positions.shape[2]), -1)
    own[:, channels[:, 0]] = positions[:, read]
    return Term(layer, Windows(outputs, taps), weight, own)
