"""Plays whole episodes on a stock Gymnasium env, one decision at a time, for scores and videos."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pong_pg.games.game import Game
from pong_pg.support.errors import InputError, first_line

log = logging.getLogger(__name__)
# An Atari game is ended after this long without a reward, as when a greedy agent never serves.
STALLED_FRAMES = 5 * 60 * 60
_NOT_FOR_TRAINING = 0x5C09E  # this keeps these episodes' seeds apart from every training run's


class EpisodeId(NamedTuple):
    """Episode `number` of the series that `seed` names."""

    seed: int
    number: int
    sticky: float = 0.0

    def rng(self, stream: int) -> np.random.Generator:
        """One of this episode's independent generators. Stream 0 is for the env itself."""
        return np.random.default_rng([_NOT_FOR_TRAINING, self.seed, self.number, stream])


class Episode:
    """One episode that is being played.

    With a `render_mode` of "rgb_array", each step leaves its `pictures`. "human" opens a window.
    """

    def __init__(self, game: Game, which: EpisodeId, render_mode: str | None = None) -> None:
        opening = game.open(which.rng(0), which.sticky, render_mode)
        self.game = game
        self.env = opening.env
        self.viewer = opening.viewer
        self.fps = opening.fps
        self.score = opening.score
        self.over = False
        self._observation = opening.observation
        self._keeps_pictures = render_mode == "rgb_array"
        self._idle_frames = 0.0
        self._frames_in_a_step = 60 / self.fps
        self.viewer.see(self._observation)

    def step(self, action: Any) -> None:
        """Step the stock env until the policy has to decide again, or the episode is over."""
        self.pictures: list[np.ndarray] = []
        while not self.over:
            self._draw()
            outcome = self.env.step(self.viewer.stock_action(action))
            self._observation, reward, terminated, truncated, _ = outcome
            self.score += float(reward)
            self.over = bool(terminated or truncated) or self._has_stalled(float(reward))
            if self.viewer.see(self._observation) and not self.over:
                return
        self._draw()

    def _has_stalled(self, reward: float) -> bool:
        self._idle_frames = 0 if reward else self._idle_frames + self._frames_in_a_step
        stalled = self.game.emulated and self._idle_frames >= STALLED_FRAMES
        if stalled:
            log.warning("A game had no reward for five minutes of play, and was ended there.")
        return stalled

    def _draw(self) -> None:
        if not self._keeps_pictures:
            return
        try:
            self.pictures.append(self.game.picture(self.env, self._observation))
        except Exception as error:
            raise InputError(f"the environment cannot draw itself. {first_line(error)}") from error
        if self.pictures[-1].ndim != 3:
            raise InputError("the environment draws no pictures.")


class Episodes:
    """One worker's share of some episodes, which step together."""

    def __init__(self, game: Game, ids: Sequence[EpisodeId]) -> None:
        self.episodes = [Episode(game, which) for which in ids]

    def step(self, actions: Sequence[Any] = ()) -> list[tuple[np.ndarray, float, bool]]:
        """Take the actions, if any. Gives each episode's observation, score, and if it is over."""
        for episode, action in zip(self.episodes, actions, strict=False):
            episode.step(action)
        return [(one.viewer.observation, one.score, one.over) for one in self.episodes]

    def close(self) -> None:
        for episode in self.episodes:
            episode.env.close()
