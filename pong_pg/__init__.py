"""Pong from pixels with policy gradients. The names below are the whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pong_pg import pong_utils
    from pong_pg.api import make_vec
    from pong_pg.replay.agent import Agent, load
    from pong_pg.runs.run import Result, resume, train
    from pong_pg.settings.config import Config
    from pong_pg.support.errors import InputError, RunError

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Config",
    "InputError",
    "Result",
    "RunError",
    "load",
    "make_vec",
    "pong_utils",
    "resume",
    "train",
]

# Imported on first use, so that --help and the env workers never wait for torch.
_HOMES = {
    "api": ("make_vec",),
    "replay.agent": ("Agent", "load"),
    "runs.run": ("Result", "resume", "train"),
    "settings.config": ("Config",),
    "support.errors": ("InputError", "RunError"),
}


def __getattr__(name: str) -> Any:
    if name == "pong_utils":
        return import_module(f"{__name__}.pong_utils")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
