"""Records the torch calls that a function makes, so that they can be made again without it.

The function runs on ordinary tensors of the true shapes, and on copies of any others that it reads.
Each batch is its first sample over and over, so the large layers are worked out only once.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.reads import PLAIN
from pong_pg.support.errors import first_line
from pong_pg.support.internals import is_transformed, version_of

# The answers to these follow from the shapes. Any other answer is checked on each replay.
ASKS_THE_SIZE = frozenset(("shape", "size", "len", "numel"))
ASKS_THE_KIND = frozenset(("dim", "ndim", "dtype", "device", "is_floating_point", "is_cuda"))
# These may have to copy a repeated sample, where they would share a real batch's memory.
MAY_BE_A_VIEW = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
EACH_SAMPLE_ALONE = {
    *("conv2d", "linear", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"),
    *("adaptive_max_pool2d", "batch_norm", "pad", "group_norm", "relu", "leaky_relu", "elu"),
    *("tanh", "sigmoid", "silu", "gelu", "add", "sub", "mul", "div", "truediv", "iadd"),
    *("itruediv", "eq", "ne", "gt", "lt", "float", "to", "clone", "contiguous", "cat"),
    *("stack", "screens_from_spans", "readings_of"),
}


class Slot:
    """Stands for a tensor, which is never changed once it has been made."""


class Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_learned: bool
    """Whether it needs a gradient."""


@dataclass(eq=False)
class Call:
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    result: Any
    in_place: bool = False
    with_gradients: bool = True

    def __post_init__(self) -> None:
        self.name = name_of(self.function)
        self.reads: list[Slot] = list(leaves(self.arguments, Slot))

    def on(self, values: Callable[[Slot], Any]) -> Any:
        """Makes the call. One that changed its first argument is given a copy to change."""
        args, kwargs = mapped(values, self.arguments, Slot)
        if self.in_place:
            args = args[0].clone(), *args[1:]
        with torch.set_grad_enabled(self.with_gradients):
            result = self.function(*args, **kwargs)
        return args[0] if self.in_place else result


@dataclass
class Trace:
    samples: int
    inputs: list[Slot] = field(default_factory=list)
    constants: dict[Slot, Tensor] = field(default_factory=dict)
    """The parameters, buffers and other tensors that the function found by itself."""
    kinds: dict[Slot, Kind] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    result: Any = None
    fits_any_batch: bool = True
    """Whether the function never learned how many samples there were."""

    def new_slot(self, kind: Kind) -> Slot:
        slot = Slot()
        self.kinds[slot] = kind
        return slot


def name_of(function: Any) -> str:
    """add, for torch.add, Tensor.add_ and Tensor.__add__; shape, for reading Tensor.shape."""
    if getattr(function, "__name__", "") == "__get__":
        function = function.__self__
    return str(getattr(function, "__name__", "")).strip("_")


def mapped(function: Callable[[Any], Any], tree: Any, kind: Any) -> Any:
    """A copy of nested containers, with `function` applied to each thing of this kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [mapped(function, item, kind) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        return type(tree)((key, mapped(function, item, kind)) for key, item in tree.items())
    if isinstance(tree, slice):
        return slice(*mapped(function, (tree.start, tree.stop, tree.step), kind))
    if isinstance(tree, Distribution):
        tree = copy.copy(tree)
        vars(tree).update(mapped(function, vars(tree), kind))
    return tree


def leaves(tree: Any, kind: type = object) -> Iterator[Any]:
    """The things of this kind that `mapped` would meet, in the same order."""
    if isinstance(tree, slice):
        tree = tree.start, tree.stop, tree.step
    if isinstance(tree, dict | Distribution):
        tree = tuple((tree if isinstance(tree, dict) else vars(tree)).values())
    if isinstance(tree, tuple | list):
        for item in tree:
            yield from leaves(item, kind)
    elif isinstance(tree, kind):
        yield tree


def record(function: Callable[..., Any], arguments: Any, samples: int) -> Trace:
    """`arguments` are (args, kwargs). It leaves them, and torch's random numbers, as they were."""
    recorder, with_gradients = _Recorder(Trace(samples)), torch.is_grad_enabled()
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(with_gradients),
            torch.random.fork_rng(devices=[]),
        ):
            args, kwargs = mapped(recorder.add_input, arguments, Tensor)
            given = list(leaves((args, kwargs)))
            with recorder:
                result = function(*args, **kwargs)
        if list(map(id, leaves((args, kwargs)))) != list(map(id, given)):
            recorder.refusal = "it changes a list or a dict that it is given"
        recorder.trace.result = recorder.as_slots(result)
    except Exception as error:  # If the fault is the function's, it shows again when that runs.
        reason = recorder.refusal or f"following it gave {first_line(error)}"
        raise NotPlannedError(reason) from error
    if recorder.refusal:  # The function caught it.
        raise NotPlannedError(recorder.refusal)
    return recorder.trace


