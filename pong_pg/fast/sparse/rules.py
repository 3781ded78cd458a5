"""What a sparse tensor does at each torch function that it knows.

A rule is called with the function and its arguments. It works the call out on the maps, or puts it
off as a step of a chain. If it can do neither, it returns None, and the tensor turns dense.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pong_pg.fast.simd import SHORT_LANES
from pong_pg.fast.sparse.chain import Chain, Sizes, Step
from pong_pg.fast.sparse.maps import Maps
from pong_pg.fast.sparse.products import few_through_linear
from pong_pg.fast.sparse.sites import Axis, sliding
from pong_pg.fast.sparse.tensor import RULES, Piece, SparseTensor, Storage, made_dense

# Below this many samples, sorting a Linear's weights for the sites costs more than it saves.
FEWEST_FOR_LINEAR = 32
# A narrower Linear is taken for one of several heads, which would each repeat the whole chain.
NARROWEST_IN_A_CHAIN = 16


def sparse_tensor(maps: Maps, original: Tensor | None = None) -> SparseTensor:
    """A network's input. `original` is the ordinary tensor that it stands for, if there is one."""
    shape = maps.shape if original is None else original.shape
    return SparseTensor(Storage([maps], [], original), shape)


def _any_maps(x: Any) -> Maps | None:
    """Its maps, whatever shape it is viewed in."""
    if not isinstance(x, SparseTensor) or x.held.dense is not None or len(x.held.pieces) > 1:
        return None
    (piece,) = x.held.worked_out()
    return piece if isinstance(piece, Maps) else None


def _maps(x: Any, floats: bool = True) -> Maps | None:
    """Its maps, if it is viewed as (B, C, H, W)."""
    maps = _any_maps(x)
    if maps is None or maps.shape != x.sizes or (floats and maps.rows.dtype != torch.float32):
        return None
    return maps


def _after(x: SparseTensor, maps: Maps | Chain, shape: Sequence[int] = ()) -> SparseTensor:
    return SparseTensor(Storage([maps], x.held.record), shape or maps.shape)


def _are_plain_floats(*tensors: Any) -> bool:
    return not torch.is_autocast_enabled("cpu") and all(
        type(t) in (Tensor, torch.nn.Parameter) and t.dtype == torch.float32 and t.is_cpu
        for t in tensors
        if t is not None
    )


# Operations that treat every place alike. Each runs twice: on the background, and on the rows.


def _pointwise(func: Any, *args: Any, **kwargs: Any) -> Any:
    operands = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    sparse = [value for value in operands if isinstance(value, SparseTensor)]
    all_maps = [maps for maps in map(_any_maps, sparse) if maps is not None]
    if not sparse or len(all_maps) < len(sparse):
        return None
    first = sparse[0]
    if any(x.sizes != first.sizes for x in sparse) or len({m.shape for m in all_maps}) > 1:
        return None
    if not all(_fits_any_place(x, first) for x in operands if not isinstance(x, SparseTensor)):
        return None
    aligned = _at_the_same_sites(all_maps)
    if aligned is None:
        return None
    name = func.__name__
    in_place = kwargs.get("inplace") or name.startswith("__i") or name == name.strip("_") + "_"
    if in_place and (first is not args[0] or first.held.original is not None):
        return None
    if in_place and aligned[0] is not all_maps[0]:  # it has gained rows, and its views must too
        aligned[0] = aligned[0].holding(aligned[0].background.clone(), aligned[0].rows)
        first.held.pieces = [aligned[0]]

    def call_on(part: str) -> Any:
        stand_ins = {id(x): getattr(maps, part) for x, maps in zip(sparse, aligned, strict=True)}
        named = {key: stand_ins.get(id(value), value) for key, value in kwargs.items()}
        return func(*(stand_ins.get(id(value), value) for value in args), **named)

    background = call_on("background")
    if not isinstance(background, Tensor) or not background.is_cpu:
        return None
    rows = call_on("rows")
    if background is aligned[0].background:
        return first
    return _after(first, aligned[0].holding(background, rows), first.sizes)


def _fits_any_place(operand: Tensor, x: SparseTensor) -> bool:
    """Whether it is one number, or one for each channel."""
    if operand.ndim == 0:
        return True
    by_channel = (1, x.sizes[1], 1, 1)
    return _maps(x, floats=False) is not None and operand.shape in (
        (1,),
        by_channel,
        by_channel[1:],
    )


