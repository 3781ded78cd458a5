"""Any Gymnasium env whose observations are vectors, including a user's own.

Whatever such an env returns is checked, so that a slip in it is explained in a sentence.
"""

import contextlib
import traceback
import warnings
from collections.abc import Callable, Iterator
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

# An env that has no time limit of its own gets this one.
MAX_EPISODE_STEPS = 10_000
TRIAL_STEPS = 3


class GymEnvs(SyncVectorEnv, Envs):
    """Gymnasium's own vector env, with the few members that `Envs` adds."""


class Checked(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Passes on what an env returns, in plain types, or raises a RunError that names its slip."""

    def reset(self, **options: Any) -> Any:
        start = _explaining("reset", self.env.reset, **options)
        if not isinstance(start, tuple | list) or len(start) != 2 or not isinstance(start[1], dict):
            raise _slip("reset", "return (observation, info), where info is a dict")
        return self._observation("reset", start[0]), start[1]

    def step(self, action: Any) -> Any:
        outcome = _explaining("step", self.env.step, action)
        if not isinstance(outcome, tuple | list) or len(outcome) != 5:
            raise _slip(
                "step",
                "return five values: observation, reward, terminated, truncated and info. "
                "Old Gym's four had one `done` in place of terminated and truncated",
            )
        observation = self._observation("step", outcome[0])
        reward, terminated, truncated = map(_one_number, outcome[1:4])
        if reward is None:
            raise _slip("step", f"give one number as the reward, not {brief(outcome[1])}")
        if terminated is None or truncated is None:
            raise _slip("step", "give True or False for both terminated and truncated")
        if not isinstance(outcome[4], dict):
            raise _slip("step", f"give a dict as the info, not {brief(outcome[4])}")
        return observation, reward, bool(terminated), bool(truncated), outcome[4]

    def _observation(self, method: str, given: Any) -> np.ndarray:
        space, array = self.observation_space, _numbers(given)
        if array is None or array.shape != space.shape:
            raise _slip(method, f"give an observation of shape {space.shape}, not {brief(given)}")
        converted = array.astype(space.dtype)
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise _slip(method, f"give an observation of type {space.dtype}, not {brief(given)}")
        return converted


class MustEnd(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Our time limit on an episode that is scored. A part of a game must not pass for the whole."""

    steps = 0  # it serves a single episode

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.steps += 1
        if self.steps >= MAX_EPISODE_STEPS and not any(outcome[2:4]):
            raise RunError(
                f"an episode has not ended after {MAX_EPISODE_STEPS:,} steps, so it has no score. "
                "Give the env a time limit of its own, with max_episode_steps=N in its "
                "gymnasium.register call."
            )
        return outcome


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

    def make_env(self, render_mode: str | None = None, scored: bool = False) -> StockEnv:
        env = make_gym(self.env, render_mode)
        limit = env.spec.max_episode_steps if env.spec else None
        while isinstance(env, TimeLimit | OrderEnforcing):  # these would trip over a slip first
            env = env.env
        env = OrderEnforcing(Checked(env))
        if scored and not limit:
            return MustEnd(env)
        return TimeLimit(env, limit or MAX_EPISODE_STEPS)

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> Envs:
        self._try_out()
        # By default, Gymnasium restarts an env one step later, and that step is of no use.
        return GymEnvs([self.make_env] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)

    def _try_out(self) -> None:
        """Play a few steps on a spare env, so that most slips are found before any work."""
        with contextlib.closing(self.make_env()) as env:
            env.action_space.seed(0)
            try:
                env.reset(seed=0)
                for _ in range(TRIAL_STEPS):
                    if any(env.step(env.action_space.sample())[2:4]):
                        break
            except RunError as error:
                raise InputError(f"{self.env} does not work as a Gymnasium env: {error}") from None

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        env = self.make_env(render_mode, scored=True)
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


def _explaining(name: str, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls an env's method. An exception in it becomes a RunError that points at its line."""
    try:
        return method(*arguments, **options)
    except (MemoryError, RunError):
        raise
    except Exception as error:
        raise RunError(f"the environment's {name} failed with {_explain(error)}") from error


def _slip(method: str, duty: str) -> RunError:
    return RunError(f"the environment's {method} must {duty}.")


def _numbers(value: Any) -> np.ndarray | None:
    """A number, or a list, array or tensor of them, as an array. It is None for anything else."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _one_number(value: Any) -> float | None:
    array = _numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None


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
