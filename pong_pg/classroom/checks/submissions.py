"""Finds the functions to check in files, folders and zips, without running any of them.

Every student gets at least one `Submission`: a function to check, or the reason why there is none.
"""

import ast
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from pong_pg.classroom.checks.handins import (
    MAX_DATA_BYTES,
    ClassReader,
    HandIn,
    files_in,
    is_code,
    is_container,
    require_small,
)
from pong_pg.maths import advantages, objectives
from pong_pg.support.errors import InputError
from pong_pg.support.files import write_tree
from pong_pg.usercode.copies import by_place, without_outputs
from pong_pg.usercode.references import (
    defined_in_text,
    functions_in,
    local_modules,
    split_reference,
    statements_in,
    unreadable_cells,
)
from pong_pg.usercode.signatures import parameters_in

log = logging.getLogger(__name__)

# The course's parameters after `policy`, in order, and the names that students give them.
COURSE_PARAMETERS = {
    "old_probs": re.compile(r"(?i)^(?!.*log).*(prob|old|^pi?s?$)"),
    "states": re.compile(r"(?i)state|obs|frame|screen|^s$"),
    "actions": re.compile(r"(?i)act|^a$"),
    "rewards": re.compile(r"(?i)^(?!.*(future|disc|norm|go)).*(rew|^rs?$)"),
}
# What a function looks like, from the least to the most likely to be the one that is meant.
_OTHER, _CREDIT, _CALLED_SURROGATE, _OUR_SIGNATURE, _COURSE_SIGNATURE = range(5)


@dataclass(frozen=True)
class Submission:
    """One row of the table of marks."""

    name: str
    """What the row is called: a function of ours, FILE:NAME, or the file or folder at fault."""
    reference: str = ""
    """The function to load. It differs from `name` for a file that came out of a zip."""
    error: str | None = None
    """Why there is no function to check."""
    student: str | None = None
    is_absent: bool = False
    """Whether all the student's files could be read, and no function was found in them."""


class SubmissionFinder:
    """`expect` is the exercise, if any. Zips are unpacked into `scratch`, a temporary folder."""

    def __init__(self, expect: str | None, scratch: Path) -> None:
        self.expect = expect
        self._reader = ClassReader(scratch)

    def find(self, text: str) -> list[Submission]:
        """`text` is a name of ours, FILE:NAME, a file, a folder or zip, or FOLDER:NAME."""
        if text in objectives.OBJECTIVES or text in advantages.CREDITS:
            return [Submission(text, text)]
        path = Path(text).expanduser()
        start, _, function = text.rpartition(":")
        if start and function.isidentifier() and is_container(Path(start).expanduser()):
            return self._in_class(Path(start).expanduser(), function)
        if is_container(path):
            return self._in_class(path, "")
        if is_code(path):
            return self._in_files(HandIn(str(path), {path: str(path)}), [path], "")
        file = Path(start).expanduser()
        if start and file.is_file():
            try:
                require_small(file)
            except InputError as error:
                return [Submission(text, error=str(error))]
        return [Submission(text, text)]

    def _in_class(self, given: Path, function: str) -> list[Submission]:
        hand_ins = self._reader.hand_ins(given)
        rows = {hand_in.name: self._in_hand_in(hand_in, function) for hand_in in hand_ins}
        answered = [one for one in hand_ins if not rows[one.name][0].is_absent]
        others = [one for one in hand_ins if one not in answered]

        # Nothing but their contents tells one student's zip from a class's.
        if given.is_file() and len(answered) == 1 and any(one.is_loose for one in others):
            log.info(
                "%s is taken for one student's work, since there is nothing to mark in %s. If it "
                "is a class's, unpack it and name the folder.",
                given,
                ", ".join(repr(Path(one.name).name) for one in others),
            )
            return [replace(row, student=str(given)) for row in rows[answered[0].name]]

        used = {file for one in hand_ins for code in one.code for file in _used_by(code)}
        helpers = [one.name for one in others if self._only_serves(one, used, function)]
        if helpers:
            log.info("Taken for helpers, and not for students: %s.", ", ".join(map(repr, helpers)))
        students = [name for name in rows if name not in helpers]
        if not students:
            raise InputError(f"{given} holds no .py or .ipynb file. Check the path.")
        return [replace(row, student=name) for name in students for row in rows[name]]

    def _only_serves(self, hand_in: HandIn, used: set[Path], function: str) -> bool:
        """Whether others use all of it, and it holds no work of its own for either exercise."""
        if not hand_in.files or any(file.resolve() not in used for file in hand_in.files):
            return False
        if function:
            return True
        return not any(_functions_meant(file, Path(), self.expect) for file in hand_in.code)

    def _in_hand_in(self, hand_in: HandIn, function: str) -> list[Submission]:
        """The rows for one student. There is always at least one."""
        helpers = _helpers_among(hand_in.code, function)
        code = [file for file in hand_in.code if file.resolve() not in helpers]
        return self._in_files(hand_in, code, function)

    def _in_files(self, hand_in: HandIn, code: list[Path], function: str) -> list[Submission]:
        rows = [Submission(name, error=error) for name, error in hand_in.errors.items()]
        fits: dict[Submission, int] = {}
        for file in code:
            label = hand_in.files[file]
            try:
                if function:
                    names = {function: 0} if function in _readable_functions(file) else {}
                else:
                    place = Path(label).relative_to(Path(hand_in.name).parent)
                    names = _functions_meant(file, place, self.expect)
            except InputError as error:
                rows.append(Submission(label, error=str(error).replace(str(file), label)))
                continue
            for name, fit in names.items():
                fits[Submission(f"{label}:{name}", f"{file}:{name}")] = fit
        # If some functions are plainly for this exercise, the others are not.
        lowest = 1 if any(fit > 0 for fit in fits.values()) else 0
        rows += [one for one, fit in fits.items() if fit >= lowest]
        if rows:
            return sorted(rows, key=lambda one: one.name.rpartition(":")[0] or one.name)
        reason = _why_no_function(hand_in, code, list(fits), function)
        return [Submission(hand_in.name, error=reason, is_absent=True)]


