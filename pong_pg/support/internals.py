"""Every private name of torch and numba that we use. Any release may change one.

So each is tried before use. If one has gone, its library's `obstacle` says so, and plain code runs.
Both libraries are slow to import, and so are imported only when they are needed.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pong_pg.support.errors import first_line, optional

if TYPE_CHECKING:
    from torch import Tensor, nn

# Compiled code that allocates nothing need not count references, and is several times as quick.
NUMBA_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_HOOKS = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"


@cache
def torch_obstacle() -> str | None:
    """Why a twin cannot stand in for a module under this version of torch, or None if it can."""
    import torch

    try:
        is_transformed()
        list(hook_tables(torch.nn.Identity()))
        member_tables(torch.nn.Identity())
        version_of(torch.zeros(1))
        is_operation(torch.relu)
        add_to_each([torch.zeros(1)], [torch.zeros(1)], 1.0)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        return f"torch {torch.__version__} has changed inside ({first_line(error)})"
    return None


def is_transformed() -> bool:
    """Whether torch is tracing, exporting, vectorising, casting or checkpointing what now runs."""
    import torch

    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    )


def hook_tables(module: "nn.Module") -> Iterator[dict[Any, Any]]:
    """The dicts of the functions that are called when this module runs, or when any module does."""
    from torch.nn.modules import module as every_module

    for name in _HOOKS:
        yield vars(module)[f"_{name}"]
        yield vars(every_module)[f"_global_{name}"]


def member_tables(module: "nn.Module") -> list[dict[str, Any]]:
    """The dicts in which a module keeps its parameters, its buffers and its parts."""
    return [vars(module)[name] for name in ("_parameters", "_buffers", "_modules")]


def version_of(tensor: "Tensor") -> int:
    """A number that grows whenever the tensor is changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def add_to_each(tensors: list["Tensor"], others: list["Tensor"], factor: float) -> None:
    import torch

    torch._foreach_add_(tensors, others, alpha=factor)


def is_operation(function: Any) -> bool:
    """Whether it is one of torch's built-in functions of tensors, such as torch.relu."""
    import torch

    name = getattr(function, "__name__", "")
    return getattr(torch._C._VariableFunctions, name, None) is function


@cache
def numba_obstacle() -> str | None:
    """Why compiled code cannot run here, or None if it can."""
    try:
        import numba
    except (ImportError, OSError) as error:  # llvmlite reports a broken library as an OSError
        return f"numba is missing or does not load ({first_line(error)})"
    try:
        from numba.core.cpu import CPUTargetOptions

        _cache_class()
        for option in (*NUMBA_OPTIONS, "no_cpython_wrapper"):
            getattr(CPUTargetOptions, option)
        ignore_literals(numba.njit(lambda: None))
    except (AttributeError, ImportError, TypeError) as error:
        return f"numba {numba.__version__} has changed inside ({first_line(error)})"
    return None


def ignore_literals(compiled: Any) -> None:
    """Has numba compile a function once, and not again for each constant that it is given."""
    from numba.core.types.misc import unliteral

    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template([*map(unliteral, kinds)], named)


def cache_in(folder: Path, compiled: Any, on_load: Callable[[bool], None]) -> None:
    """Keeps a function's machine code in this folder. `on_load` is told whether it was there."""
    from numba import config

    settings: Any = config
    users_folder, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
    compiled._cache = _cache_class()(compiled.py_func, on_load)
    settings.CACHE_DIR = users_folder


@cache
def _cache_class() -> Any:
    from numba.core.caching import FunctionCache, IndexDataCacheFile

    dump, load_compiled = IndexDataCacheFile._dump, FunctionCache._load_overload

    class CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
        """Machine code is run as it is read, so each file says what it is for, and has a checksum.

        That catches a damaged file, and one that another process wrote under the same name.
        """

        def save(self, key: Any, data: Any) -> None:
            content = dump(self, data)
            super().save(key, (key, hashlib.sha256(content).digest(), content))

        def load(self, key: Any) -> Any:
            if (saved := super().load(key)) is None:
                return None
            its_key, checksum, content = saved
            is_sound = its_key == key and checksum == hashlib.sha256(content).digest()
            return pickle.loads(content) if is_sound else None

    class Cache(FunctionCache):  # type: ignore[misc]
        def __init__(self, function: Callable[..., Any], on_load: Callable[[bool], None]) -> None:
            super().__init__(function)
            if hasattr(self, "_cache_file"):
                self._cache_file.__class__ = CheckedFiles
            self.on_load = on_load

        def load_overload(self, signature: Any, context: Any) -> Any:
            """Without first loading numba's whole library, and SciPy, as only compiling needs."""
            try:
                loaded = load_compiled(self, signature, context)
            except Exception:  # a file that was cut short, as by a full disk, can fail in any way
                loaded = None
                with contextlib.suppress(OSError):
                    self.flush()
            self.on_load(loaded is not None)
            return loaded

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with optional("cache of compiled code"):
                super().save_overload(signature, compiled)

    return Cache
