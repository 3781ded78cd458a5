"""Stock Gymnasium environments: the Atari games that scores come from, and vector tasks."""

import os
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from pong_pg.envs.ale import silence_ale
from pong_pg.envs.task import Task, parse_atari_id, stock_name
from pong_pg.support.errors import InputError, first_line, unknown

StockEnv = gymnasium.Env[Any, Any]
# Scoring needs whole episodes, so an env that has no time limit of its own gets this one.
MAX_EPISODE_STEPS = 10_000


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def has_sound() -> bool:
    return sys.platform != "linux" or Path("/dev/snd").exists() or "PULSE_SERVER" in os.environ


def make_stock_atari(
    task: Task, sticky: float, frame_skip: int | None, render_mode: str | None = None
) -> StockEnv:
    """The task's game as Gymnasium ships it. A `frame_skip` of None is a random 2 to 4."""
    silence_ale()
    if render_mode == "human" and not has_sound():
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # or ALSA complains on stderr
    return gymnasium.make(
        f"ALE/{stock_name(task.atari.game)}-v5",
        frameskip=frame_skip or (2, 5),
        repeat_action_probability=sticky,
        mode=task.mode or None,
        difficulty=task.difficulty or None,
        render_mode=render_mode,
        disable_env_checker=True,
    )


def make_gym(env_id: str, render_mode: str | None = None) -> StockEnv:
    """An env with vector observations, or an InputError that says why it is none."""
    name = env_id.removeprefix("ALE/").removesuffix("NoFrameskip").removesuffix("Deterministic")
    if parse_atari_id(f"ALE/{name}-v5"):
        raise InputError(f"{env_id!r} needs a version. Did you mean 'ALE/{name}-v5'?")
    if render_mode == "rgb_array" and not has_display():
        # Or pygame complains on stderr about each device that it cannot find.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        raise unknown("environment", env_id, ["Pong", *gymnasium.registry]) from None
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"cannot make {env_id!r}. {first_line(error)}") from None
    seen, done = env.observation_space, env.action_space
    if not (isinstance(seen, Box) and len(seen.shape) == 1):
        raise InputError(
            f"{env_id} observes {_describe(seen)}; only Atari games and flat Box observations "
            "are supported. Register it wrapped in gymnasium.wrappers.FlattenObservation."
        )
    if not (isinstance(done, Discrete) or (isinstance(done, Box) and len(done.shape) == 1)):
        raise InputError(
            f"{env_id} acts in {_describe(done)}; only Discrete and flat Box actions are supported."
        )
    limited = env.spec is not None and env.spec.max_episode_steps is not None
    return env if limited else TimeLimit(env, MAX_EPISODE_STEPS)


def make_gym_vec(env_id: str, num_envs: int) -> SyncVectorEnv:
    # Next-step autoreset, the default, would put a junk transition after every episode.
    makers = [partial(make_gym, env_id)] * num_envs
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


def _describe(space: gymnasium.Space[Any]) -> str:
    shape = f" of shape {space.shape}" if space.shape else ""
    return f"a {type(space).__name__} space{shape}"