def _why_no_function(
    hand_in: HandIn, code: list[Path], for_other_exercise: list[Submission], function: str
) -> str:
    if for_other_exercise:
        names = ", ".join(Path(one.name).name for one in for_other_exercise)
        return (
            f"{names} seems to be for the other exercise. If it is not, check it by name, as "
            "FILE:NAME."
        )
    if code:
        wanted = f"function {function}" if function else "surrogate or credit function"
        return (
            f"{_listed(code)} defines no {wanted} at its top level. If it does, check that by "
            "name, as FILE:NAME."
        )
    files = list(hand_in.files)
    if any(file.name == "pong_utils.py" for file in files):
        return (
            "its only code is the course's pong_utils.py, which comes with the solutions. If the "
            "student's work is in there, check it by name, as FILE:NAME."
        )
    if files:
        return f"we read .py, .ipynb and .zip files, but found only {_listed(files)}."
    return "it holds no files."


def _listed(files: list[Path]) -> str:
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return ", ".join(file.name for file in files[:3]) + more


def _helpers_among(code: list[Path], function: str) -> set[Path]:
    """Which of one student's files only serve their answer: its modules, and scripts around it."""

    def rank(file: Path) -> int:
        try:
            require_small(file)
            functions = functions_in(file)
        except InputError:
            return _COURSE_SIGNATURE + 1  # whatever imports it, its own error is worth a row
        if function:
            return int(function in functions)
        return max((_kind_of(node, None) for node in functions.values()), default=_OTHER)

    helpers = set()
    for file in code:
        for module in _imported_by(file):
            if module.name == "__init__.py" or rank(module) < rank(file):
                helpers.add(module.resolve())
            elif rank(module) > rank(file) and module in code:
                helpers.add(file.resolve())
    return helpers


def _imported_by(code: Path) -> list[Path]:
    try:
        return list(local_modules(code).values())
    except (InputError, OSError):
        return []  # the file's own row will say what is wrong with it


def _used_by(code: Path) -> set[Path]:
    """The modules that a file imports, and the data that it names."""
    try:
        data = [file for file in _data_named_in(code, code.parent).values() if not is_code(file)]
    except OSError:
        data = []
    return {file.resolve() for file in (*_imported_by(code), *data)}


def _readable_functions(file: Path) -> set[str]:
    """The functions that it defines, or would define but for a syntax error."""
    return functions_in(file).keys() | defined_in_text("\n".join(unreadable_cells(file).values()))


