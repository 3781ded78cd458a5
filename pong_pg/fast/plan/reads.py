"""Finds everything that a function could read, and refuses one that could have an effect.

A program stands in for Python code that no longer runs. That is only right if the code does nothing
but call torch, and only for as long as all that it could read stays the same. Code can reach things
only by the names that it spells out, so we follow every such name, from every thing so reached.
"""

import builtins
import dis
import enum
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.fast.plan import NotPlannedError
from pong_pg.support.internals import hook_tables, is_operation, member_tables
from pong_pg.usercode.loading import UserCode

PLAIN = (type(None), type(...), int, float, str, range, np.number, torch.dtype, torch.device)
_BUILT_INS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "int"),
    *("isinstance", "len", "list", "max", "min", "next", "pow", "range", "reversed", "round"),
    *("NotImplemented", "hasattr", "slice", "str", "sum", "super", "tuple", "type", "zip"),
}
_STORES = frozenset(("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"))
# Python calls these without their being named.
_UNNAMED = {name for kind in (int, list, operator) for name in dir(kind) if name.startswith("__")}
_UNNAMED -= {*dir(object), *dir(ModuleType("")), "__all__", "__getnewargs__", "__class_getitem__"}
_UNNAMED |= {
    "forward",
    "__getattr__",
    "__getattribute__",
    "__get__",
    "__next__",
    "__eq__",
    "__lt__",
}
_UNNAMED |= {"__ne__", "__le__", "__gt__", "__ge__", "__enter__", "__exit__"}
# A trace sees all that the code of these modules does, or it does nothing.
_TRUSTED = ("torch.nn.modules.", "torch.nn.functional", "torch.functional", "torch.distributions.")
_ALSO_TRUSTED = (torch.no_grad, torch.is_grad_enabled, torch.is_tensor, Tensor, torch.Size, np.prod)
MOST_THINGS = 5000


