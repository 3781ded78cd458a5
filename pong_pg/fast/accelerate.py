"""`accelerate`, which sends any module's calls through a twin."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.trace import leaves
from pong_pg.fast.twins import Twin, obstacle
from pong_pg.support.internals import hook_tables, torch_obstacle

log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)
FEWEST_SAMPLES = 8  # With fewer, torch alone is the quicker.


def accelerate(module: Module) -> Module:
    """The same module, but quicker on batches of mostly empty screens, on a CPU.

    It has the very same parameters, and the same outputs and gradients up to rounding. Each of its
    methods is compiled whole. One that cannot be runs as it is, and its parts are compiled instead.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"accelerate needs a torch.nn.Module, not {type(module).__name__}")
    return Accelerator().wrap(module)


class Accelerator:
    """Calls functions through a twin where it can. If it has yet to gain, it says why, once."""

    def __init__(self, is_quiet: bool = False) -> None:
        self._twin: Twin | None = None
        self._has_gained, self._has_told = False, is_quiet

    def wrap(self, module: Module) -> Module:
        if isinstance(module, _Accelerated | torch.jit.ScriptModule):
            return module
        kind: Any = type(module)
        other: Any = object.__new__(_accelerated_class(kind))
        object.__setattr__(other, "__dict__", module.__dict__)
        object.__setattr__(other, "pong_pg_module", module)
        object.__setattr__(other, "pong_pg_accelerator", self)
        return cast(Module, other)

    def wrap_unless_hooked(self, module: Module) -> Module:
        """A hook is handed its layer, and must know it again."""
        if torch_obstacle() or any(hook_tables(module)):
            return module
        return self.wrap(module)

    def call(
        self, function: Callable[..., Any], plain: Callable[[], Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """`function(*args, **kwargs)`, or else `plain()`, which must do the same."""
        try:
            result = self._through_twin(function, args, kwargs)
        except NotPlannedError as error:
            reason = str(error)
        else:
            self._has_gained = True
            return result
        was_silent, self._has_told = self._has_told, True  # Only the outermost call may speak.
        try:
            result = plain()
        finally:
            self._has_told = was_silent
        is_for_tensors = bool(list(leaves((args, kwargs, result), Tensor)))
        if is_for_tensors and not (self._has_gained or self._has_told):
            self._has_told = True
            name = type(args[0]).__name__
            log.warning("%s runs without its compiled twin, because %s.", name, reason)
        return result

    def _through_twin(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if reason := obstacle():
            raise NotPlannedError(reason)
        from pong_pg.fast.plan.layers import SMALLEST_SCREEN

        batches = [x for x in leaves((args, kwargs), Tensor) if x.ndim > 1 and len(x)]
        screens = [x for x in batches if x.numel() >= SMALLEST_SCREEN * len(x)]
        if not screens:
            raise NotPlannedError("none of its arguments is a tensor that holds a batch of screens")
        if max(map(len, screens)) < FEWEST_SAMPLES:
            raise NotPlannedError(f"torch is the quicker on fewer than {FEWEST_SAMPLES} screens")
        if torch.is_grad_enabled() and all(x.requires_grad for x in screens):
            raise NotPlannedError("the gradient of its screens is wanted")
        pool = _shared_pool(torch.get_num_threads())
        self._twin = self._twin or Twin(pool)
        self._twin.pool = pool
        return self._twin(function, args, kwargs)


@cache
def _shared_pool(threads: int) -> Any:
    from pong_pg.fast.threads import ThreadPool

    return ThreadPool(threads)


class _Accelerated:
    """Goes before a module's own class. Its objects share all their attributes with the module."""

    __slots__ = ()
    pong_pg_module: Any
    pong_pg_accelerator: Accelerator

    def __getattr__(self, name: str) -> Any:
        part = getattr(self.pong_pg_module, name)
        if isinstance(part, nn.Module):
            return self.pong_pg_accelerator.wrap_unless_hooked(part)
        return part

    def __reduce_ex__(self, protocol: Any) -> Any:
        return accelerate, (self.pong_pg_module,)

    def __prepare_scriptable__(self) -> Any:
        return self.pong_pg_module


@cache
def _accelerated_class(kind: Any) -> type:
    members: dict[str, Any] = {"__slots__": ("pong_pg_module", "pong_pg_accelerator")}
    for name in dir(kind):
        is_own = name == "forward" or not (name.startswith("__") or hasattr(nn.Module, name))
        method = next(vars(one)[name] for one in kind.__mro__ if name in vars(one))
        if is_own and isinstance(method, FunctionType):
            members[name] = _accelerated_method(name, method)
    return type(kind.__name__, (_Accelerated, kind), members)


def _accelerated_method(name: str, method: FunctionType) -> Callable[..., Any]:
    @wraps(method)
    def accelerated(self: Any, *args: Any, **kwargs: Any) -> Any:
        now = getattr(type(self.pong_pg_module), name)  # The class may have been patched since.
        return self.pong_pg_accelerator.call(
            now, lambda: now(self, *args, **kwargs), self.pong_pg_module, *args, **kwargs
        )

    return accelerated
