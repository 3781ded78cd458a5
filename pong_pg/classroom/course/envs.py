"""The course's `make` and `parallelEnv`, which give Gymnasium's envs the interface of old gym.

Worker processes import this module, so it does without torch, which is slow to import.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from pong_pg.games.choose import game_class
from pong_pg.games.game import StockEnv
from pong_pg.games.rules import parse_atari_id
from pong_pg.support.errors import RunError, first_line
from pong_pg.support.workers import Shares, available_cores

DEFAULT_ENV = "PongDeterministic-v4"


class OldGymEnv:
    """Wraps a Gymnasium env so that `reset` returns one value and `step` four, as in old gym."""

    def __init__(self, env: StockEnv) -> None:
        self.env = env
        self._seed: int | None = None

    def __getattr__(self, name: str) -> Any:
        if "env" not in vars(self) or name.startswith("_"):
            raise AttributeError(name)
        # Old gym's wrappers passed on whatever they did not know, and notebooks rely on that.
        return self.env.get_wrapper_attr(name)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Keeps the seed for the next `reset`, which is where Gymnasium wants it."""
        self._seed = seed
        return [seed]

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed = None
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), bool(terminated or truncated), info

    def render(self, mode: str = "rgb_array") -> Any:
        return self.env.render()


def make(env_name: str = DEFAULT_ENV, render_mode: str | None = None, **options: Any) -> OldGymEnv:
    """Use this in place of `gym.make`. It knows old ids too, such as PongDeterministic-v4."""
    render_mode = render_mode or "rgb_array"
    named = parse_atari_id(env_name)
    if named is None or named.rom != "pong":
        return OldGymEnv(game_class(env_name).make_as_named(env_name, render_mode, **options))
    rules: dict[str, Any] = dict(
        frameskip=named.env_frame_skip or (2, 5),
        repeat_action_probability=named.sticky,
        render_mode=render_mode,
        disable_env_checker=True,
    )
    return OldGymEnv(gymnasium.make("pong_pg:FastPong-v5", **rules | options))


class _EnvGroup:
    """The envs that one process runs."""

    def __init__(self, env_name: str, seeds: Sequence[int | None]) -> None:
        self.envs = [make(env_name) for _ in seeds]
        for env, seed in zip(self.envs, seeds, strict=True):
            env.seed(seed)

    def reset(self) -> list[Any]:
        return [env.reset() for env in self.envs]

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        results = []
        for env, action in zip(self.envs, actions, strict=True):
            try:
                observation, reward, done, info = env.step(action)
            except Exception as error:
                raise RunError(f"step({action}) failed with {first_line(error)}") from error
            if done:
                observation = env.reset()
            results.append((observation, reward, done, info))
        return results

    def close(self) -> None:
        for env in self.envs:
            env.close()


class parallelEnv:
    """`n` envs that step together.

    When an env's game ends, that same step returns the first frame of its next game. `spaces` is
    accepted and not used, as in the course.
    """

    def __init__(
        self, env_name: str = DEFAULT_ENV, n: int = 4, seed: int | None = None, spaces: Any = None
    ) -> None:
        if n < 1:
            raise ValueError(f"n must be at least 1, not {n}")
        self.num_envs = n
        self.waiting = False
        self.closed = False
        seeds = [None if seed is None else int(seed) + i for i in range(n)]
        with contextlib.closing(make(env_name)) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            # The fast engine plays a step in less time than a frame takes to pass through a pipe.
            is_fast = getattr(env.unwrapped, "engine", None) == "fast"
        self._groups = Shares(_EnvGroup, env_name, seeds, 1 if is_fast else available_cores())
        self.ps = [None] * n  # The course's code counts the envs with len(envs.ps).

    def reset(self) -> np.ndarray:
        self._require_open()
        return np.stack(self._groups.call("reset"))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[Any, ...]]:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Notes the action of each env, and returns at once. `step_wait` plays them."""
        if hasattr(actions, "cpu"):  # It is a torch tensor.
            actions = actions.cpu().numpy()
        chosen = list(np.atleast_1d(actions))
        if len(chosen) != self.num_envs:
            raise ValueError(f"expected {self.num_envs} actions, one per env, not {len(chosen)}")
        self._require_open()
        self._actions = chosen
        self.waiting = True

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[Any, ...]]:
        if not self.waiting:
            raise RuntimeError("call step_async before step_wait")
        self.waiting = False
        frames, rewards, dones, infos = zip(*self._groups.call("step", self._actions), strict=True)
        return np.stack(frames), np.array(rewards), np.array(dones), infos

    def close(self) -> None:
        self.closed = True
        self._groups.close()

    def _require_open(self) -> None:
        if self.closed:
            raise RuntimeError("these envs are closed; make a new parallelEnv")
