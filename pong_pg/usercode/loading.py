"""Loads and runs a user's function or class.

- `OwnImports` keeps one user's local modules apart from another's, even if their names are equal.
- `UserCode` runs a file, to get the function or class that FILE:NAME refers to.
- `Function` is a function that a setting names, ours or a user's. It asks for its inputs by the
  names of its parameters.
"""

import ast
import contextlib
import errno
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from pong_pg.support.errors import InputError, MachineError, RunError, first_line, unknown
from pong_pg.usercode.copies import by_place, copy_files, files_in, is_copy, origin_of
from pong_pg.usercode.definitions import Gaps, Script
from pong_pg.usercode.references import (
    DEFINITIONS,
    OWN_PACKAGE,
    binds,
    file_of,
    folder_of,
    is_notebook,
    is_reference,
    local_file,
    local_modules,
    parse_reference,
    require_defined,
    split_reference,
    statements_in,
)


class OwnImports:
    """Inside `with`, imports find the modules of `folder`. Outside it, they are hidden again.

    `names` are the local modules that we know of, and `ready` are modules that exist already.
    If `folder` is a run's copy of the code, a local module that it turns out to lack is added.
    """

    def __init__(self, folder: Path, names: Iterable[str], ready: Mapping[str, ModuleType]) -> None:
        self.folder = folder
        self.origin = origin_of(folder)
        self.other_folders: list[Path] = []
        """The working folder, and those that the user's code puts on `sys.path`."""
        self.gaps: Gaps | None = None
        """If this is set, a module may import a package that is missing, which is noted here."""
        self._is_copy = is_copy(folder)
        self._own = dict(ready)
        self._names = set(ready)
        for name in names:
            self._claim(name)
        if self._is_copy:
            for place in files_in(folder):
                self._claim(place.removesuffix(".py").removesuffix("/__init__").replace("/", "."))

    def __enter__(self) -> None:
        self._hidden = _take(self._names)
        self._before = sys.path, sys.dont_write_bytecode
        sys.modules.update(self._own)
        sys.meta_path.insert(0, self)
        sys.path = [*sys.path, str(self.folder), str(self.origin), *map(str, self.other_folders)]
        sys.dont_write_bytecode = True

    def __exit__(self, *_: Any) -> None:
        sys.meta_path.remove(self)
        sys.path, sys.dont_write_bytecode = self._before
        self._own = _take(self._names)
        sys.modules.update(self._hidden)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Python calls this for each import, since this object is on `sys.meta_path`."""
        live = local_file(name, self.origin)
        for folder in self.other_folders:
            live = live or local_file(name, folder)
        file = file_of(name, [self.folder]) if self._is_copy else live
        if live and not file:  # it was imported in a way that reading the source does not show
            copy_files(by_place({name: live}), self.folder, self.origin)
            file = file_of(name, [self.folder])
        spec = spec_from_file_location(name, file) if file else None
        if spec is None and name.partition(".")[0] == OWN_PACKAGE.partition(".")[0]:
            return self._folder_as_package(name)
        if spec is None:
            return None
        self._claim(name)
        if self.gaps is not None:
            spec.loader = _LenientLoader(name, str(file), self.gaps)
        spec.origin = str(live or file)  # this becomes __file__, beside which its data lies
        if live and spec.submodule_search_locations:
            spec.submodule_search_locations.append(str(live.parent))
        return spec

    def _folder_as_package(self, name: str) -> ModuleSpec | None:
        """A relative import may pass through a folder that has no __init__.py."""
        places = (folder_of(name, self.origin), self.folder.joinpath(*name.split(".")))
        if not any(place and place.is_dir() for place in places):
            return None
        self._claim(name)
        return ModuleSpec(name, None, is_package=True)

    def _claim(self, name: str) -> None:
        """Counts this module, and the packages above it, among those to hide afterwards."""
        parts = name.split(".")
        self._names |= {".".join(parts[:end]) for end in range(1, len(parts) + 1)}


class _LenientLoader(SourceFileLoader):
    """Loads a local module even if it imports a missing package, and notes what it then lacks."""

    def __init__(self, name: str, path: str, gaps: Gaps) -> None:
        super().__init__(name, path)
        self._gaps = gaps

    def exec_module(self, module: ModuleType) -> None:
        gaps = Script(Path(self.path)).run_all(vars(module))
        self._gaps.add(gaps)

        def explain(name: str) -> NoReturn:
            raise ImportError(gaps.missing[name]) if name in gaps.missing else AttributeError(name)

        if gaps.missing:
            vars(module).setdefault("__getattr__", explain)


def _take(names: Iterable[str]) -> dict[str, ModuleType]:
    """Removes these modules from `sys.modules`, and returns them."""
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}


class UserCode:
    """Loads FILE:NAME. `target` is the function or class, to be called only inside `running`.

    A `.py` file is run as an import would run it, but for any training. Of a notebook, or with
    `definitions_only`, we run only the quick statements that the target needs. `gaps` says what was
    left out. `assumed` are globals that the code may use without defining them, and `modules` stand
    in for its imports of those names.
    """

    def __init__(
        self,
        reference: str,
        assumed: Mapping[str, Any] | None = None,
        modules: Mapping[str, ModuleType] | None = None,
        definitions_only: bool = False,
    ) -> None:
        if details := parse_reference(reference).details:
            raise InputError(f"only --network takes more than FILE:NAME. Leave out {details}.")
        require_defined(reference)
        self.path, self.name = split_reference(reference)
        self.script = Script(self.path)
        self.gaps = Gaps()
        self.namespace = self._load(assumed or {}, modules or {}, definitions_only)
        if self.gaps.stale_definitions:  # an earlier one exists, but the user does not mean it
            name, reason = self.gaps.stale_definitions.popitem()
            raise InputError(f"the last definition of {name} cannot be loaded: {reason}.")
        if self.name in self.gaps.missing:
            raise InputError(f"{self.name} cannot be loaded: {self.gaps.missing[self.name]}.")
        self.target: Any = self.namespace.get(self.name)
        if not callable(self.target):
            raise InputError(
                f"{self.path.name} has no function or class {self.name}. Check the name."
            )

    def _load(
        self, assumed: Mapping[str, Any], stand_ins: Mapping[str, ModuleType], only_needed: bool
    ) -> dict[str, Any]:
        """Runs the file, and returns its globals."""
        path = self.path
        local = local_modules(path)
        # The user may have a file with the name of one of our stand-ins, and have added to it.
        extended = {name: _copy_of(stand_ins[name]) for name in stand_ins if name in local}
        module = ModuleType(f"_pong_pg_user_{path.stem}")
        ready = {module.__name__: module, **stand_ins, **extended}
        self._imports = OwnImports(path.parent, () if is_copy(path.parent) else local, ready)
        self._imports.other_folders = [
            self._imports.origin / text for text in self.script.added_to_path()
        ]
        self._imports.other_folders.append(Path.cwd())
        self._imports.gaps = self.gaps
        module.__package__ = OWN_PACKAGE
        namespace = vars(module)
        for name, value in assumed.items():
            namespace[name] = extended.get(name, value) if isinstance(value, ModuleType) else value
        namespace["__file__"] = str(self._imports.origin / path.name)
        # If only a star import could bring the name, we do not run a whole script to look for it.
        is_named = any(self.name in binds(statement.node) for statement in self.script.statements)
        try:
            with (
                self.running(f"{path.name}, on loading {self.name},"),
                contextlib.chdir(Path.cwd()),
                _without_arguments(path),
            ):
                for name, stand_in in extended.items():
                    helpers = [file for other, file in local.items() if other not in stand_ins]
                    self._extend(stand_in, local[name], helpers)
                if only_needed or is_notebook(path) or not is_named:
                    self.gaps.add(self.script.run_needed({self.name}, namespace))
                else:
                    self.gaps.add(self.script.run_without_training(self.name, namespace))
        except MachineError:
            raise
        except RunError as error:
            raise InputError(str(error)) from error
        return namespace

    def _extend(self, stand_in: ModuleType, file: Path, helpers: list[Path]) -> None:
        """Adds to our stand-in whatever the target uses of the user's own file of that name.

        The user's functions replace ours. Our constants stay, since they describe this run.
        """
        needed, _ = self.script.needed_by({self.name})
        for helper in helpers:
            with contextlib.suppress(InputError):  # importing it will say what is wrong with it
                needed += statements_in(helper)
        mentioned = set()
        for node in ast.walk(ast.Module([statement.node for statement in needed], [])):
            if isinstance(node, ast.Name):
                mentioned.add(node.id)
            elif isinstance(node, ast.Attribute):
                mentioned.add(node.attr)
            elif isinstance(node, ast.alias):
                mentioned.add(node.name)
        try:
            script = Script(file)
        except InputError as error:
            self.gaps.stale_values[stand_in.__name__] = str(error)
            return
        ours = vars(stand_in)
        script.statements = [
            statement
            for statement in script.statements
            if isinstance(statement.node, DEFINITIONS) or not binds(statement.node) & ours.keys()
        ]
        defined = {name for statement in script.statements for name in binds(statement.node)}
        self.gaps.add(script.run_needed(mentioned & defined, ours))

    def __deepcopy__(self, memo: Any) -> "UserCode":
        return self  # modules cannot be copied, and need not be

    @contextlib.contextmanager
    def running(self, who: str = "") -> Iterator[None]:
        """Whatever goes wrong inside, even `sys.exit`, becomes a RunError that names the line."""
        try:
            with self._imports:
                yield
        except (KeyboardInterrupt, RunError):
            raise
        except BaseException as error:
            text = f"{who or self.name} failed with {first_line(error)}{self._place_of(error)}"
            if isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOSPC:
                raise MachineError(text) from error
            if isinstance(error, NameError):
                missing = self.gaps.missing
                if reason := missing.get(error.name or "") or missing.get("*"):
                    text += f", because {reason}"
            raise RunError(text) from error

    def _place_of(self, error: BaseException) -> str:
        """The last line of the user's file that the error passed through."""
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename.startswith(str(self.path)):
                return f" ({Path(frame.filename).name}, line {frame.lineno})"
        return ""


