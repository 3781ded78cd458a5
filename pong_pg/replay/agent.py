"""A saved policy as other programs use it: a stock env's observation in, its action out."""

from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.course.saved import is_course_file, load_course_policy
from pong_pg.envs.viewer import Viewer
from pong_pg.policies.files import SHIPPED_POLICY, SavedPolicy, load_policy
from pong_pg.replay.player import Player
from pong_pg.support.errors import InputError


def open_policy(source: str | Path | None, network: str | None = None) -> SavedPolicy:
    """From a run folder, a policy file of ours or of the course; None is the shipped policy."""
    path = SHIPPED_POLICY if source is None else Path(source).expanduser()
    if path.is_dir():
        if not (path / "policy.pt").exists():
            raise InputError(f"{path} has no policy.pt. Name a run folder that has trained.")
        path /= "policy.pt"
    return load_course_policy(path) if is_course_file(path) else load_policy(path, network)


class Agent:
    """Call `reset` before each game, then `act` on every observation."""

    def __init__(
        self, saved: SavedPolicy, greedy: bool, seed: int | None, env_frame_skip: int | None
    ) -> None:
        task = saved.task
        stock = None if task.family == "vector" else task.atari.env_frame_skip
        usual = stock if stock and task.frame_skip % stock == 0 else task.frame_skip
        self._viewer = Viewer(task, env_frame_skip or usual)
        self._saved = saved
        self._rng = None if greedy else np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._viewer.reset()
        self._player = Player(self._saved, [self._rng])

    def act(self, observation: Any) -> Any:
        spaces = self._saved.policy.spaces
        if self._viewer.see(observation):
            seen = self._viewer.observation
            if seen.shape != spaces.observation_shape:
                raise ValueError(f"expected shape {spaces.observation_shape}, not {seen.shape}")
            self._action = spaces.to_env(self._player.act(seen[None]).actions)[0]
        action = self._viewer.stock_action(self._action)
        return action if spaces.continuous else int(action)


def load(
    source: str | Path | None = None,
    *,
    greedy: bool = False,
    seed: int | None = None,
    network: str | None = None,
    env_frame_skip: int | None = None,
) -> Agent:
    """The agent in a run folder or policy file; by default, the one that ships with pong_pg.

    `network` is FILE.py:CLASS, for a policy trained with one. `env_frame_skip` is the number of
    frames in a step of your env, if that differs from the id that the policy was trained on.
    """
    return Agent(open_policy(source, network), greedy, seed, env_frame_skip)
