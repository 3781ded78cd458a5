"""Reads a user's code without running any of it.

A reference is a text FILE:NAME, which names a function or class in a `.py` file or a notebook.
A network's may go on to say how it is made and read, as in `net.py:Net(4, 6)+bytes`.
This module finds out what such a file defines, and which local modules it imports. A local module
is one of the user's own files, as opposed to an installed package.
"""

import ast
import json
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pong_pg.support.errors import InputError, first_line, unknown
from pong_pg.support.files import reading

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
MAX_MODULES = 500
# For its relative imports, a file counts as part of this package, which stands for its folder. The
# packages above it stand for the folders above.
OWN_PACKAGE = "_up3._up2._up1._here"
MB = 2**20
MAX_SOURCE_BYTES = 8 * MB  # in one file, without a notebook's outputs
MAX_NOTEBOOK_BYTES = 128 * MB  # with its outputs, which can hold whole animations

# Jupyter's commands, such as %matplotlib, are called magics. These ones are followed by Python.
_WRAPS_PYTHON = ("time", "capture", "prun", "writefile", "file")


class Statement(NamedTuple):
    node: ast.stmt
    cell: int = 0
    """The notebook's cell that holds it, counting from 1. It is 0 in a `.py` file."""


def is_reference(text: str) -> bool:
    """Whether a setting names the user's code, rather than something of ours."""
    return ":" in text or text.lower().endswith((".py", ".ipynb"))


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


class Reference(NamedTuple):
    file: str
    name: str
    details: str = ""
    """Whatever follows the name."""

    def __str__(self) -> str:
        return f"{self.file}:{self.name}{self.details}"

    def in_file(self, file: str | Path) -> str:
        return str(self._replace(file=str(file)))


def parse_reference(reference: str) -> Reference:
    """The parts of a reference, whether or not its file exists."""
    # Windows paths hold a colon too, and so may a network's arguments.
    match = re.fullmatch(r"(?is)(.*?\.(?:py|ipynb)):(\w+)([(+].*)?", reference)
    if not match or not match[2].isidentifier():
        raise InputError(
            f"{reference[:200]!r} must name a file and a definition in it: FILE.py:NAME."
        )
    return Reference(match[1], match[2], match[3] or "")


def split_reference(reference: str) -> tuple[Path, str]:
    """The file, which must exist, and the name."""
    file, name, _ = parse_reference(reference)
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path in {reference!r}.")
    return path, name


def absolute_reference(reference: str) -> str:
    path, _ = split_reference(reference)
    return parse_reference(reference).in_file(path.resolve())


def without_folder(choice: str) -> str:
    """A text that begins with FILE:NAME, as it is shown and shared. Any other stays as it is."""
    path, *rest = re.split(r"(?i)(\.(?:py|ipynb):)", choice, maxsplit=1)
    return PureWindowsPath(path).name + "".join(rest) if rest else choice


def read_code(path: Path) -> bytes:
    """A `.py` file's or a notebook's bytes, unless there are too many to be code."""
    limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SOURCE_BYTES
    with reading(path):
        if path.stat().st_size > limit:
            raise too_large(path, path.stat().st_size, limit)
        return path.read_bytes()


def too_large(path: Path, size: int, limit: int) -> InputError:
    return InputError(f"{path.name} has {size / MB:,.1f} MB, over the limit of {limit // MB} MB.")


def statements_in(path: Path) -> list[Statement]:
    """The top-level statements. A notebook's cell with a syntax error contributes none."""
    if not is_notebook(path):
        try:
            return [Statement(node) for node in _parse(read_code(path), path.name)]
        except SyntaxError as error:
            raise InputError(f"cannot read {path}. {first_line(error)}") from None
    statements = []
    for number, cell in enumerate(code_cells(path), start=1):
        statements += [Statement(node, number) for node in _parse_cell(cell) or []]
    return statements


def code_cells(path: Path) -> list[str]:
    """The code of each of a notebook's cells. For a cell of text, that is an empty string."""
    content = read_code(path)
    try:
        cells = json.loads(content)["cells"]
        code = ["".join(cell["source"]) if cell["cell_type"] == "code" else "" for cell in cells]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {path} as a notebook. {first_line(error)}") from None
    if sum(map(len, code)) > MAX_SOURCE_BYTES:
        raise too_large(path, sum(map(len, code)), MAX_SOURCE_BYTES)
    return code