class Reads:
    """What the `roots`, a function and its arguments, could read. Raises if it could do more."""

    def __init__(self, *roots: Any) -> None:
        self.has_hooks = False
        self._items: list[tuple[Any, Any, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._sizes: list[tuple[Any, int]] = []
        self._names = set(_UNNAMED)
        self._spaces: list[tuple[Mapping[str, Any], set[str]]] = []
        self._seen: dict[int, Any] = {}
        self._containers: list[tuple[Any, Any]] = []
        for root in roots:
            self._visit(root)
        while self._follow_names():
            pass
        self._checks = [
            (operator.getitem, *zip(*self._items, strict=True)),
            (getattr, *zip(*self._attributes, strict=True)),
        ]
        self._sized, self._lengths = zip(*self._sizes, strict=True)

    def are_unchanged(self) -> bool:
        return tuple(map(len, self._sized)) == self._lengths and all(
            map(_are_the_same, self._checks)
        )

    def includes(self, thing: Any) -> bool:
        return id(thing) in self._seen

    def undo_changes(self) -> None:
        """Bytecode does not show whose list an `append` is for, so only a trace can find out."""
        for container, contents in self._containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)

    def _follow_names(self) -> bool:
        """Looks up the names so far in the namespaces so far. Returns whether any were new."""
        found = False
        for space, tried in list(self._spaces):
            for name in sorted(self._names - tried):
                tried.add(name)
                if name in space:
                    found = True
                    self._visit_item(space, name)
        return found

    def _visit_item(self, container: Any, key: Any) -> None:
        self._items.append((container, key, container[key]))
        self._visit(container[key], str(key))

    def _visit_attribute(self, owner: Any, name: str) -> None:
        self._attributes.append((owner, name, getattr(owner, name)))
        self._visit(getattr(owner, name), name)

    def _add_space(self, space: Mapping[str, Any]) -> None:
        self._sizes.append((space, len(space)))  # since a new name may hide one of a parent's
        self._spaces.append((space, set()))

    def _visit(self, thing: Any, name: str = "an argument") -> None:
        if isinstance(thing, PLAIN) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if len(self._seen) > MOST_THINGS:
            raise NotPlannedError("it can reach too many objects to follow")
        if isinstance(thing, UserCode):  # It only rewords errors.
            return
        if type(thing) in (Tensor, nn.Parameter):  # A program reads a tensor's numbers afresh.
            self._add_space(vars(thing))
        elif isinstance(thing, enum.Enum):
            self._visit_class(type(thing))
        elif isinstance(thing, FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, type):
            self._visit_class_as_a_value(thing, name)
        elif _is_trusted(thing) or type(thing) is _FIELD_OF_A_TUPLE:
            return
        elif isinstance(thing, tuple | list | dict):
            if not isinstance(thing, tuple):
                self._containers.append((thing, thing.copy()))
            self._visit_all(thing)
            self._visit_class(type(thing))
        elif isinstance(thing, slice):
            self._visit((thing.start, thing.stop, thing.step))
        elif isinstance(thing, MethodType):
            self._visit((thing.__func__, thing.__self__))
        elif isinstance(thing, partial):
            self._visit((thing.func, thing.args, tuple(thing.keywords.values())))
        elif isinstance(thing, property):
            self._visit(thing.fget)
        elif isinstance(thing, staticmethod | classmethod):
            self._visit(thing.__func__)
        elif hasattr(thing, "__dict__") and _is_plain_object(thing):
            self._visit_object(thing)
        else:
            raise NotPlannedError(f"it uses {name}, which is more than torch and plain values")

    def _visit_all(self, container: Any) -> None:
        self._sizes.append((container, len(container)))
        for key in list(container if isinstance(container, dict) else range(len(container))):
            self._visit_item(container, key)

    def _visit_object(self, thing: Any) -> None:
        self._attributes.append((thing, "__class__", type(thing)))
        self._visit_class(type(thing))
        if not isinstance(thing, nn.Module):
            self._add_space(vars(thing))
            return
        own = vars(thing)
        self._sizes.append((own, len(own)))
        tried = set()
        for table in hook_tables(thing):
            self.has_hooks |= bool(table)
            self._sizes.append((table, len(table)))
        for table in member_tables(thing):
            self._visit_all(table)
        # Torch's own dicts have been seen to, and are not containers that its user might change.
        for name in own.keys() & vars(_EMPTY_MODULE).keys():
            if isinstance(own[name], dict | set):
                self._items.append((own, name, own[name]))
                tried.add(name)
        self._spaces.append((own, tried))

    def _visit_class(self, kind: type) -> None:
        """For the methods of an object that exists already."""
        for ancestor in kind.__mro__:
            if _is_written_in_python(ancestor) and id(ancestor.__mro__) not in self._seen:
                self._seen[id(ancestor.__mro__)] = ancestor
                self._add_space(vars(ancestor))

    def _visit_class_as_a_value(self, kind: type, name: str) -> None:
        """Code may make an object of it, or call its functions. One that has effects is refused."""
        if issubclass(kind, torch.autograd.Function):
            raise NotPlannedError(f"it has an autograd function of its own, {kind.__name__}")
        if issubclass(kind, nn.Module | tuple | enum.Enum):
            self._visit_class(kind)
        elif not (issubclass(kind, Exception) or _is_trusted(kind)):
            raise NotPlannedError(f"it uses {name}, which is more than torch and plain values")

    def _visit_function(self, function: FunctionType) -> None:
        self._attributes.append((function, "__code__", function.__code__))
        code = _read_code(function.__code__)
        if _is_trusted(function):
            self._names |= {name for name in code.attributes if not name.startswith("__")}
            return
        if code.stores:
            raise NotPlannedError(f"{function.__qualname__} keeps something for after the call")
        self._names |= code.attributes
        self._visit((function.__defaults__, tuple((function.__kwdefaults__ or {}).values())))
        for cell in function.__closure__ or ():
            self._visit_attribute(cell, "cell_contents")
        for path in code.paths:
            self._visit_path(function.__globals__, path)

    def _visit_path(self, space: dict[str, Any], path: Sequence[str]) -> None:
        """A global name, and the attributes that follow it, for as long as those are a module's."""
        name, *rest = path
        if name not in space:
            built_in = getattr(builtins, name, None)
            is_an_error = isinstance(built_in, type) and issubclass(built_in, Exception)
            if name not in _BUILT_INS and not is_an_error:
                raise NotPlannedError(f"it uses {name}, which is more than torch and plain values")
        elif isinstance(space[name], ModuleType) and rest:
            self._items.append((space, name, space[name]))
            self._visit_path(vars(space[name]), rest)
        else:
            self._visit_item(space, name)


_EMPTY_MODULE = nn.Module()
_FIELD_OF_A_TUPLE = type(vars(dis.Positions)["lineno"])


def _are_the_same(check: tuple[Any, ...]) -> bool:
    get, owners, keys, values = check
    try:
        return all(map(operator.is_, map(get, owners, keys), values))
    except (LookupError, AttributeError):
        return False


def _is_trusted(thing: Any) -> bool:
    if any(thing is other for other in _ALSO_TRUSTED) or isinstance(thing, torch.memory_format):
        return True
    if isinstance(thing, nn.Module) or not callable(thing):
        return False
    home, name = getattr(thing, "__module__", None) or "", getattr(thing, "__name__", "")
    return (
        home.startswith(_TRUSTED)
        or is_operation(thing)
        or getattr(nn.functional, name, None) is thing
        or getattr(math, name, None) is thing
        or hasattr(thing, "is_one_operation")
    )


def _is_written_in_python(kind: type) -> bool:
    return kind.__module__ not in ("builtins", "collections", "types", "abc", "typing", "enum")


def _is_plain_object(thing: Any) -> bool:
    """Whether all of its state is in its attributes."""
    maker: Any = type(thing).__new__
    return maker is object.__new__


class _Code:
    """What a function's bytecode spells out, with that of the functions inside it."""

    def __init__(self, code: CodeType) -> None:
        self.attributes, self.paths = set[str](), list[list[str]]()
        self.stores = False
        for inner in _nested(code):
            path: list[str] = []
            for step in dis.get_instructions(inner):
                is_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
                self.stores |= is_outer or step.opname in _STORES
                if step.opname == "LOAD_GLOBAL":
                    self.paths.append(path := [step.argval])
                elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                    self.attributes.add(step.argval)
                    path.append(step.argval)
                elif step.opname != "EXTENDED_ARG":
                    path = []


_read_code = cache(_Code)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
