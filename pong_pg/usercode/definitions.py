"""Runs just the part of a notebook or script that one function or class needs.

Running all of a notebook would train for an hour, and overwrite its saved results. So we run only
the imports, definitions and plain constants that the function uses. That can leave out something
that matters, so we also record the gaps: the names whose values we may have got wrong, and why.
"""

import __future__

import ast
import builtins
import re
import symtable
from collections.abc import Container, Iterator, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pong_pg.support.errors import first_line
from pong_pg.usercode.references import (
    DEFINITIONS,
    IMPORTS,
    Statement,
    binds,
    defined_in_text,
    is_main_guard,
    magics_in,
    statements_in,
    unreadable_cells,
)

# A constant may be worked out with these functions, which are quick and change no file.
_QUICK_CALLS = {
    *("float", "int", "bool", "str", "dict", "list", "tuple", "set", "len", "range", "super"),
    *("abs", "min", "max", "pow", "round", "sum", "log", "log10", "exp", "sqrt", "print"),
    *("array", "asarray", "tensor", "arange", "zeros", "ones", "float32", "float64", "finfo"),
    *("device", "is_available", "item", "to", "get", "copy", "partial", "field"),
    *("namedtuple", "SimpleNamespace", "Namespace", "__init__"),
}
_PLAIN_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Pass, ast.Return)
_JUPYTER_NAMES = ("display", "get_ipython")
_SCOPES = (*DEFINITIONS, ast.Lambda, ast.comprehension)


@dataclass
class Gaps:
    """Each maps a global name that the function uses to the reason why we did not set it."""

    missing: dict[str, str] = field(default_factory=dict)
    """These names have no value, so using one raises a NameError that is not the user's fault."""
    stale_values: dict[str, str] = field(default_factory=dict)
    """These have a value, but a later statement would have changed it."""
    stale_definitions: dict[str, str] = field(default_factory=dict)
    """These are functions or classes that a later statement would have replaced."""

    def add(self, other: "Gaps") -> None:
        self.missing |= other.missing
        self.stale_values |= other.stale_values
        self.stale_definitions |= other.stale_definitions

    def without(self, known: Container[str]) -> "Gaps":
        missing = {name: reason for name, reason in self.missing.items() if name not in known}
        return replace(self, missing=missing)