def _at_the_same_sites(all_maps: list[Maps]) -> list[Maps] | None:
    widest = max(all_maps, key=lambda maps: len(maps.rows)).sites
    aligned = [maps for maps in (maps.at(widest) for maps in all_maps) if maps is not None]
    if len(aligned) < len(all_maps):
        return None
    if all(maps.is_uniform for maps in aligned):
        return aligned
    return [m.holding(m.whole_background, m.rows) if m.is_uniform else m for m in aligned]


def _by_channel(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """For a layer whose other arguments have a number for each channel."""
    if (maps := _maps(x)) is None:
        return None
    background, rows = (func(part, *args, **kwargs) for part in (maps.background, maps.rows))
    return _after(x, maps.holding(background, rows))


def _batch_norm(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("training") is not False:  # the batch's own statistics need every place
        return None
    return _by_channel(func, x, *args, **kwargs)


def _unchanged(func: Any, x: Any, **_: Any) -> Any:
    return x


def _dropout(func: Any, x: Any, p: float = 0.5, training: bool = True, **_: Any) -> Any:
    return None if training and p else x


def _reshape(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    others = (*args, *kwargs.values())
    if not isinstance(x, SparseTensor) or any(isinstance(o, torch.dtype | Tensor) for o in others):
        return None
    shape = func(torch.empty(()).expand(x.sizes), *args, **kwargs).shape
    return SparseTensor(x.held, shape) if shape[:1] == x.sizes[:1] and len(shape) > 1 else None


def _some_channels(func: Any, x: Any, index: Any) -> Any:
    """x[:, 1:] or x[:, -1], and the same with more colons."""
    maps = _maps(x, floats=False)
    if maps is None or not isinstance(index, tuple) or not 2 <= len(index) <= 4:
        return None
    batch, channels, *rest = index
    if not all(isinstance(part, slice) and part == slice(None) for part in (batch, *rest)):
        return None
    if type(channels) not in (int, slice):
        return None
    background = maps.background[:, channels]
    if background.numel() == 0:
        return None
    shape = x.sizes[0], *background.shape[1:-2], *maps.size
    background = background.view(1, -1, *background.shape[-2:])
    rows = maps.rows[:, channels].view(len(maps.rows), background.shape[1], 1, 1)
    return _after(x, maps.holding(background, rows), shape)


def _join(func: Any, tensors: Sequence[Tensor], dim: int = 0, **others: Any) -> Any:
    """torch.cat or torch.stack, along the second axis."""
    sparse = [x for x in tensors if isinstance(x, SparseTensor) and x.held.dense is None]
    if others or not sparse:
        return None
    shape = func([torch.empty((0, *x.shape[1:])) for x in tensors], dim).shape[1:]
    if dim % (len(shape) + 1) != 1 or len({(len(x), x.dtype) for x in tensors}) > 1:
        return None
    all_maps = []
    if len(sparse) == len(tensors):
        all_maps = [maps for maps in map(_any_maps, tensors) if maps is not None]
    if len(all_maps) == len(tensors) and len({maps.size for maps in all_maps}) == 1:
        aligned = _at_the_same_sites(all_maps)
        if aligned is not None:
            background = torch.cat([maps.background for maps in aligned], 1)
            joined = aligned[0].holding(background, torch.cat([maps.rows for maps in aligned], 1))
            return _after(sparse[0], joined, (len(sparse[0]), *shape))
    if len(shape) > 1:
        return None
    pieces: list[Piece] = []
    for x in tensors:
        pieces += x.held.pieces if any(x is one for one in sparse) else [made_dense(x)]  # type: ignore[attr-defined]
    return SparseTensor(Storage(pieces, sparse[0].held.record), (len(sparse[0]), *shape))


# Operations on windows. Torch works each out on the background, and so checks its arguments.


def _two(value: Any) -> tuple[int, int]:
    """A size for each axis, from one for both or from a sequence."""
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


def _axes(size: Any, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> list[Axis]:
    """The windows down and across, for an output of this size."""
    return list(map(sliding, size, *map(_two, (kernel, stride, padding, dilation))))


def _conv2d(
    func: Any,
    x: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    maps = _maps(x)
    if maps is None or not _are_plain_floats(weight, bias):
        return None
    padding = padding if padding == "same" else _two(0 if padding == "valid" else padding)
    x.held.record.append("conv2d")
    return _after(
        x, maps.through_conv2d(weight, bias, _two(stride), padding, _two(dilation), groups)
    )


def _linear(func: Any, x: Any, weight: Tensor, bias: Tensor | None = None) -> Any:
    if not isinstance(x, SparseTensor) or x.held.dense is not None or x.dtype != torch.float32:
        return None
    fits = weight.ndim == 2 and x.sizes[1:] == weight.shape[1:] and _are_plain_floats(weight, bias)
    if not fits:
        return None
    pieces = x.held.worked_out()
    if x.sizes[0] < FEWEST_FOR_LINEAR:
        if torch.is_grad_enabled() or not isinstance(pieces[0], Maps):
            return None
        product = few_through_linear(made_dense(x), weight, pieces[0].pool)
        return product if bias is None else product + bias
    widths = [math.prod(piece.shape[1:]) for piece in pieces]
    output = None
    for piece, own in zip(
        pieces, weight.split(widths, 1) if len(widths) > 1 else [weight], strict=True
    ):
        if isinstance(piece, Maps):
            term = piece.through_linear(own, bias if output is None else None)
        else:
            term = func(piece, own, bias if output is None else None)
        output = term if output is None else output + term
    x.held.record.append("linear")
    return output


def _max_pool2d(
    func: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    maps = _maps(x)
    if maps is None or return_indices or (_two(dilation) != (1, 1) and _two(padding) != (0, 0)):
        return None
    base = functional.max_pool2d(
        maps.whole_background, kernel_size, stride, padding, dilation, ceil_mode
    )
    axes = _axes(base.shape[2:], kernel_size, stride or kernel_size, padding, dilation)
    return _after(x, maps.max_pooled(base, *axes))


def _avg_pool2d(
    func: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if (maps := _maps(x)) is None:
        return None

    def pooled(picture: Tensor) -> Tensor:
        return func(picture, kernel_size, stride or kernel_size, padding, *args, **kwargs)

    base = pooled(maps.whole_background)
    down, across = _axes(base.shape[2:], kernel_size, stride or kernel_size, padding)
    # Whatever a window is divided by, this finds the share of each of its inputs.
    shares = pooled(torch.ones(1, *x.sizes[2:]))[0] / _inputs_in_windows(maps, down, across)
    return _after(x, maps.averaged(base, down, across, shares))


def _adaptive_pool2d(func: Any, x: Any, output_size: Any, return_indices: bool = False) -> Any:
    maps = _maps(x)
    if maps is None or return_indices:
        return None
    base = func(maps.whole_background, output_size)
    down, across = (
        tuple(tuple(range(i * size // count, -(-(i + 1) * size // count))) for i in range(count))
        for size, count in zip(x.sizes[2:], base.shape[2:], strict=True)
    )
    if "max" in func.__name__:
        return _after(x, maps.max_pooled(base, down, across))
    return _after(x, maps.averaged(base, down, across, 1 / _inputs_in_windows(maps, down, across)))


def _inputs_in_windows(maps: Maps, down: Axis, across: Axis) -> Tensor:
    heights, widths = (
        torch.tensor([sum(0 <= position < size for position in window) for window in axis])
        for axis, size in zip((down, across), maps.shape[2:], strict=True)
    )
    return heights[:, None] * widths


def _pad(func: Any, x: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    maps = _maps(x, floats=False)
    if maps is None or mode != "constant" or len(pad) not in (2, 4) or min(pad) < 0:
        return None
    top = pad[2] if len(pad) == 4 else 0
    return _after(x, maps.padded(func(maps.whole_background, pad, mode, value), top, pad[0]))


# Operations that can be put off, as the next step of a chain.


def _chain_of(x: Any, *parameters: Tensor | None) -> Chain | None:
    """The chain that `x` is the result of, if a layer with these parameters can be added to it."""
    if not isinstance(x, SparseTensor) or x.held.dense is not None:
        return None
    chain = x.held.pieces[0]
    if isinstance(chain, Maps):
        is_fixed = not (chain.rows.requires_grad or chain.background.requires_grad)
        if is_fixed and chain.is_uniform and chain.rows.dtype == torch.float32:
            chain = Chain(chain, chain.shape, torch.is_grad_enabled())
    if not isinstance(chain, Chain) or chain.with_gradients != torch.is_grad_enabled():
        return None
    if not parameters:
        return chain
    is_new = {id(x) for x in chain.parameters if x is not None}.isdisjoint(map(id, parameters))
    return chain if is_new and _are_plain_floats(*parameters) else None


def _chain_conv2d(
    func: Any,
    x: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    chain = _chain_of(x, weight, bias)
    if chain is None or chain.shape != x.sizes or len(x.sizes) != 4 or weight.ndim != 4:
        return None
    outputs, channels, *kernel = weight.shape
    is_plain = padding in (0, (0, 0), "valid") and _two(dilation) == (1, 1) and groups == 1
    size = [(n - k) // s + 1 for n, k, s in zip(x.sizes[2:], kernel, _two(stride), strict=True)]
    if not is_plain or channels != x.sizes[1] or min(size) < 1:
        return None
    x.held.record.append("conv2d")
    step = Step(Sizes(channels, outputs, tuple(kernel), _two(stride)), weight, bias)
    return _after(x, chain.then(step, (x.sizes[0], outputs, *size)))


def _chain_linear(func: Any, x: Any, weight: Tensor, bias: Tensor | None = None) -> Any:
    chain = _chain_of(x, weight, bias)
    if chain is None or weight.ndim != 2 or x.sizes[1:] != weight.shape[1:] or not chain.steps:
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    is_dense, outputs, others = len(chain.shape) == 2, weight.shape[0], x.held.pieces[1:]
    if x.sizes[0] < FEWEST_FOR_LINEAR or (is_dense and (others or outputs < NARROWEST_IN_A_CHAIN)):
        return None
    sizes = Sizes(chain.shape[1], outputs, chain.shape[2:] or (1, 1))
    if others:
        extras = others[0]
        if len(others) > 1 or not isinstance(extras, Tensor) or extras.requires_grad:
            return None
        chain, sizes = replace(chain, extras=extras), sizes._replace(extras=extras.shape[1])
    x.held.record.append("linear")
    return _after(x, chain.then(Step(sizes, weight, bias), (x.sizes[0], outputs)))


def _chain_layer_norm(
    func: Any, x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    chain = _chain_of(x, weight, bias)
    if chain is None or chain.shape != x.sizes or len(x.sizes) != 2:
        return None
    last = chain.steps[-1]
    fits = tuple(shape) == x.sizes[1:] and x.sizes[1] % SHORT_LANES == 0
    if not fits or last.sizes.has_norm or last.sizes.has_relu:
        return None
    normed = last._replace(sizes=last.sizes._replace(has_norm=True), gain=weight, shift=bias)
    return _after(x, chain.ending_in(normed._replace(epsilon=eps)))


def _chain_relu(func: Any, x: Any, inplace: bool = False) -> Any:
    chain = _chain_of(x)
    if chain is None or not chain.steps or len(x.held.pieces) > 1:
        return None
    last = chain.steps[-1]
    chain = chain.ending_in(last._replace(sizes=last.sizes._replace(has_relu=True)))
    if inplace or func.__name__ == "relu_":
        x.held.pieces = [chain]
        return x
    return _after(x, chain, x.sizes)


# Each rule, with the names of the functions that it is for. Those that chain are tried first.
for rule, names in (
    (_chain_conv2d, "conv2d"),
    (_chain_linear, "linear"),
    (_chain_layer_norm, "layer_norm"),
    (_chain_relu, "relu"),
    (_pointwise, "relu relu6 leaky_relu elu selu celu gelu silu mish tanh sigmoid"),
    (_pointwise, "softplus softsign hardtanh hardswish hardsigmoid log_sigmoid threshold"),
    (_pointwise, "add sub mul div truediv pow neg abs square clamp clip maximum minimum"),
    (_pointwise, "radd rsub rmul iadd isub imul idiv itruediv eq ne gt ge lt le"),
    (_pointwise, "float to type clone detach"),
    (_unchanged, "contiguous"),
    (_by_channel, "prelu"),
    (_batch_norm, "batch_norm"),
    (_dropout, "dropout dropout2d"),
    (_reshape, "view reshape flatten unflatten squeeze unsqueeze"),
    (_some_channels, "getitem"),
    (_join, "cat concat concatenate stack"),
    (_conv2d, "conv2d"),
    (_linear, "linear"),
    (_max_pool2d, "max_pool2d"),
    (_avg_pool2d, "avg_pool2d"),
    (_adaptive_pool2d, "adaptive_avg_pool2d adaptive_max_pool2d"),
    (_pad, "pad"),
):
    for name in names.split():
        RULES.setdefault(name, []).append(rule)
