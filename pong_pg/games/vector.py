"""Any Gymnasium env whose observations are vectors, including a user's own.

Such an env is tried out before it is used, so that a slip in it is explained in a sentence.
"""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from pong_pg.games.game import Envs, Game, Opening, StockEnv, Viewer
from pong_pg.games.rules import parse_atari_id
from pong_pg.support.desktop import quieten_sdl
from pong_pg.support.errors import InputError, RunError, first_line, unknown
from pong_pg.usercode.references import holds_installed

# Scoring needs whole episodes, so an env that has no time limit of its own gets this one.
MAX_EPISODE_STEPS = 10_000
TRIAL_STEPS = 3


class GymEnvs(SyncVectorEnv, Envs):
    """Gymnasium's own vector env, with the few members that `Envs` adds."""


class ExplainedErrors(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Turns an exception in an env into a RunError that points at its line."""

    def reset(self, **options: Any) -> Any:
        try:
            return self.env.reset(**options)
        except (MemoryError, RunError):
            raise
        except Exception as error:
            raise RunError(f"the environment's reset failed with {_explain(error)}") from error

    def step(self, action: Any) -> Any:
        try:
            return self.env.step(action)
        except (MemoryError, RunError):
            raise
        except Exception as error:
            raise RunError(f"the environment's step failed with {_explain(error)}") from error


@dataclass(frozen=True)
class VectorGame(Game):
    kind = "vector"
    observes = ("vectors",)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.cut_at_points:
            yield f"--cut-at-points is for Atari games, not {config.env}. Leave it out."

    @classmethod
    def make_as_named(cls, env: str, render_mode: str | None, **options: Any) -> StockEnv:
        return make_gym(env, render_mode, **options)

    def make_env(self, render_mode: str | None = None) -> StockEnv:
        env = make_gym(self.env, render_mode)
        if env.spec is None or env.spec.max_episode_steps is None:
            env = TimeLimit(env, MAX_EPISODE_STEPS)
        return ExplainedErrors(env)

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> Envs:
        try_out_env(self.env)
        # By default, Gymnasium restarts an env one step later, and that step is of no use.
        return GymEnvs([self.make_env] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        env = self.make_env(render_mode)
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        return Opening(env, Viewer(), observation, env.metadata.get("render_fps") or 30)

    @property
    def imports_module(self) -> bool:
        return ":" in self.env  # Gymnasium imports MODULE for an id of the form MODULE:NAME


def make_gym(env_id: str, render_mode: str | None = None, **options: Any) -> StockEnv:
    """Make an env that observes vectors, or raise an InputError that says why this is not one."""
    name = env_id.removeprefix("ALE/").removesuffix("NoFrameskip").removesuffix("Deterministic")
    if parse_atari_id(f"ALE/{name}-v5"):
        raise InputError(f"{env_id!r} needs a version. Did you mean 'ALE/{name}-v5'?")
    quieten_sdl(render_mode)
    if render_mode:
        options["render_mode"] = render_mode
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        raise unknown("environment", env_id, ["Pong", *gymnasium.registry]) from None
    except Exception as error:
        how = f" with render_mode={render_mode!r}" if render_mode else ""
        raise InputError(f"cannot make {env_id!r}{how}. {_explain(error)}") from None
    _require_supported_spaces(env_id, env)
    return env


def try_out_env(env_id: str) -> None:
    """Play a few steps on a spare env, and raise InputError if it breaks Gymnasium's rules."""
    with contextlib.closing(make_gym(env_id)) as made:
        env = made
        while isinstance(env, TimeLimit | OrderEnforcing):  # these would trip over a slip first
            env = env.env
        try:
            slip = _find_slip(ExplainedErrors(env))
        except RunError as error:
            slip = str(error)
    if slip:
        raise InputError(f"{env_id} does not work as a Gymnasium env: {slip}.")


def _find_slip(env: StockEnv) -> str | None:
    shape = env.observation_space.shape
    start: Any = env.reset(seed=0, options=None)
    if not isinstance(start, tuple | list) or len(start) != 2 or not isinstance(start[1], dict):
        return "its reset must return (observation, info), where info is a dict"
    if _shape_of(start[0]) != shape:
        return f"its reset must give an observation of shape {shape}, not {brief(start[0])}"

    env.action_space.seed(0)
    for _ in range(TRIAL_STEPS):
        outcome: Any = env.step(env.action_space.sample())
        if not isinstance(outcome, tuple | list) or len(outcome) != 5:
            return (
                "its step must return five values: observation, reward, terminated, truncated and "
                "info. Old Gym's four had one `done` in place of terminated and truncated"
            )
        observation, reward, terminated, truncated, info = outcome
        if _shape_of(observation) != shape:
            return f"its step must give an observation of shape {shape}, not {brief(observation)}"
        if _shape_of(reward) not in ((), (1,)):
            return f"its step must give one number as the reward, not {brief(reward)}"
        if np.size(terminated) != 1 or np.size(truncated) != 1:
            return "its step must give True or False for both terminated and truncated"
        if not isinstance(info, dict):
            return f"its step must give a dict as the info, not {brief(info)}"
        if terminated or truncated:
            break
    return None


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """The shape of a number or an array of numbers. It is None for anything else."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array.shape if array.dtype.kind in "biuf" else None


def _require_supported_spaces(env_id: str, env: StockEnv) -> None:
    observations = getattr(env, "observation_space", None)
    actions = getattr(env, "action_space", None)
    if not isinstance(observations, gymnasium.Space) or not isinstance(actions, gymnasium.Space):
        raise InputError(
            f"{env_id} must set its observation_space and its action_space, from gymnasium.spaces."
        )
    if not _is_flat_box(observations):
        raise InputError(
            f"{env_id} observes {_describe(observations)}; only Atari games and flat Box "
            "observations are supported. Register it wrapped in "
            "gymnasium.wrappers.FlattenObservation."
        )
    if not (isinstance(actions, Discrete) or _is_flat_box(actions)):
        raise InputError(f"{env_id} acts in {_describe(actions)}, not a Discrete or flat Box.")


def _is_flat_box(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1


def _explain(error: Exception) -> str:
    """The error in one line, and the last place that it passed in code that is not a library's."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if (
            path.is_file()
            and path != Path(__file__)
            and not any(map(holds_installed, path.parents))
        ):
            return f"{first_line(error)} ({path.name}, line {frame.lineno})"
    return first_line(error)


def _describe(space: gymnasium.Space[Any]) -> str:
    shape = f" of shape {space.shape}" if space.shape else ""
    return f"a {type(space).__name__} space{shape}"