class Script:
    """The top-level statements of a file, some or all of which are to be run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.statements = [part for whole in statements_in(path) for part in _split_import(whole)]
        nodes = [statement.node for statement in self.statements]
        self._definitions = {node.name: node for node in nodes if isinstance(node, DEFINITIONS)}
        self._imported = {name for n in nodes if isinstance(n, IMPORTS) for name in binds(n)}

    def needed_by(self, names: Set[str]) -> tuple[list[Statement], set[str]]:
        """The statements that we can run to set these names, and all the globals that they use."""
        return self._slice([s for s in self.statements if self._is_quick(s.node)], names)

    def _slice(self, among: list[Statement], names: Set[str]) -> tuple[list[Statement], set[str]]:
        changes = [(statement, self._changes(statement.node)) for statement in among]
        wanted = {*names, "*"}
        while True:
            needed = [statement for statement, changed in changes if changed & wanted]
            used = {name for statement in needed for name in _globals_used(statement.node)}
            if used <= wanted:
                return needed, wanted - {"*"}
            wanted |= used

    def added_to_path(self) -> list[str]:
        """The folders named in calls such as sys.path.append("src"), which we may not run."""
        folders = []
        for node in ast.walk(ast.Module([statement.node for statement in self.statements], [])):
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("sys.path."):
                constants = [x.value for x in ast.walk(node) if isinstance(x, ast.Constant)]
                folders += [value for value in constants if isinstance(value, str)]
        return folders

    def run_without_training(self, name: str, namespace: dict[str, Any]) -> Gaps:
        """Runs a `.py` file as an import would, unless that would set a script going.

        Of a script, it runs the imports, the definitions, and whatever sets what `name` uses.
        """
        statements = [s for s in self.statements if not is_main_guard(s.node)]
        # Training uses the network, so no such work can be needed to make one.
        training = {s for s in self._work_with({name}) if name not in binds(s.node)}
        needed, _ = self._slice([s for s in statements if s not in training], {name})
        spare = {s for s in statements if s not in needed and not _prepares(s.node)}
        is_a_script = (
            spare & self._work_with(self._definitions.keys())
            or any(_loops(statement.node) for statement in spare)
            or any(_reads_flags(statement.node) for statement in statements)
        )
        if not is_a_script:
            spare.clear()

        gaps = Gaps()
        for statement in self.statements:
            if is_main_guard(statement.node):
                reason = f"it is set under the __main__ guard of {self.path.name}, which is not run"
            elif statement in spare:
                reason = f"{self._place(statement)} sets it, in code that is not run"
            else:
                self._run_if_possible(statement, namespace, gaps)
                continue
            gaps.missing = dict.fromkeys(self._changes(statement.node), reason) | gaps.missing
        return gaps.without(namespace)

    def run_all(self, namespace: dict[str, Any]) -> Gaps:
        gaps = Gaps()
        for statement in self.statements:
            self._run_if_possible(statement, namespace, gaps)
        return gaps.without(namespace)

    def _run_if_possible(self, statement: Statement, namespace: dict[str, Any], gaps: Gaps) -> None:
        """A statement may fail, as `import gym` does, if that only leaves names without values.

        Nothing can then go wrong in silence, since to use such a name is an error.
        """
        changed = self._changes(statement.node)
        has_earlier_values = bool(changed & namespace.keys())
        try:
            self._run(statement, namespace)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            lacks = gaps.missing.get(error.name or "") if isinstance(error, NameError) else None
            is_an_import = isinstance(statement.node, IMPORTS)
            if not is_an_import and (has_earlier_values or not (changed or lacks)):
                if lacks:
                    raise ImportError(lacks) from error
                raise
            reason = lacks or f"{self._place(statement)} failed with {first_line(error)}"
            gaps.missing |= dict.fromkeys(changed, reason)

    def _work_with(self, names: Set[str]) -> set[Statement]:
        """The slow statements that use these names, or anything that was made from them."""
        made = set(names)
        uses = {name: _globals_used(node) for name, node in self._definitions.items()}
        while more := {name for name in uses if uses[name] & made} - made:
            made |= more
        work = set()
        for statement in self.statements:
            if _globals_used(statement.node) & made:
                made |= binds(statement.node)
                if not self._is_quick(statement.node):
                    work.add(statement)
        return work

    def run_needed(self, names: Set[str], namespace: dict[str, Any]) -> Gaps:
        """Runs what these names need. A statement that fails is passed over.

        Old notebooks import packages that are gone, and often the function works without them.
        """
        needed, wanted = self.needed_by(names)
        to_run = set(needed)
        last_run: dict[str, int] = {}  # the cell in which each name was last set
        reasons: dict[str, str] = {}  # why we missed the latest change to a name
        replaced: set[str] = set()  # names for which that change gave them a whole new value
        for statement in self.statements:
            changed = self._changes(statement.node)
            replaced |= _assigned(statement.node)
            if statement not in to_run:
                reason = f"{self._place(statement)} sets it, but does too much to be run here"
                reasons |= dict.fromkeys(changed - _only_stepped(statement.node), reason)
                continue
            try:
                self._run(statement, namespace)
            except (Exception, SystemExit) as error:
                reason = f"{self._place(statement)} failed with {first_line(error)}"
                if isinstance(error, NameError) and error.name in reasons:
                    reason += f", because {reasons[error.name]}"
                reasons |= dict.fromkeys(changed, reason)
                continue
            if not isinstance(statement.node, ast.AugAssign):
                for name in binds(statement.node) - {"*"}:
                    last_run[name] = statement.cell
                    reasons.pop(name, None)
                    replaced.discard(name)
        for number, cell in unreadable_cells(self.path).items():
            for name in defined_in_text(cell) | set(re.findall(r"(?m)^(\w+) *=", cell)):
                if number > last_run.get(name, 0):
                    reasons[name] = f"cell {number} of {self.path.name} has a syntax error"
                    replaced.add(name)
        return self._gaps(wanted, namespace, reasons, replaced)

    def _gaps(
        self,
        wanted: set[str],
        namespace: dict[str, Any],
        reasons: dict[str, str],
        replaced: set[str],
    ) -> Gaps:
        gaps = Gaps()
        for name in sorted(wanted):
            if name not in namespace:
                if name in reasons or not hasattr(builtins, name):
                    reason = reasons.get(name) or reasons.get("*") or self._hidden_setter(name)
                    if reason:
                        gaps.missing[name] = reason
            elif name in reasons and name in replaced and name in self._definitions:
                gaps.stale_definitions[name] = reasons[name]
            elif name in reasons:
                gaps.stale_values[name] = reasons[name]
        return gaps

    def _hidden_setter(self, name: str) -> str | None:
        """What might have set a name that no top-level statement is seen to set."""
        if name in _JUPYTER_NAMES:
            return "only Jupyter supplies it"
        word = re.compile(rf"\b{re.escape(name)}\b")
        for line in magics_in(self.path):
            if word.search(line) or re.match(r"%?(run|load|pylab|store)\b", line):
                return f"the line {line[:60]!r} is a command for Jupyter, which is not run"
        for number, cell in unreadable_cells(self.path).items():
            if word.search(cell) or "import *" in cell:
                return f"cell {number} of {self.path.name} has a syntax error"
        for statement in self.statements:
            for node in ast.walk(statement.node):
                declared = isinstance(node, ast.Global) and name in node.names
                if declared or _called_name(node) in ("exec", "globals", "run_line_magic"):
                    return f"{self._place(statement)} may set it, in code that is not run"
        return None

    def _run(self, statement: Statement, namespace: dict[str, Any]) -> None:
        place = f"{self.path}, cell {statement.cell}" if statement.cell else str(self.path)
        # Statements run one at a time, so the file's own __future__ import would not reach others.
        flags = __future__.annotations.compiler_flag
        exec(compile(ast.Module([statement.node], []), place, "exec", flags), namespace)

    def _place(self, statement: Statement) -> str:
        cell = f"cell {statement.cell}, " if statement.cell else ""
        return f"{self.path.name} ({cell}line {statement.node.lineno})"

    def _changes(self, statement: ast.stmt) -> set[str]:
        """The global names that a statement sets, or whose contents it may change."""
        names = _assigned(statement)
        for node in _outside_scopes(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):  # as in x.a = 1, or x[0] = 1
                names.add(_root_name(node))
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                method = node.value.func  # as in settings.update(...), but not in torch.save(...)
                if isinstance(method, ast.Attribute) and _root_name(method) not in self._imported:
                    names.add(_root_name(method))
                elif isinstance(method, ast.Name) and method.id in self._definitions:
                    for inner in ast.walk(self._definitions[method.id]):
                        names.update(inner.names if isinstance(inner, ast.Global) else ())
        return names - {""}

    def _is_quick(self, node: ast.AST, inside: tuple[str, ...] = ()) -> bool:
        """Whether it only imports, defines or assigns, with no loop and no call that may be slow.

        `inside` names the user's own functions whose bodies we are looking through.
        """
        if isinstance(node, (*DEFINITIONS, *IMPORTS)):
            return True
        if is_main_guard(node):
            return False
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            return all(self._is_quick(child, inside) for child in ast.iter_child_nodes(node))
        if not isinstance(node, (*_PLAIN_STATEMENTS, ast.expr)):
            return False
        calls = [call for call in ast.walk(node) if isinstance(call, ast.Call)]
        return all(self._is_quick_call(call, inside) for call in calls)

    def _is_quick_call(self, call: ast.Call, inside: tuple[str, ...]) -> bool:
        name = _called_name(call)
        if not isinstance(call.func, ast.Name) or name not in self._definitions:
            # With keywords only, `update` is a dict's method, and not a step of training.
            updates_a_dict = name == "update" and bool(call.keywords) and not call.args
            return name in _QUICK_CALLS or _root_name(call.func) == "math" or updates_a_dict
        if name in inside:
            return False
        body = list(self._definitions[name].body)
        for node in self._definitions[name].body:
            if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__post_init__"):
                body += node.body
        return all(self._is_quick(node, (*inside, name)) for node in body)


def _prepares(node: ast.stmt) -> bool:
    """Whether it imports or defines something, or says where imports are to look."""
    return isinstance(node, (*IMPORTS, *DEFINITIONS)) or ast.unparse(node).startswith("sys.path")


def _loops(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.For | ast.While) for node in _outside_scopes(statement))


def _reads_flags(statement: ast.stmt) -> bool:
    return any(_called_name(node) == "parse_args" for node in _outside_scopes(statement))


def _split_import(statement: Statement) -> list[Statement]:
    """Makes two statements of `import gym, torch`, so that one can fail without the other."""
    node = statement.node
    if not isinstance(node, IMPORTS):
        return [statement]
    parts: list[ast.stmt]
    if isinstance(node, ast.Import):
        parts = [ast.Import([alias]) for alias in node.names]
    else:
        parts = [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    return [Statement(ast.copy_location(part, node), statement.cell) for part in parts]


def _globals_used(statement: ast.stmt) -> set[str]:
    """The global names that it reads. A function's parameters and locals are not among them."""
    try:
        tables = [symtable.symtable(ast.unparse(statement), "<statement>", "exec")]
    except SyntaxError:  # running it will report that
        return set()
    names = set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "class"):
                names.add(symbol.get_name())
    if isinstance(statement, ast.For):  # its own counter owes nothing to other statements
        names -= {node.id for node in ast.walk(statement.target) if isinstance(node, ast.Name)}
    return names


def _assigned(statement: ast.stmt) -> set[str]:
    """The global names that it gives new values, even under a __main__ guard."""
    names = set()
    for node in _outside_scopes(statement):
        if isinstance(node, (*DEFINITIONS, *IMPORTS)):
            names |= binds(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _only_stepped(statement: ast.stmt) -> set[str]:
    """Names that a loop updates, as in `beta *= 0.995`. Their starting values will do for us."""
    if not isinstance(statement, ast.For | ast.While):
        return set()
    return {_root_name(n.target) for n in ast.walk(statement) if isinstance(n, ast.AugAssign)}


def _outside_scopes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _outside_scopes(child)


def _root_name(node: ast.AST) -> str:
    """The `a` of `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _called_name(node: ast.AST) -> str:
    """The `f` of `f(x)` or of `a.f(x)`. It is empty for anything that is not such a call."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", "") or getattr(node.func, "id", "")
    return ""