def unreadable_cells(path: Path) -> dict[int, str]:
    """The code of each cell that has a syntax error, by the cell's number."""
    if not is_notebook(path):
        return {}
    cells = enumerate(code_cells(path), start=1)
    return {number: cell for number, cell in cells if _parse_cell(cell) is None}


def magics_in(path: Path) -> list[str]:
    """A notebook's lines that are commands for Jupyter. We never run them."""
    if not is_notebook(path):
        return []
    lines = "\n".join(code_cells(path)).splitlines()
    return [line.strip() for line in lines if re.match(r"([\w., ]+=)?\s*[%!]", line)]


def source_of(path: Path) -> str:
    """The file's code without its comments, its layout, or a notebook's outputs.

    Saved studies hold digests of this text, so it must stay the same for the same file. That is
    why it leaves out the `cells_with_rare_magics`.
    """
    if not is_notebook(path):
        return "\n".join(ast.unparse(statement.node) for statement in statements_in(path))
    nodes: list[ast.stmt] = []
    for cell in code_cells(path):
        nodes += _parse_simple_cell(cell) or []
    return "\n".join(ast.unparse(node) for node in nodes)


def cells_with_rare_magics(path: Path) -> str:
    """The code of the cells that need more than their % and ! lines taken out to be Python."""
    nodes: list[ast.stmt] = []
    if is_notebook(path):
        for cell in code_cells(path):
            if _parse_simple_cell(cell) is None:
                nodes += _parse_cell(cell) or []
    return "\n".join(ast.unparse(node) for node in nodes)


def _parse_simple_cell(cell: str) -> list[ast.stmt] | None:
    lines = ["" if line.lstrip().startswith(("%", "!")) else line for line in cell.splitlines()]
    for source in (cell, "\n".join(lines)):
        try:
            return _parse(source)
        except SyntaxError:
            continue
    return None


def _parse(source: str | bytes, file_name: str = "<cell>") -> list[ast.stmt]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source, file_name).body
        except (ValueError, RecursionError, MemoryError) as error:  # a null byte, or deep nesting
            raise SyntaxError(str(error)) from None


def _parse_cell(cell: str) -> list[ast.stmt] | None:
    """A cell's statements without its magics, or None if it has a real syntax error."""
    try:
        nodes = _parse(cell)
    except SyntaxError:
        try:
            nodes = [_WithoutMagics().visit(node) for node in _parse(_as_python(cell))]
        except (SyntaxError, RuntimeError):  # IPython raises the second after 500 magics
            return None
    flat = [part for node in nodes for part in (node if isinstance(node, list) else [node])]
    return [node for node in flat if not isinstance(node, ast.Pass)]


@lru_cache(maxsize=1024)
def _as_python(cell: str) -> str:
    """The cell as Jupyter would run it, with each magic turned into a call of `get_ipython`."""
    from IPython.core.inputtransformer2 import TransformerManager  # it is slow to import

    return TransformerManager().transform_cell(cell)


class _WithoutMagics(ast.NodeTransformer):
    """Replaces each magic with the Python that it wraps, or else with `pass`."""

    def visit_Expr(self, node: ast.Expr | ast.Assign) -> ast.stmt | list[ast.stmt]:
        match node.value:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython"))), arguments):
                texts = [getattr(argument, "value", "") for argument in arguments]
            case _:
                return node
        wrapped: list[ast.stmt] | None = []
        if isinstance(node, ast.Expr) and len(texts) > 1 and texts[0] in _WRAPS_PYTHON:
            wrapped = _parse_cell(texts[-1])
        if wrapped is None:
            raise SyntaxError
        is_cell_magic = len(texts) == 3  # and so its Python begins on the next line
        for statement in wrapped:
            ast.increment_lineno(statement, node.lineno - 1 + is_cell_magic)
        return wrapped or ast.copy_location(ast.Pass(), node)

    visit_Assign = visit_Expr


def functions_in(path: Path) -> dict[str, ast.FunctionDef]:
    """The last `def` of each name that an import would reach."""
    functions = {}
    for statement in statements_in(path):
        for node in _run_on_import(statement.node):
            if isinstance(node, ast.FunctionDef):
                functions[node.name] = node
    return functions