@contextlib.contextmanager
def _without_arguments(script: Path) -> Iterator[None]:
    """A script that reads the command line gets its own defaults, and not our flags."""
    ours, sys.argv = sys.argv, [str(script)]
    try:
        yield
    finally:
        sys.argv = ours


def _copy_of(module: ModuleType) -> ModuleType:
    """A new module with the same public contents, which can be added to without harm."""
    copy = ModuleType(module.__name__)
    vars(copy).update({k: v for k, v in vars(module).items() if not k.startswith("_")})
    return copy


class Function:
    """The function that `choice` names: one of `ours`, or a user's FILE:NAME.

    `options` are keyword arguments for it, as the user typed them after `flag`. `bound` is the
    function with those filled in, and is to be called only inside `running`.
    """

    def __init__(
        self,
        choice: str,
        ours: Mapping[str, Callable[..., Any]],
        options: str,
        flag: str,
        load: Callable[[str], UserCode] = UserCode,
    ) -> None:
        self.code = load(choice) if is_reference(choice) else None
        self.name = self.code.name if self.code else choice
        self.running: Any = self.code.running if self.code else contextlib.nullcontext
        function = self.code.target if self.code else ours[choice]
        self.bound = partial(function, **read_options(options, flag))
        self.parameters = inspect.signature(self.bound.func).parameters
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in self.parameters.values())
        for name in self.bound.keywords:
            if name not in self.parameters and not self._takes_any:
                raise unknown(f"option of {self.name},", name, self.parameters)

    def inputs(self, known: Sequence[str]) -> list[str]:
        """Which of the `known` inputs it asks for. Its other parameters must have values."""
        for name, parameter in self.parameters.items():
            has_value = parameter.default is not parameter.empty or name in self.bound.keywords
            if not has_value and parameter.kind != parameter.VAR_KEYWORD and name not in known:
                raise unknown(f"parameter of {self.name},", name, known)
        wanted = [name for name in known if self._takes_any or name in self.parameters]
        return [name for name in wanted if name not in self.bound.keywords]


def read_options(text: str, flag: str) -> dict[str, Any]:
    """Turns a text like 'a=1, b=True' into a dict. The values are read, and never run as code."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        return {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{flag} must look like 'a=1, b=True', not {text[:100]!r}.") from None


def write_options(options: Mapping[str, Any]) -> str:
    """The text that `read_options` turns back into `options`."""
    parts = []
    for name, value in options.items():
        # The repr of a NumPy number is a call, such as np.float64(0.5), so numbers use str.
        parts.append(f"{name}={value}" if isinstance(value, Number) else f"{name}={value!r}")
    return ", ".join(parts)


def _literal(node: ast.expr) -> Any:
    return ast.literal_eval(_BareWords().visit(node))


class _BareWords(ast.NodeTransformer):
    """Reads a bare word as text, unless it is a boolean or a number as TOML and Python spell it."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        words = {"true": True, "false": False, "inf": math.inf, "infinity": math.inf}
        return ast.Constant((words | {"nan": math.nan}).get(node.id.lower(), node.id))
