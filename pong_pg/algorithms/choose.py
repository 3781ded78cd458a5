"""Finds the class that --algo names: one of ours, or a user's FILE.py:CLASS."""

import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.eppo import EpisodicPPO
from pong_pg.algorithms.metrics import Metrics
from pong_pg.algorithms.ppo import PPO
from pong_pg.algorithms.reinforce import Reinforce
from pong_pg.algorithms.trpo import TRPO
from pong_pg.algorithms.vpg import VPG
from pong_pg.settings.declared import FIELDS
from pong_pg.support.errors import InputError, RunError, unknown
from pong_pg.usercode.copies import identity
from pong_pg.usercode.loading import UserCode
from pong_pg.usercode.objects import is_own
from pong_pg.usercode.references import is_reference

ALGORITHMS: dict[str, type[Algorithm]] = {
    "eppo": EpisodicPPO,
    "ppo": PPO,
    "reinforce": Reinforce,
    "trpo": TRPO,
    "vpg": VPG,
}


def load_algorithm(choice: str) -> type[Algorithm]:
    """The class to train with. A user's file is run afresh, so that runs share no state."""
    if is_reference(choice):
        return _load_users_algorithm(choice)
    if choice not in ALGORITHMS:
        raise unknown("--algo", choice, ALGORITHMS)
    return ALGORITHMS[choice]


def declared_algorithm(choice: str) -> type[Algorithm]:
    """The class to ask for defaults, options and conflicts. A user's file is run only once."""
    return _load_once(choice, identity(choice) if is_reference(choice) else "")


@lru_cache(16)
def _load_once(choice: str, version_of_code: str) -> type[Algorithm]:
    return load_algorithm(choice)


def built_in_parent(algorithm: type[Algorithm]) -> str | None:
    """The name of the built-in algorithm that this one is, or is a subclass of."""
    return next((name for name, ours in ALGORITHMS.items() if issubclass(algorithm, ours)), None)


def own_methods(algorithm: type[Algorithm]) -> set[str]:
    """The names of the methods that a user wrote for this class."""
    return {name for name, member in _members(algorithm) if _is_users(member)}


def own_words(algorithm: type[Algorithm]) -> set[str]:
    """The attributes and settings named in those methods, and in the user's code that they reach.

    A setting whose name is not among them cannot be read by that code.
    """
    words: set[str] = set()
    seen: set[int] = set()

    def visit(item: Any, known: dict[str, Any]) -> None:
        if id(item) in seen:
            return
        seen.add(id(item))
        if isinstance(item, CodeType):
            words.update(item.co_names)
            words.update(
                text for text in item.co_consts if isinstance(text, str) and text in FIELDS
            )
            for part in (*item.co_consts, *(known.get(name) for name in item.co_names)):
                visit(part, known)
        elif isinstance(item, FunctionType) and _is_users(item):
            visit(item.__code__, item.__globals__)
            for cell in item.__closure__ or ():
                visit(cell.cell_contents, {})
        elif isinstance(item, type):
            for _, member in _members(item):
                visit(member, {})
        elif isinstance(item, ModuleType) and _is_users(item):
            for member in list(vars(item).values()):
                visit(member, {})

    visit(algorithm, {})
    return words


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """What a class and its parents define, with each function taken out of its decorators."""
    for parent in kind.__mro__:
        for name, member in vars(parent).items():
            if isinstance(member, property):
                member = member.fget
            if callable(member) and not isinstance(member, type):  # Options only lists names
                yield name, inspect.unwrap(member)


def _is_users(item: Any) -> bool:
    if isinstance(item, ModuleType):
        return is_own(item.__name__)
    return isinstance(item, FunctionType) and is_own(item.__module__)


def _load_users_algorithm(reference: str) -> type[Algorithm]:
    """A subclass of the user's class, whose errors point at the user's line."""
    code = UserCode(reference)
    theirs = code.target
    is_algorithm = isinstance(theirs, type) and issubclass(theirs, Algorithm)
    if not is_algorithm or theirs.__abstractmethods__:
        raise InputError(f"{code.name} must be a subclass of pong_pg.Algorithm, with an update.")

    def update(self: Any, *arguments: Any) -> Metrics:
        with code.running():
            metrics = theirs.update(self, *arguments)
        if not isinstance(metrics, dict | None):
            raise RunError(f"{code.name}.update must return a dict of numbers.")
        return metrics or {}

    return type(code.name, (theirs,), {"update": update, "name": code.name, "is_users": True})
