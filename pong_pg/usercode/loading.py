"""Keeps one user's local modules apart from everyone else's, even those of the same name.

Running a user's file, to get the function or class that a reference names.

A function that a setting names, ours or a user's, which asks for its inputs by name.
"""

import __future__

import ast
import contextlib
import errno
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any

from pong_pg.support.errors import InputError, MachineError, RunError, first_line, unknown
from pong_pg.usercode.copies import by_place, copy_files, files_in, is_copy, origin_of
from pong_pg.usercode.references import (
    DEFINITIONS,
    IMPORTS,
    Statement,
    binds,
    file_of,
    is_reference,
    local_file,
    local_modules,
    require_defined,
    split_reference,
    statements_in,
)


class OwnImports:
    """Inside `with`, imports find the modules of `folder`. Outside, nothing of them shows.

    If `folder` is a copy, they come from it, and a local module that it turns out to lack is added.
    """

    def __init__(self, folder: Path, names: Iterable[str], ready: Mapping[str, ModuleType]) -> None:
        self.folder, self.origin, self._is_copy = folder, origin_of(folder), is_copy(folder)
        places = files_in(folder) if self._is_copy else ()
        copied = (p.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for p in places)
        self._own, self._names = dict(ready), {*ready}
        for name in (*names, *copied):
            self._claim(name)

    def __enter__(self) -> None:
        self._hidden = _take(self._names)
        self._before = sys.path, sys.dont_write_bytecode
        sys.modules.update(self._own)
        sys.meta_path.insert(0, self)
        sys.path, sys.dont_write_bytecode = [*sys.path, str(self.folder), str(self.origin)], True

    def __exit__(self, *_: Any) -> None:
        sys.meta_path.remove(self)
        sys.path, sys.dont_write_bytecode = self._before
        self._own = _take(self._names)
        sys.modules.update(self._hidden)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        live = local_file(name, self.origin)
        file = file_of(name, [self.folder]) if self._is_copy else live
        if live and not file:  # it was imported in a way that reading the source does not show
            copy_files(by_place({name: live}), self.folder, self.origin)
            file = file_of(name, [self.folder])
        if not file or not (spec := spec_from_file_location(name, file)):
            return None
        self._claim(name)
        spec.origin = str(live or file)  # its __file__, by which it may look for its data
        if live and spec.submodule_search_locations:
            spec.submodule_search_locations.append(str(live.parent))
        return spec

    def _claim(self, name: str) -> None:
        parts = name.split(".")
        self._names |= {".".join(parts[:end]) for end in range(1, len(parts) + 1)}


