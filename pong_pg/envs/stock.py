"""Whole games on stock Gymnasium, a decision at a time. Every reported score comes from here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pong_pg.envs.gym import make_gym, make_stock_atari
from pong_pg.envs.plans import NOOP
from pong_pg.envs.task import Task
from pong_pg.envs.viewer import Viewer
from pong_pg.support.errors import InputError, first_line

ATARI_FPS = 60
_NOT_FOR_TRAINING = 0x5C09E  # keeps these games' seeds apart from every training run's


class Game(NamedTuple):
    """Game `number` of the series that `seed` names."""

    seed: int
    number: int
    sticky: float = 0.0

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([_NOT_FOR_TRAINING, self.seed, self.number, stream])


class StockGame:
    """`on_frame` sees each picture, `fps` to a second of play. "human" opens a window."""

    def __init__(
        self,
        task: Task,
        game: Game,
        on_frame: Callable[[np.ndarray], None] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.score, self.over, self._on_frame = 0.0, False, on_frame
        rng = game.rng(0)
        seed = int(rng.integers(2**31))
        if task.family == "vector":
            self.env = make_gym(task.env, render_mode or ("rgb_array" if on_frame else None))
            self.fps = self.env.metadata.get("render_fps") or 30
            self.viewer = Viewer(task, task.frame_skip)
            self._observation, _ = self.env.reset(seed=seed)
        else:
            random_skip = task.atari.env_frame_skip is None
            # Single frames are for smooth pictures, and for the maximum over a skip's last two.
            whole_skips = random_skip or (task.family == "pong" and not on_frame)
            skip = task.frame_skip if whole_skips else 1
            self.env = make_stock_atari(
                task, game.sticky, None if random_skip else skip, render_mode
            )
            self.fps = ATARI_FPS / (3 if random_skip else skip)
            self.viewer = Viewer(task, skip)
            self.env.reset(seed=seed)
            ale = self.env.unwrapped.ale  # type: ignore[attr-defined]
            for _ in range(rng.integers(1, max(task.noop_max, 1) + 1)):
                self.score += ale.act(NOOP)
            self._observation = ale.getScreenRGB()
        self.viewer.see(self._observation)

    def step(self, action: Any) -> None:
        while not self.over:
            if self._on_frame:
                self._on_frame(self._picture())
            outcome = self.env.step(self.viewer.stock_action(action))
            self._observation, reward, terminated, truncated, _ = outcome
            self.score += float(reward)
            self.over = bool(terminated or truncated)
            if self.viewer.see(self._observation):
                break
        if self.over and self._on_frame:
            self._on_frame(self._picture())

    def _picture(self) -> np.ndarray:
        if self.viewer.family != "vector":
            return np.asarray(self._observation)
        try:
            picture = np.asarray(self.env.render())
        except Exception as error:
            raise InputError(f"the environment cannot draw itself. {first_line(error)}") from error
        if picture.ndim != 3:
            raise InputError("the environment draws no pictures.")
        return picture


class StockGames:
    """Several games that step together: one worker's share."""

    def __init__(self, task: Task, games: Sequence[Game]) -> None:
        self.games = [StockGame(task, game) for game in games]

    def step(self, actions: Sequence[Any] = ()) -> list[tuple[np.ndarray, float, bool]]:
        """Each game's observation, score and end, after these actions, if there are any."""
        for game, action in zip(self.games, actions, strict=False):
            game.step(action)
        return [(game.viewer.observation, game.score, game.over) for game in self.games]

    def close(self) -> None:
        for game in self.games:
            game.env.close()
