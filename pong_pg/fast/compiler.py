"""numba compilation with a disk cache that is safe to edit under and to install read-only."""

import hashlib
import logging
import os
import re
import signal
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from platformdirs import user_cache_path

from pong_pg.support.heartbeat import beat
from pong_pg.support.internals import NUMBA_OPTIONS, cache_in, ignore_literals
from pong_pg.support.interrupts import stop_requests

Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])
# Widens a byte for signed arithmetic. In compiled code, `int` would keep it a byte.
wide = cast(Callable[[Any], int], np.int64)
log = logging.getLogger(__name__)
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


def _after_loading(was_cached: bool) -> None:
    beat()
    if not was_cached:
        _explain_the_pause()


@cache
def _explain_the_pause() -> None:
    log.info("Compiling the fast code that this needs. It can take a minute, but only once.")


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
    compiled = numba.njit(nogil=True, **NUMBA_OPTIONS)(function)
    if folder := _cache_folder(Path(function.__code__.co_filename)):
        cache_in(folder, compiled, _after_loading)
    compiled.compile = _with_signals_held(compiled.compile)
    return cast(Function, compiled)


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *operands)`, which writes LLVM's code, callable from compiled code."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            opened = (
                context.make_array(kind)(context, builder, x)
                if isinstance(kind, numba.types.Array)
                else x
                for kind, x in zip(signature.args, operands, strict=True)
            )
            return emit(builder, *opened)

        def typer(context: Any, *kinds: Any) -> Any:
            return signature, generate

        return intrinsic(wraps(emit)(typer))

    return define


def declare(builder: Any, name: str, kind: Any) -> Any:
    """For an instruction: a function of LLVM's or of the system's, which it can then call."""
    return builder.module.globals.get(name) or ir.Function(builder.module, kind, name)


def helper(function: Function) -> Function:
    """Compile a function that kernels call: once, and not again for each constant it is given."""
    compiled = numba.njit(no_cpython_wrapper=True, **NUMBA_OPTIONS)(function)
    ignore_literals(compiled)
    return cast(Function, compiled)