def _functions_meant(file: Path, place: Path, expect: str | None) -> dict[str, int]:
    """The file's likeliest functions, and how well each fits the exercise. Under 0 is the other."""
    require_small(file)
    functions = functions_in(file)
    kinds = {name: _kind_of(node, expect) for name, node in functions.items()}
    best = max(kinds.values(), default=_OTHER)
    names = [name for name, kind in kinds.items() if kind == best != _OTHER]
    # A function in a cell with a syntax error is listed too, and loading it will say so.
    for name in sorted(_readable_functions(file) - functions.keys()):
        if _words(name) & {"surrogate", "clip", "clipped", "ppo", "reinforce"} or not best:
            names.append(name)
    fits = dict.fromkeys(names, 0)
    if expect:
        has_clipped = any(_leaning(name) > 0 for name in names)
        for name in names:
            # Its name counts for most, then its file's name, and then its parameters.
            towards_ppo = 4 * _leaning(name) + 3 * _leaning(str(place))
            if name in functions and _takes_a_clip_range(functions[name]):
                towards_ppo += 2
            if name == "surrogate":  # this is the course's name for REINFORCE's
                towards_ppo -= 6 if has_clipped else 2
            fits[name] = towards_ppo if expect == "ppo" else -towards_ppo
        lowest = 1 if max(fits.values(), default=0) > 0 else max(fits.values(), default=0)
        if any(_leaning(name) and fit > 0 for name, fit in fits.items()):
            fits = {name: fit for name, fit in fits.items() if _leaning(name)}
        fits = {name: fit for name, fit in fits.items() if fit >= lowest}
    # A function that another one calls is only its helper, unless its name says otherwise.
    helpers = set()
    for name in fits.keys() & functions.keys():
        for called in _called_by(functions[name]) - {name}:
            if "surrogate" in name or "surrogate" not in called:
                helpers.add(called)
            elif called in fits:
                helpers.add(name)
    return {name: fit for name, fit in fits.items() if name not in helpers} or fits


def _words(text: str) -> set[str]:
    """The words of a name in any style: pong-PPO, clippedSurrogate or clipped_surrogate."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)}


def _leaning(name: str) -> int:
    """1 if a name says PPO, -1 if it says REINFORCE, and 0 if it says neither or both."""
    words = _words(name)
    clips = bool(words & {"clip", "clipped", "clipping"})
    if words & {"unclipped", "noclip"} or (clips and words & {"no", "non", "not", "without"}):
        return -1
    return int(clips or "ppo" in words) - int(bool(words & {"reinforce", "vanilla", "vpg"}))


def _takes_a_clip_range(function: ast.FunctionDef) -> bool:
    for name, (default, _) in parameters_in(function).items():
        is_tiny = isinstance(default, float) and default < 1e-3  # as in log(p + eps)
        if re.search("(?i)eps|clip", name) and not is_tiny:
            return True
    return False


def _kind_of(function: ast.FunctionDef, expect: str | None) -> int:
    if _called_by(function) & {".backward", ".step"}:  # it trains
        return _OTHER
    names = [argument.arg for argument in function.args.posonlyargs + function.args.args]
    required = set(names[: len(names) - len(function.args.defaults)])
    is_called_surrogate = "surrogate" in _words(function.name)
    if len(names) >= 5 and names[0] not in (*objectives.INPUTS, *advantages.CREDIT_INPUTS):
        matches = [any(map(pattern.search, names)) for pattern in COURSE_PARAMETERS.values()]
        returns = any(isinstance(n, ast.Return) and n.value for n in ast.walk(function))
        if is_called_surrogate or (sum(matches) >= 3 and (returns or _leaning(function.name))):
            return _COURSE_SIGNATURE
    if "advantage" in required and required <= set(objectives.INPUTS):
        return _OUR_SIGNATURE
    if is_called_surrogate:
        return _CALLED_SURROGATE
    # In an exercise, a mere sum of rewards is a helper, and must not earn the mark.
    is_helper = expect and not required & {"continues", "values"}
    if "rewards" in required and required <= set(advantages.CREDIT_INPUTS) and not is_helper:
        return _CREDIT
    return _OTHER


def _called_by(function: ast.FunctionDef) -> set[str]:
    """The names of the functions that it calls. A method's name has a dot in front."""
    names = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            names.add(node.func.id)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            names.add(f".{node.func.attr}")
    return names


def copy_submission(reference: str, folder: Path) -> str:
    """Copies a function's file, local modules and data into `folder`, and returns its FILE:NAME."""
    path, name = split_reference(reference)
    code = by_place(local_modules(path)) | {path.name: path}
    contents = {}
    room = MAX_DATA_BYTES
    for file in code.values():
        for place, data in _data_named_in(file, path.parent).items():
            size = data.stat().st_size
            if place not in contents and size <= room:
                contents[place] = data.read_bytes()
                room -= size
    write_tree(folder, contents | {place: without_outputs(file) for place, file in code.items()})
    return f"{folder / path.name}:{name}"


def _data_named_in(code: Path, folder: Path) -> dict[str, Path]:
    """The files that any string in the code names, in `folder` or else in the working folder."""
    try:
        nodes = [statement.node for statement in statements_in(code)]
    except InputError:
        return {}  # loading it will say what is wrong
    files = {}
    for node in ast.walk(ast.Module(nodes, [])):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and re.fullmatch(r"(?!.*\.\.)(\./)?\w[\w ./-]{0,99}", text):
            named = folder / text if (folder / text).exists() else Path(text)
            for file in files_in(named):
                files[Path(text, file.relative_to(named)).as_posix()] = file
    return files
