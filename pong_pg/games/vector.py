"""Any Gymnasium env whose observations are vectors."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from pong_pg.games.game import Envs, Game, Opening, StockEnv, Viewer
from pong_pg.games.rules import parse_atari_id
from pong_pg.support.desktop import quieten_sdl
from pong_pg.support.errors import InputError, first_line, unknown

# Scoring needs whole episodes, so an env that has no time limit of its own gets this one.
MAX_EPISODE_STEPS = 10_000


class GymEnvs(SyncVectorEnv, Envs):
    pass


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
        limited = env.spec is not None and env.spec.max_episode_steps is not None
        return env if limited else TimeLimit(env, MAX_EPISODE_STEPS)

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> Envs:
        # Next-step autoreset, the default, would put a junk transition after every episode.
        return GymEnvs([self.make_env] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        env = self.make_env(render_mode)
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        return Opening(env, Viewer(), observation, env.metadata.get("render_fps") or 30)

    @property
    def imports_module(self) -> bool:
        return ":" in self.env  # Gymnasium imports MODULE for an id of the form MODULE:NAME


def make_gym(env_id: str, render_mode: str | None = None, **options: Any) -> StockEnv:
    """An env with vector observations, or an InputError that says why it is none."""
    name = env_id.removeprefix("ALE/").removesuffix("NoFrameskip").removesuffix("Deterministic")
    if parse_atari_id(f"ALE/{name}-v5"):
        raise InputError(f"{env_id!r} needs a version. Did you mean 'ALE/{name}-v5'?")
    quieten_sdl(render_mode)
    options |= {"render_mode": render_mode} if render_mode else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        raise unknown("environment", env_id, ["Pong", *gymnasium.registry]) from None
    except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
        raise InputError(f"cannot make {env_id!r}. {first_line(error)}") from None
    seen, done = env.observation_space, env.action_space
    if not (isinstance(seen, Box) and len(seen.shape) == 1):
        raise InputError(
            f"{env_id} observes {_describe(seen)}; only Atari games and flat Box observations "
            "are supported. Register it wrapped in gymnasium.wrappers.FlattenObservation."
        )
    if not (isinstance(done, Discrete) or (isinstance(done, Box) and len(done.shape) == 1)):
        raise InputError(f"{env_id} acts in {_describe(done)}, not a Discrete or flat Box.")
    return env


def _describe(space: gymnasium.Space[Any]) -> str:
    shape = f" of shape {space.shape}" if space.shape else ""
    return f"a {type(space).__name__} space{shape}"
