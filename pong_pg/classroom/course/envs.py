"""The course's `make` and `parallelEnv`, which give Gymnasium's envs the interface of old gym.

Worker processes import this module, so it does without torch, which is slow to import.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pong_pg.games.choose import game_class
from pong_pg.games.game import StockEnv
from pong_pg.support.workers import Worker, available_cores, split_evenly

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
    kind = game_class(env_name)
    return OldGymEnv(kind.make_as_named(env_name, render_mode or "rgb_array", **options))


class _EnvGroup:
    """The envs that one worker process runs."""

    def __init__(self, env_name: str, seeds: Sequence[int | None]) -> None:
        self.envs = [make(env_name) for _ in seeds]
        for env, seed in zip(self.envs, seeds, strict=True):
            env.seed(seed)

    def spaces(self) -> tuple[Any, Any]:
        return self.envs[0].observation_space, self.envs[0].action_space

    def reset(self) -> list[Any]:
        return [env.reset() for env in self.envs]

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        results = []
        for env, action in zip(self.envs, actions, strict=True):
            observation, reward, done, info = env.step(action)
            if done:
                observation = env.reset()
            results.append((observation, reward, done, info))
        return results


class parallelEnv:
    """`n` envs that step together. They are divided among processes, one for each core.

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
        self._slices = split_evenly(n, available_cores())
        self._workers = [Worker(_EnvGroup, env_name, seeds[group]) for group in self._slices]
        # The course's code counts envs with len(envs.ps), so a process is listed once for each env.
        self.ps = [
            worker.process
            for worker, group in zip(self._workers, self._slices, strict=True)
            for _ in seeds[group]
        ]
        self.observation_space, self.action_space = self._workers[0].call("spaces")

    def reset(self) -> np.ndarray:
        self._require_open()
        for worker in self._workers:
            worker.send("reset")
        return np.stack(self._gather())

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[Any, ...]]:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Sends each env its action, and returns at once. `step_wait` collects the results."""
        if hasattr(actions, "cpu"):  # It is a torch tensor.
            actions = actions.cpu().numpy()
        chosen = list(np.atleast_1d(actions))
        if len(chosen) != self.num_envs:
            raise ValueError(f"expected {self.num_envs} actions, one per env, not {len(chosen)}")
        self._require_open()
        for worker, group in zip(self._workers, self._slices, strict=True):
            worker.send("step", chosen[group])
        self.waiting = True

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[Any, ...]]:
        if not self.waiting:
            raise RuntimeError("call step_async before step_wait")
        frames, rewards, dones, infos = zip(*self._gather(), strict=True)
        return np.stack(frames), np.array(rewards), np.array(dones), infos

    def close(self) -> None:
        self.closed = True
        for worker in self._workers:
            worker.close()

    def _require_open(self) -> None:
        if self.closed:
            raise RuntimeError("these envs are closed; make a new parallelEnv")

    def _gather(self) -> list[Any]:
        self.waiting = False
        return [result for worker in self._workers for result in worker.receive()]
