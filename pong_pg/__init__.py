"""Pong from pixels with policy gradients. The names below are the whole public interface."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pong_pg.registration import register_ids

if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError("pong_pg needs Python 3.11 or later")

if TYPE_CHECKING:
    from pong_pg import pong_utils as pong_utils
    from pong_pg.algorithms.base import Algorithm as Algorithm
    from pong_pg.algorithms.ppo import PPO as PPO
    from pong_pg.classroom.checks.marking import check as check
    from pong_pg.cli.compare import compare as compare
    from pong_pg.fast.accelerate import accelerate as accelerate
    from pong_pg.fast.envs import make_vec as make_vec
    from pong_pg.networks.correlation import features as features
    from pong_pg.playing.agent import Agent as Agent, load as load
    from pong_pg.support.errors import InputError as InputError, RunError as RunError
    from pong_pg.training.config import Config as Config
    from pong_pg.training.run import Result as Result, resume as resume, train as train

__version__ = "0.2.0"
# Each name is imported on first use, so that env workers and --help never wait for torch.
_MODULE_OF = {
    "Agent": "playing.agent",
    "Algorithm": "algorithms.base",
    "Config": "training.config",
    "InputError": "support.errors",
    "PPO": "algorithms.ppo",
    "Result": "training.run",
    "RunError": "support.errors",
    "accelerate": "fast.accelerate",
    "check": "classroom.checks.marking",
    "compare": "cli.compare",
    "features": "networks.correlation",
    "load": "playing.agent",
    "make_vec": "fast.envs",
    "resume": "training.run",
    "train": "training.run",
}
__all__ = [*_MODULE_OF, "pong_utils"]
register_ids()


def __getattr__(name: str) -> Any:
    if name == "pong_utils":
        return import_module(f"{__name__}.pong_utils")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
