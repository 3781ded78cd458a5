"""A tensor that stays sparse through the operations that it knows, and turns dense at any other.

A network's own `forward` runs on it, however that is written: torch hands each call to
`__torch_function__`. If no rule in rules.py can work the call out on the maps,
the arguments become ordinary tensors, and torch does the work from there on.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pong_pg.fast.sparse.chain import Chain
from pong_pg.fast.sparse.maps import Maps

Piece = Maps | Chain | Tensor
_CPU = torch.device("cpu")
# rules.py fills this in. A function's name has no underscores around it here, so relu_ is relu.
RULES: dict[str, list[Callable[..., Any]]] = {}
# What the tensor can answer without its values.
_FACTS = {"shape", "size", "dim", "ndim", "ndimension", "numel", "__len__", "__hash__", "dtype"}
_FACTS |= {"device", "layout", "is_cpu", "is_cuda", "is_floating_point", "is_nested"}

# Those that anything still refers to, which shows whether a network keeps its activations.
STORAGES: WeakSet["Storage"] = WeakSet()


class Storage:
    """What a tensor shares with its views: pieces that lie side by side in each sample.

    There is one piece, unless flattened maps have been joined to something. Once other code has
    had the dense form, it may have changed it, so only that form counts from then on.
    """

    def __init__(
        self, pieces: list[Piece], record: list[str], original: Tensor | None = None
    ) -> None:
        self.pieces, self.original = pieces, original
        self.record = record
        """The names of the layers that have run on sites, since the network was called."""
        self.dense: Tensor | None = None
        STORAGES.add(self)

    def worked_out(self) -> list[Maps | Tensor]:
        pieces = [piece.result if isinstance(piece, Chain) else piece for piece in self.pieces]
        self.pieces = list(pieces)
        return pieces

    def make_dense(self) -> Tensor:
        if self.dense is None and self.original is not None:
            self.dense = self.original
        if self.dense is None:
            with torch.enable_grad():  # the pieces keep the gradients that they were made with
                parts = [
                    p.dense().flatten(1) if isinstance(p, Maps) else p for p in self.worked_out()
                ]
                self.dense = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return self.dense


class SparseTensor(Tensor):
    """Any shape that begins with the batch is a view of the same storage."""

    held: Storage
    sizes: tuple[int, ...]
    as_dense: Tensor | None = None
    """It is made once, so that `retain_grad` and `grad` are asked of the same tensor."""

    @staticmethod
    def __new__(cls, held: Storage, shape: Sequence[int]) -> "SparseTensor":
        first = held.pieces[0]
        dtype = torch.float32
        if not isinstance(first, Chain):
            dtype = first.rows.dtype if isinstance(first, Maps) else first.dtype
        tensor: Any = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=_CPU)
        tensor.held, tensor.sizes = held, tuple(shape)
        return tensor

    def __init__(self, held: Storage, shape: Sequence[int]) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            name = func.__self__.__name__  # a property
        if name in _FACTS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if args and "out" not in kwargs:
            for rule in RULES.get(name.strip("_"), []):
                result = rule(func, *args, **kwargs)
                if result is not None:
                    return result
        return func(*made_dense(args), **made_dense(kwargs))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*made_dense(args), **made_dense(kwargs or {}))


def made_dense(values: Any) -> Any:
    """The same lists, tuples and dicts, with ordinary tensors in them."""
    return tree_map_only(SparseTensor, _dense_view, values)


def _dense_view(tensor: SparseTensor) -> Tensor:
    if tensor.as_dense is None:
        dense = tensor.held.make_dense()
        with torch.enable_grad():
            tensor.as_dense = dense if dense.shape == tensor.sizes else dense.reshape(tensor.sizes)
    return tensor.as_dense
