"""What FILE:NAME points at, read without running any of it.

Finds the local modules that a user's file imports: their own, as against installed ones.
"""

import ast
import contextlib
import json
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pong_pg.support.errors import InputError, first_line, unknown

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


class Statement(NamedTuple):
    node: ast.stmt
    cell: int = 0
    """In a notebook, counting from 1."""


def is_reference(text: str) -> bool:
    return ":" in text or text.lower().endswith((".py", ".ipynb"))


def split_reference(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")  # the last colon: Windows paths hold one too
    if not name.isidentifier() or not file.lower().endswith((".py", ".ipynb")):
        raise InputError(f"{reference!r} must name a file and a definition in it: FILE.py:NAME.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path in {reference!r}.")
    return path, name


def absolute_reference(reference: str) -> str:
    path, name = split_reference(reference)
    return f"{path.resolve()}:{name}"


def functions_in(path: Path) -> dict[str, ast.FunctionDef]:
    """The last `def` of each name that an import would reach."""
    nodes = (node for statement in statements_in(path) for node in _on_import(statement.node))
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def unreadable_functions(path: Path) -> list[str]:
    """The names of those that a notebook defines only in cells that are not Python."""
    cells = code_cells(path) if path.suffix.lower() == ".ipynb" else []
    broken = "\n".join(cell for cell in cells if not _parse(cell))
    return [
        name for name in re.findall(r"(?m)^def (\w+)", broken) if name not in functions_in(path)
    ]


def parameters_of(reference: str) -> dict[str, bool]:
    """A function's parameters, and whether each `is_whole`. Empty if it is no plain `def`."""
    path, name = split_reference(reference)
    if not (function := functions_in(path).get(name)):
        return {}
    own = function.args
    names, given = own.posonlyargs + own.args + own.kwonlyargs, own.defaults + own.kw_defaults
    defaults = [None] * (len(names) - len(given)) + given
    return {
        one.arg: is_whole(getattr(default, "value", None), getattr(one.annotation, "id", None))
        for one, default in zip(names, defaults, strict=True)
    }


def is_whole(default: object, annotation: object) -> bool:
    """Whether a parameter looks as if it counts something."""
    return annotation in (int, "int") or (
        type(default) is int and annotation not in (float, "float")
    )


def require_defined(reference: str) -> None:
    path, name = split_reference(reference)
    nodes = [statement.node for statement in statements_in(path)]
    if any(binds(node) & {name, "*"} for node in nodes):
        return
    if any(isinstance(n, DEFINITIONS) and n.name == name for node in nodes for n in ast.walk(node)):
        raise InputError(
            f"{name} is inside a function, a class or the __main__ guard of {path.name}, where an "
            "import cannot reach it. Move it to the top level."
        )
    defined = [node.name for node in nodes if isinstance(node, DEFINITIONS)]
    raise unknown(f"function or class in {path.name},", name, defined)


def binds(statement: ast.stmt) -> set[str]:
    """The global names that it sets when its file is imported; * for a star import."""
    names = set()
    for node in _on_import(statement):
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _on_import(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    guard = isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test)
    if not guard and not isinstance(node, DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            yield from _on_import(child)


def statements_in(path: Path) -> list[Statement]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if path.suffix.lower() != ".ipynb":
                return [Statement(node) for node in ast.parse(path.read_bytes(), path.name).body]
            cells = enumerate(code_cells(path), start=1)
            return [Statement(node, number) for number, cell in cells for node in _parse(cell)]
    except (OSError, SyntaxError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {path}. {first_line(error)}") from None


def code_cells(path: Path) -> list[str]:
    """Every cell's code. A cell of text has none."""
    cells = json.loads(path.read_bytes())["cells"]
    return ["".join(cell["source"]) * (cell["cell_type"] == "code") for cell in cells]


def source_of(path: Path) -> str:
    """The file's code without its comments, layout, or a notebook's outputs."""
    return "\n".join(ast.unparse(statement.node) for statement in statements_in(path))


def _parse(cell: str) -> list[ast.stmt]:
    """A cell's statements. One that is not Python even without its magics holds none."""
    plain = ["" if line.lstrip().startswith(("%", "!")) else line for line in cell.splitlines()]
    for source in (cell, "\n".join(plain)):
        with contextlib.suppress(SyntaxError):
            return ast.parse(source).body
    return []


MAX_MODULES = 500


def file_of(module: str, folders: Iterable[str | Path]) -> Path | None:
    for base in (Path(folder, *module.split(".")) for folder in folders):
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file():
                return file
    return None


def local_file(module: str, folder: Path) -> Path | None:
    """Looks in `folder` first, and then where Python would."""
    top = module.partition(".")[0]
    installed = [entry for entry in sys.path if holds_installed(Path(entry))]
    if top in (*sys.stdlib_module_names, "pong_pg") or file_of(top, installed):
        return None
    return file_of(module, [folder, *(entry for entry in sys.path if entry not in installed)])


def local_modules(path: Path, name: str = "") -> dict[str, Path]:
    """All that `path` imports, directly or not. `name` is its own, if it is imported by one."""
    found: dict[str, Path] = {}
    waiting, folder = [(name, path)], path.parent if not name else Path()
    for importer, file in waiting:
        for module in _imported_by(importer, file):
            if module not in found and (source := local_file(module, folder)):
                found[module] = source
                waiting.append((module, source))
        if len(found) > MAX_MODULES:
            raise InputError(f"{path} imports over {MAX_MODULES} local modules. Install those.")
    return found


def _imported_by(importer: str, file: Path) -> Iterator[str]:
    """With the packages above each. Some are not modules, but names in one."""
    names, package = [importer], importer.split(".")[: None if file.stem == "__init__" else -1]
    with contextlib.suppress(InputError):  # if it is ever imported, that will say what is wrong
        for node in (
            node for statement in statements_in(file) for node in ast.walk(statement.node)
        ):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else []
                names += [".".join([*start, node.module or "", a.name]) for a in node.names]
    for parts in ([part for part in name.split(".") if part.isidentifier()] for name in names):
        yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def holds_installed(folder: Path) -> bool:
    is_standard = folder.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or folder.name in ("site-packages", "dist-packages")