def _take(names: Iterable[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}


# Statements run one at a time, so a file's own __future__ import would not reach the others.
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


class UserCode:
    """`target` is the named object. Call it only inside `running`.

    `assumed` are globals that it may use without defining them, and `modules` stand in for its
    imports of those names. Of a notebook, only imports, definitions and constants are run.
    """

    def __init__(
        self,
        reference: str,
        assumed: Mapping[str, Any] | None = None,
        modules: Mapping[str, ModuleType] | None = None,
        definitions_only: bool = False,
    ) -> None:
        require_defined(reference)
        path, name = self.path, self.name = split_reference(reference)
        statements, module = statements_in(path), ModuleType(f"_pong_pg_user_{path.stem}")
        local = () if is_copy(path.parent) else local_modules(path)
        self._imports = OwnImports(path.parent, local, {module.__name__: module, **(modules or {})})
        vars(module).update(assumed or {}, __file__=str(self._imports.origin / path.name))
        # If only a star import could bring the name, there is no telling that the script holds it.
        in_doubt = not any(name in binds(statement.node) for statement in statements)
        selective = definitions_only or in_doubt or path.suffix.lower() == ".ipynb"
        try:
            with self.running(f"{path.name}, on loading {name},"), contextlib.chdir(Path.cwd()):
                for node, cell in _needed(statements, name) if selective else statements:
                    # Old notebooks import packages that are gone, and rebind what we supply.
                    excused = selective and not isinstance(node, DEFINITIONS)
                    with contextlib.suppress(*[Exception, SystemExit] * excused):
                        place = f"{path}, cell {cell}" if cell else str(path)
                        code = compile(ast.Module([node], []), place, "exec", _LAZY_ANNOTATIONS)
                        exec(code, vars(module))
        except MachineError:
            raise
        except RunError as error:
            raise InputError(str(error)) from error
        self.target: Any = vars(module).get(name)
        if not callable(self.target):
            raise InputError(f"{path.name} has no function or class {name}. Check the name.")

    def __deepcopy__(self, memo: Any) -> "UserCode":
        return self  # modules cannot be copied, and need not be

    @contextlib.contextmanager
    def running(self, who: str = "") -> Iterator[None]:
        """Whatever goes wrong inside, even `sys.exit`, becomes an error that points at its line."""
        try:
            with self._imports:
                yield
        except (KeyboardInterrupt, RunError):
            raise
        except BaseException as error:
            no_room = isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOSPC
            text = f"{who or self.name} failed with {first_line(error)}{self._place_of(error)}"
            raise (MachineError if no_room else RunError)(text) from error

    def _place_of(self, error: BaseException) -> str:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename.startswith(str(self.path)):
                return f" ({Path(frame.filename).name}, line {frame.lineno})"
        return ""


def _needed(statements: list[Statement], name: str) -> list[Statement]:
    """The imports, definitions and constants that `name` can reach, in the file's order."""
    harmless = [statement for statement in statements if _is_harmless(statement.node)]
    wanted = {name, "*"}
    while True:
        needed = [statement for statement in harmless if binds(statement.node) & wanted]
        used = {n.id for s in needed for n in ast.walk(s.node) if isinstance(n, ast.Name)}
        if used <= wanted:
            return needed
        wanted |= used


def _is_harmless(node: ast.AST) -> bool:
    """It defines, imports or assigns, and calls nothing but a cheap, well-known function."""
    cheap = {"device", "is_available", "array", "tensor", "finfo", "item", "log", "exp", "sqrt"}
    cheap |= {"partial", "float", "int", "dict", "list", "tuple", "len"}
    if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
        return all(map(_is_harmless, ast.iter_child_nodes(node)))
    if not isinstance(node, ast.Assign | ast.AnnAssign | ast.expr):
        return isinstance(node, (*DEFINITIONS, *IMPORTS, ast.Pass))
    calls = [inner.func for inner in ast.walk(node) if isinstance(inner, ast.Call)]
    return all(getattr(call, "attr", getattr(call, "id", None)) in cheap for call in calls)


class Function:
    """`bound` has its `options` filled in. Call it only inside `running`."""

    def __init__(
        self,
        choice: str,
        ours: Mapping[str, Callable[..., Any]],
        options: str,
        flag: str,
        load: Callable[[str], UserCode] = UserCode,
    ) -> None:
        code = load(choice) if is_reference(choice) else None
        self.name = code.name if code else choice
        self.running: Any = code.running if code else contextlib.nullcontext
        self.bound = partial(code.target if code else ours[choice], **read_options(options, flag))
        self.parameters = inspect.signature(self.bound.func).parameters
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in self.parameters.values())
        for name in () if self._takes_any else self.bound.keywords.keys() - self.parameters.keys():
            raise unknown(f"option of {self.name},", name, self.parameters)

    def inputs(self, known: Sequence[str]) -> list[str]:
        """Those of `known` that it wants. Its other parameters must have values already."""
        for name, parameter in self.parameters.items():
            needed = (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
            )
            if needed and name not in known and name not in self.bound.keywords:
                raise unknown(f"parameter of {self.name},", name, known)
        wanted = (name for name in known if self._takes_any or name in self.parameters)
        return [name for name in wanted if name not in self.bound.keywords]


def read_options(text: str, flag: str) -> dict[str, Any]:
    """From 'a=1, b=True'. Values are literals, never code."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        return {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{flag} must look like 'a=1, b=True', not {text[:100]!r}.") from None


def write_options(options: Mapping[str, Any]) -> str:
    shown = {k: v if isinstance(v, Number) else repr(v) for k, v in options.items()}  # NumPy's too
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # a bare word, or a boolean as TOML spells it
        return {"true": True, "false": False}.get(node.id.lower(), node.id)
    return ast.literal_eval(node)
