"""Finds the class that --algo names: one of ours, or a user's FILE.py:CLASS."""

from functools import lru_cache
from typing import Any

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.eppo import EpisodicPPO
from pong_pg.algorithms.metrics import Metrics
from pong_pg.algorithms.ppo import PPO
from pong_pg.algorithms.reinforce import Reinforce
from pong_pg.algorithms.trpo import TRPO
from pong_pg.algorithms.vpg import VPG
from pong_pg.support.errors import InputError, RunError, unknown
from pong_pg.usercode.copies import identity
from pong_pg.usercode.loading import UserCode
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