class _Recorder(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace, self.refusal = trace, ""
        self._slots: dict[int, Slot | None] = {}  # by id; None for a tensor that is out of date
        self._tensors: dict[Slot, Tensor] = {}
        self._copied_from: dict[int, int] = {}
        self._given: set[int] = set()  # the storages of the inputs and constants

    def add_input(self, tensor: Tensor) -> Tensor:
        is_batch = tensor.shape[:1] == (self.trace.samples,)
        own = (tensor[:1] if is_batch else tensor).detach().clone().expand(tensor.shape)
        self.trace.inputs.append(self._add(own, tensor.requires_grad))
        self._given.add(self._storage_of(own))
        return own

    def as_slots(self, tree: Any) -> Any:
        for leaf in leaves(tree):
            if not isinstance(leaf, (Tensor, *PLAIN)):
                self._refuse(f"it makes a {type(leaf).__name__}, which is not a tensor")
        return mapped(self._slot_of, tree, Tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, with_gradients = name_of(func), torch.is_grad_enabled()
        if name == "set_grad_enabled":
            return func(*args)
        if is_transformed() or name in ("backward", "requires_grad"):
            self._refuse("it changes how torch computes")
        call = Call(func, mapped(self._slot_of, (args, kwargs or {}), Tensor), None)
        call.with_gradients = with_gradients
        tensors = [self._tensors[slot] for slot in call.reads]
        versions = list(map(version_of, tensors))
        with torch.no_grad():
            result = self._work_out(name, func, *mapped(self._tensors.get, call.arguments, Slot))
        if name in ASKS_THE_SIZE or name in ASKS_THE_KIND:
            if name in ASKS_THE_SIZE and call.reads[0] not in self.trace.constants:
                self.trace.fits_any_batch = False
            return result

        made = result
        for tensor, version in zip(tensors, versions, strict=True):
            if version_of(tensor) != version:
                if tensor is not args[0] or self._storage_of(tensor) in self._given:
                    self._refuse("it changes a buffer or one of its arguments in place")
                call.in_place, made = True, tensor
                for other in self._tensors.values():
                    if self._storage_of(other) == self._storage_of(tensor):
                        self._slots[id(other)] = None
        is_learned = with_gradients and any(self.trace.kinds[s].is_learned for s in call.reads)
        is_learned &= name not in ("detach", "data")
        for tensor in leaves(made, Tensor):
            self._add(tensor, is_learned and tensor.is_floating_point())
        if name in MAY_BE_A_VIEW:
            self._copied_from[made.untyped_storage().data_ptr()] = self._storage_of(tensors[0])
        call.result = self.as_slots(made)
        self.trace.calls.append(call)
        return result

    def _work_out(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        samples, originals = self.trace.samples, {}

        def first_sample(tensor: Tensor) -> Tensor:
            if tensor.shape[:1] != (samples,) or tensor.stride(0):
                return tensor
            short = tensor[:1]
            originals[id(short)] = short, tensor
            return short

        short_args, short_kwargs = mapped(first_sample, (args, kwargs), Tensor)
        is_whole = any(x.shape[:1] == (samples,) for x in leaves(short_args[0:1], Tensor))
        if name not in EACH_SAMPLE_ALONE or is_whole or not originals:
            return func(*args, **kwargs)
        result = func(*short_args, **short_kwargs)
        if id(result) in originals:
            return originals[id(result)][1]
        if isinstance(result, Tensor) and result.shape[:1] == (1,):
            return result.expand(samples, *result.shape[1:])
        return func(*args, **kwargs)

    def _slot_of(self, tensor: Tensor) -> Slot:
        if id(tensor) not in self._slots:
            if type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_cpu:
                self._refuse("it uses a tensor that is not an ordinary one on the CPU")
            own = tensor.detach().clone()
            self._slots[id(tensor)] = made = self._add(own, tensor.requires_grad)
            self.trace.constants[made] = tensor
            self._given.add(self._storage_of(own))
        slot = self._slots[id(tensor)]
        if slot is None:
            self._refuse("it changes a tensor in place through a view of it")
        assert slot is not None
        return slot

    def _add(self, tensor: Tensor, is_learned: bool) -> Slot:
        slot = self.trace.new_slot(Kind(tuple(tensor.shape), tensor.dtype, is_learned))
        self._slots[id(tensor)], self._tensors[slot] = slot, tensor
        return slot

    def _storage_of(self, tensor: Tensor) -> int:
        address = tensor.untyped_storage().data_ptr()
        return self._copied_from.get(address, address)

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        raise NotPlannedError(reason)
