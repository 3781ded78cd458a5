"""Turns a function or class that was passed from Python into a file that a run can keep.

A function from a notebook has no file that a worker could import. So `reference_to` writes one.
It holds the pickled function in a comment, and a `def` with the same name and parameters, which
the decorator `unpickled` replaces with the real thing. Saved runs import `unpickled` from this
module, so neither may be moved or renamed.

Two such functions are told apart by their `fingerprint`, a hash of their code and of all that it
uses. A hash of the pickle would not do, since that changes whenever a notebook is restarted.
"""

import base64
import contextlib
import hashlib
import inspect
import io
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

import pong_pg
from pong_pg.support.errors import InputError, first_line
from pong_pg.support.files import write_tree
from pong_pg.usercode.references import holds_installed
from pong_pg.usercode.signatures import Parameter

_PYTHON = "{}.{}".format(*sys.version_info)
_LIVE: dict[str, Any] = {}  # the objects that this process has written to files, by fingerprint


def is_own(module: str | None) -> bool:
    """Whether a module is the user's, as a notebook is, and not an installed one."""
    if (module or "").partition(".")[0] in (*sys.stdlib_module_names, "pong_pg"):
        return module == "__main__"
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return not file or not any(map(holds_installed, Path(file).parents))


def fingerprint(target: Any) -> tuple[str, set[str]]:
    """A hash of `target` and all that it uses, and the names of the user's modules among that.

    Saved runs and studies hold these hashes, so the text that is hashed must stay as it is.
    """
    seen: dict[int, Any] = {}
    modules: set[str] = set()

    def describe(item: Any) -> str:
        if isinstance(item, ModuleType):
            if is_own(item.__name__):
                modules.add(item.__name__)
            return item.__name__
        if isinstance(item, FunctionType | type):
            if not is_own(item.__module__) or id(item) in seen:
                return f"{item.__module__}.{item.__qualname__}"
        elif hasattr(item, "tolist"):
            return hashlib.sha256(repr(item.tolist()).encode()).hexdigest()
        parts = _parts_of(item)
        if parts is None:
            return _opaque(item)
        if id(item) in seen and not isinstance(item, tuple | frozenset | CodeType):
            return "..."
        seen[id(item)] = item
        texts = [describe(part) for part in parts]
        if isinstance(item, set | frozenset):
            texts.sort()  # a set's order changes from one process to the next
        return f"({', '.join(texts)})"

    return hashlib.sha256(describe(target).encode()).hexdigest()[:16], modules - {"__main__"}


def _parts_of(item: Any) -> list[Any] | None:
    """What `item` is made of, or None if we do not look inside things of its kind."""
    match item:
        case FunctionType(__code__=code, __globals__=known):
            used = {name: known[name] for name in _names_in(code) if name in known}
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            return [code, item.__defaults__, item.__kwdefaults__, cells, used]
        case CodeType():
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        case type():
            skipped = ("_abc_impl", "__firstlineno__", "__slotnames__", "__dataclass_fields__")
            return [item.__bases__, {k: v for k, v in vars(item).items() if k not in skipped}]
        case partial():
            return [item.func, item.args, item.keywords]
        case MethodType():
            return [item.__func__, item.__self__]
        case staticmethod() | classmethod() | property():
            return [getattr(item, "__func__", None) or item.fget]  # type: ignore[union-attr]
        case dict():
            return list(item.items())
        case list() | tuple() | set() | frozenset():
            return list(item)
    is_model = hasattr(item, "state_dict")
    if hasattr(item, "__dict__") and (is_model or is_own(type(item).__module__)):
        return [type(item), vars(item)]
    # A library's decorator keeps the function that it wraps.
    held = [x for x in getattr(item, "__dict__", {}).values() if isinstance(x, FunctionType)]
    return [type(item), held] if any(is_own(function.__module__) for function in held) else None


def _opaque(item: Any) -> str:
    """Describes a plain value by its repr, and a library's object by its pickle if it has one."""
    if not isinstance(item, str | bytes | Number | None):
        with contextlib.suppress(Exception):
            return hashlib.sha256(pickle.dumps(item)).hexdigest()
    return re.sub(r" at 0x\w+", "", repr(item))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def name_of(target: Any) -> str:
    """The name of a function, class or `partial`. A lambda is just called "function"."""
    name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    return name if name.isidentifier() else "function"


def reference_to(target: Any) -> str:
    """Writes `target` to a temporary file, and returns the FILE.py:NAME that loads it."""
    name = name_of(target)
    mark, modules = fingerprint(target)
    _LIVE[mark] = target
    try:
        source = inspect.getsource(target)  # only for people who read the saved file
    except (OSError, TypeError):
        source = ""
    parameters = []
    if not inspect.isclass(target):
        for parameter in inspect.signature(target).parameters.values():
            if Parameter(parameter.default, parameter.annotation).is_whole:
                parameters.append(f"{parameter.name}: int")
            else:
                parameters.append(parameter.name)
    lines = [
        *(f"# {line}" for line in source.splitlines()),
        f"# pickled by Python {_PYTHON} {base64.b64encode(_pickled(target)).decode()}",
        f"from {__name__} import unpickled as _unpickled",
        *(f"if False: import {module}" for module in sorted(modules)),  # so that they are copied
        f"@_unpickled({mark!r})",
        f"def {name}({', '.join(parameters)}): ...",
    ]
    folder = Path(_scratch().name, mark)
    write_tree(folder, {f"{name}.py": "\n".join([*lines, ""]).encode()})
    return f"{folder / name}.py:{name}"


def placeless(value: Any) -> Any:
    """A setting's value without the temporary folder that `reference_to` may have put in it."""
    return re.sub(r"^.*[\\/]pong-pg-objects-\w+", "", value) if isinstance(value, str) else value


def unpickled(mark: str) -> Callable[[Any], Any]:
    def load(stub: Any) -> Any:
        if mark in _LIVE and fingerprint(_LIVE[mark])[0] == mark:  # all that it uses is unchanged
            return _LIVE[mark]
        lines = Path(stub.__code__.co_filename).read_text(encoding="utf-8").splitlines()
        *_, python, content = [x for x in lines if x.startswith("# pickled by")][-1].split()
        if python != _PYTHON:
            raise ValueError(f"it was saved by Python {python}, and needs that version")
        return _Unpickler(io.BytesIO(base64.b64decode(content))).load()

    return load


class _Unpickler(pickle.Unpickler):
    """A pickle names the module that defined each thing, and ours may have moved since."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if not module.startswith("pong_pg."):
                raise
        is_public = name.partition(".")[0] in pong_pg.__all__
        return super().find_class("pong_pg" if is_public else "pong_pg.pong_utils", name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        # A function under @cache, as `_scratch` is, would be pickled only by its name.
        if type(item) is type(_scratch) and is_own(item.__module__):
            return cache, (item.__wrapped__,)
        return super().reducer_override(item)


def _pickled(target: Any) -> bytes:
    """Pickles the code itself, and not just its module's name, which a worker may not find."""
    home = sys.modules.get(getattr(getattr(target, "func", target), "__module__", ""))
    try:
        with contextlib.ExitStack() as stack:
            if home and is_own(home.__name__):
                cloudpickle.register_pickle_by_value(home)
                stack.callback(cloudpickle.unregister_pickle_by_value, home)
            content = io.BytesIO()
            _Pickler(content).dump(target)
            return content.getvalue()
    except Exception as error:
        cause = f"{name_of(target)} uses something that cannot be saved with a run"
        raise InputError(f"{cause} ({first_line(error)}).") from error


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="pong-pg-objects-", ignore_cleanup_errors=True)
