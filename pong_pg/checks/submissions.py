"""Finds the functions to check in files and folders, without running any of them."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pong_pg.checks.findings import requires
from pong_pg.maths import advantages, objectives
from pong_pg.support.errors import InputError
from pong_pg.support.files import files_under, write_tree
from pong_pg.usercode.copies import by_place
from pong_pg.usercode.references import (
    defined_in_text,
    functions_in,
    local_modules,
    split_reference,
    statements_in,
    unreadable_cells,
)

MAX_FILES, MAX_DATA_BYTES = 2000, 64 * 2**20
SUFFIXES = (".py", ".ipynb")
NOT_SUBMITTED = {"pong_utils.py", "parallelEnv.py", "__init__.py", "__MACOSX", "site-packages"}
_SAYS_IT_CLIPS = re.compile("(?i)(?<!un)(?<!no)(?<!no_)clip|ppo")
_COURSE_PARAMETERS = ("prob|old", "state|obs|frame", "act", "rew")


class Submission(NamedTuple):
    """`name` is one of ours, FILE:NAME, or a file in which `error` says what is amiss."""

    name: str
    error: str | None = None


def submissions(text: str, expect: str | None) -> list[Submission]:
    """From a name, FILE:NAME, a file, a folder, or FOLDER:NAME."""
    path, (start, _, function) = Path(text).expanduser(), text.rpartition(":")
    if start and function.isidentifier() and Path(start).expanduser().is_dir():
        return list(_in_folder(Path(start).expanduser(), expect, function))
    if path.is_dir() and text not in (*objectives.OBJECTIVES, *advantages.CREDITS):
        return list(_in_folder(path, expect, ""))
    return list(_in_file(path, expect)) if path.suffix.lower() in SUFFIXES else [Submission(text)]


def _in_folder(folder: Path, expect: str | None, function: str) -> Iterator[Submission]:
    files = []
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        unwanted = any(part.startswith(".") or part in NOT_SUBMITTED for part in parts)
        files += [file] * (file.suffix.lower() in SUFFIXES and not unwanted and file.is_file())
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files of code. Name a part of it.")
    if not files:
        raise InputError(f"{folder} holds no .py or .ipynb file. Check the path.")
    # Where one file imports another, the one with less likely functions only serves the other.
    ranks, serving = {file.resolve(): _rank_of(file, function) for file in files}, set()
    for file in ranks:
        for used in {path.resolve() for path in local_modules(file).values()} & ranks.keys():
            if ranks[file] != ranks[used]:
                serving.add(min(file, used, key=ranks.__getitem__))
    for file in sorted(files):
        if file.resolve() not in serving:
            yield from [Submission(f"{file}:{function}")] if function else _in_file(file, expect)


def _in_file(path: Path, expect: str | None) -> list[Submission]:
    try:
        functions = functions_in(path)
        ranks = {name: _rank(node, expect) for name, node in functions.items()}
        best = max(ranks.values(), default=0)
        for name in defined_in_text("\n".join(unreadable_cells(path).values())) - functions.keys():
            if best < 2 or re.search("(?i)surrogate|clip|ppo|reinforce", name):
                raise InputError(f"the cell of {path.name} that defines {name} has a syntax error.")
        if not best:
            cause = f"{path.name} defines no surrogate or credit function at its top level"
            raise InputError(f"{cause}. If it does, name it as FILE:NAME.")
    except InputError as error:
        return [Submission(str(path), str(error))]
    names = [name for name in functions if ranks[name] == best]
    if expect:  # one notebook often holds both exercises
        clips = requires(expect, "clip")
        names = [name for name in names if bool(_SAYS_IT_CLIPS.search(name)) == clips] or names
    helpers = {call for name in names for call in _called_by(functions[name]) - {name}}
    return [Submission(f"{path}:{n}") for n in [n for n in names if n not in helpers] or names]


def _rank_of(path: Path, function: str) -> int:
    try:
        functions = functions_in(path)
    except InputError:
        return 4  # whatever imports it, its own error is worth a row
    return function in functions if function else max(map(_rank, functions.values()), default=0)


def _rank(function: ast.FunctionDef, expect: str | None = None) -> int:
    """3 for the course's signature, 2 for a surrogate, 1 for a credit function, and else 0."""
    if _called_by(function) & {".backward", ".step"}:  # it trains
        return 0
    names = [argument.arg for argument in function.args.posonlyargs + function.args.args]
    like_the_courses = sum(map(bool, map(re.search, _COURSE_PARAMETERS, names[1:]))) >= 3
    if len(names) >= 5 and names[0] not in (*objectives.INPUTS, *advantages.CREDIT_INPUTS):
        return 3 * (like_the_courses or "surrogate" in function.name.lower())
    needed = set(names[: len(names) - len(function.args.defaults)])
    if "advantage" in needed and needed <= set(objectives.INPUTS):
        return 2
    # In an exercise, a mere sum of rewards is a helper, and must not earn the mark.
    meant = not expect or bool(needed & {"continues", "values"})
    return int(meant and "rewards" in needed and needed <= set(advantages.CREDIT_INPUTS))


def _called_by(function: ast.FunctionDef) -> set[str]:
    calls = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return {getattr(call, "id", "") or f".{getattr(call, 'attr', '')}" for call in calls}


def copied(reference: str, folder: Path) -> str:
    """The same function in a copy of its file, its local modules, and the files that they name."""
    path, name = split_reference(reference)
    files = by_place(local_modules(path)) | {path.name: path}
    for code in list(files.values()):
        files = dict(_data_named_in(code, path.parent)) | files
    write_tree(folder, {place: file.read_bytes() for place, file in files.items()})
    return f"{folder / path.name}:{name}"


def _data_named_in(code: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """What any string in the code names, beside the submission or else in the working folder."""
    nodes = (node for statement in statements_in(code) for node in ast.walk(statement.node))
    for text in (node.value for node in nodes if isinstance(node, ast.Constant)):
        if isinstance(text, str) and re.fullmatch(r"(?!.*\.\.)(\./)?\w[\w ./-]{0,99}", text):
            named = folder / text if (folder / text).exists() else Path(text)
            files = files_under(named) if named.is_dir() else {"": named} if named.is_file() else {}
            if sum(file.stat().st_size for file in files.values()) <= MAX_DATA_BYTES:
                yield from ((Path(text, place).as_posix(), file) for place, file in files.items())