def require_defined(reference: str) -> None:
    """Raises an error that says why, unless importing the file might define the name."""
    path, name = split_reference(reference)
    nodes = [statement.node for statement in statements_in(path)]
    if any(binds(node) & {name, "*"} for node in nodes):
        return
    for number, cell in unreadable_cells(path).items():
        if name in defined_in_text(cell):
            raise InputError(
                f"cell {number} of {path.name}, which defines {name}, has a syntax error."
            )
    for node in ast.walk(ast.Module(nodes, [])):
        if isinstance(node, DEFINITIONS) and node.name == name:
            raise InputError(
                f"{name} is inside a function, a class or the __main__ guard of {path.name}, where "
                "an import cannot reach it. Move it to the top level."
            )
    defined = [node.name for node in nodes if isinstance(node, DEFINITIONS)]
    raise unknown(f"function or class in {path.name},", name, defined)


def defined_in_text(code: str) -> set[str]:
    """The functions and classes that code with a syntax error seems to define."""
    return set(re.findall(r"(?m)^[ \t]*(?:def|class)[ \t]+(\w+)", code))


def binds(statement: ast.stmt) -> set[str]:
    """The global names that a statement sets when its file is imported. A star import gives *."""
    names = set()
    for node in _run_on_import(statement):
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test)


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those inside it, except the insides of definitions and of the main guard."""
    yield node
    if not is_main_guard(node) and not isinstance(node, DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            yield from _run_on_import(child)


def file_of(module: str, folders: Iterable[str | Path]) -> Path | None:
    """The module's file in the first of `folders` that has one."""
    for folder in folders:
        base = Path(folder, *module.split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file():
                return file
    return None


def folder_of(module: str, folder: Path) -> Path | None:
    """Where a module lies that a file in `folder` imports with leading dots. None for any other."""
    inner, above = module.split("."), OWN_PACKAGE.split(".")
    if inner[0] != above[0]:
        return None
    while inner and above and inner[0] == above[0]:
        del inner[0], above[0]
    return folder.joinpath(*[".."] * len(above), *inner).resolve()


def local_file(module: str, folder: Path) -> Path | None:
    """The module's file, unless it is installed. Looks in `folder`, and then where Python would."""
    if place := folder_of(module, folder):
        if f"{OWN_PACKAGE}.".startswith(f"{module}."):  # it is `folder` itself, or one above it
            return file_of("__init__", [place])
        return file_of(place.name, [place.parent])
    top = module.partition(".")[0]
    installed = [entry for entry in sys.path if holds_installed(Path(entry))]
    if top in (*sys.stdlib_module_names, "pong_pg") or file_of(top, installed):
        return None
    return file_of(module, [folder, *(entry for entry in sys.path if entry not in installed)])


def local_modules(path: Path, name: str = "") -> dict[str, Path]:
    """The local modules that `path` imports, directly or not, with their files.

    If `path` is itself imported as a module, from the working folder, `name` is that module's name.
    """
    folder = Path() if name else path.parent
    found: dict[str, Path] = {}
    waiting = [(name, path)]
    while waiting:
        importer, file = waiting.pop(0)
        for module in _imported_by(importer, file):
            if module not in found and (source := local_file(module, folder)):
                found[module] = source
                waiting.append((module, source))
        if len(found) > MAX_MODULES:
            raise InputError(f"{path} imports over {MAX_MODULES} local modules. Install those.")
    return found


def _imported_by(importer: str, file: Path) -> Iterator[str]:
    """Each dotted name that `file` imports, and the packages above it. Not all are modules."""
    try:
        nodes = [statement.node for statement in statements_in(file)]
    except InputError:
        nodes = []  # if the file is ever imported, that will say what is wrong with it
    package = (importer or OWN_PACKAGE).split(".")
    if importer and file.stem != "__init__":
        package.pop()
    names = [importer]
    for node in ast.walk(ast.Module(nodes, [])):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            names += [".".join([*start, node.module or "", alias.name]) for alias in node.names]
    for name in names:
        parts = [part for part in name.split(".") if part.isidentifier()]
        for end in range(1, len(parts) + 1):
            yield ".".join(parts[:end])


def holds_installed(folder: Path) -> bool:
    """Whether this is a folder of the standard library, or one that pip installs into."""
    is_standard = folder.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or folder.name in ("site-packages", "dist-packages")
