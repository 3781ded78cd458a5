"""numba compilation with a disk cache that is safe to edit under and to install read-only."""

import contextlib
import hashlib
import logging
import os
import pickle
import re
import signal
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types.common import Buffer
from numba.core.types.misc import unliteral
from numba.extending import intrinsic
from platformdirs import user_cache_path

from pong_pg.support.errors import optional
from pong_pg.support.heartbeat import beat
from pong_pg.support.interrupts import stop_requests

Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])
# Widens a byte for signed arithmetic. In compiled code, `int` would keep it a byte.
wide = cast(Callable[[Any], int], np.int64)
log = logging.getLogger(__name__)
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_IMPORT = re.compile(r"^from (pong_pg[\w.]*) import ([\w, ]*\w|\()", re.MULTILINE)


def source_key(module: Path, root: Path = Path(__file__).parents[2]) -> str:
    """A hash of a module and all of ours that it imports: numba misses edits to those."""
    digest, files = hashlib.sha256(numba.__version__.encode()), [module]
    for file in files:
        digest.update(source := file.read_bytes())
        for package, names in _IMPORT.findall(source.decode()):
            path = root.joinpath(*package.split("."))
            places = [path, *(path / name for name in names.split(", "))]
            found = (place.with_suffix(".py") for place in places)
            if not package.startswith("pong_pg.settings"):  # no kernel reads a setting or a recipe
                files += [other for other in found if other not in files and other.is_file()]
    return digest.hexdigest()[:16]


@cache
def _cache_folder(module: Path) -> Path | None:
    root = os.environ.get("PONG_PG_CACHE") or user_cache_path("pong_pg", appauthor=False)
    folder = Path(root).expanduser() / f"{module.stem}-{source_key(module)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        log.warning("Cannot cache compiled code in %s; set PONG_PG_CACHE to a writable one.", root)
        return None
    return folder


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Machine code is run as it is read, so each file says what it is for, and has a checksum.

    That catches a damaged file, and one that another process wrote under the same name.
    """

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        super().save(key, (key, hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        if (saved := super().load(key)) is None:
            return None
        its_key, checksum, content = saved
        is_sound = its_key == key and checksum == hashlib.sha256(content).digest()
        return pickle.loads(content) if is_sound else None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first loading numba's whole library, and SciPy: only compiling needs those."""
        try:
            loaded = self._load_overload(signature, context)
        except Exception:  # a file that was cut short, as by a full disk, can fail in any way
            loaded = None
            with contextlib.suppress(OSError):
                self.flush()
        beat()
        if loaded is None:
            _explain_the_pause()
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with optional("cache of compiled code"):
            super().save_overload(signature, compiled)


@cache
def _explain_the_pause() -> None:
    log.info("Compiling the fast code. This can take a minute, on the first run only.")


def _with_signals_held(compile_one: Callable[..., Any]) -> Callable[..., Any]:
    """LLVM calls back into Python as it works, and an interrupt that is raised there is lost."""

    def compile_then_stop(signature: Any) -> Any:
        with stop_requests() as received:
            result = compile_one(signature)
        for number in received:
            signal.raise_signal(number)
        return result

    return compile_then_stop


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk.

    Compiled code allocates nothing, and so need not count references: pass it all its arrays.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if folder := _cache_folder(Path(function.__code__.co_filename)):
        settings = cast(Any, numba.config)
        users_folder, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
        compiled._cache = _Cache(function)
        settings.CACHE_DIR = users_folder
    compiled.compile = _with_signals_held(compiled.compile)
    return cast(Function, compiled)


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *operands)`, which writes LLVM's code, callable from compiled code."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            opened = (
                context.make_array(kind)(context, builder, x) if isinstance(kind, Buffer) else x
                for kind, x in zip(signature.args, operands, strict=True)
            )
            return emit(builder, *opened)

        def typer(context: Any, *kinds: Any) -> Any:
            return signature, generate

        return intrinsic(wraps(emit)(typer))

    return define


def helper(function: Function) -> Function:
    """Compile a function that kernels call: once, and not again for each constant it is given."""
    compiled = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template([*map(unliteral, kinds)], named)
    return cast(Function, compiled)
