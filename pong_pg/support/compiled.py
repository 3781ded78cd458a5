"""numba compilation with a disk cache that is safe to edit under and to install read-only."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.event import Event, Listener, register
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])
# Widens a byte for signed arithmetic. In compiled code, `int` would keep it a byte.
wide = cast(Callable[[Any], int], np.int64)
log = logging.getLogger(__name__)


def source_key(folder: Path) -> str:
    """A hash of every module in `folder`: numba alone misses edits to a callee's file."""
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(folder.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _cache_folder(sources: Path) -> Path | None:
    root = os.environ.get("PONG_PG_CACHE") or user_cache_path("pong_pg", appauthor=False)
    folder = Path(root) / f"{sources.name}-{source_key(sources)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        log.warning("Cannot cache compiled code in %s; set PONG_PG_CACHE to a writable one.", root)
        return None
    return folder


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    settings = cast(Any, numba.config)
    users_folder, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
    try:
        compiler = numba.njit(nogil=True, cache=folder is not None, error_model="numpy")
        return cast(Function, compiler(function))
    finally:
        settings.CACHE_DIR = users_folder


def helper(function: Function) -> Function:
    """Compile a function that kernels call. It cannot allocate, so it counts no references."""
    options: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


class _CompileNotice(Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel is not in the cache."""

    said = False

    def on_start(self, event: Event) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("pong_pg"):
            self.said = True
            log.info("Compiling the fast code. This takes a few seconds, on the first run only.")

    def on_end(self, event: Event) -> None:
        pass


register("numba:compile", _CompileNotice())
