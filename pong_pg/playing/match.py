"""Two players in one game of Pong: who moves each paddle, and the rules that keep it going."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pong_pg.fast.envs import checked_start
from pong_pg.games.consoles import NOOP
from pong_pg.games.episode import EpisodeId
from pong_pg.games.rules import Rules
from pong_pg.playing.agent import Agent
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.errors import InputError

if TYPE_CHECKING:  # numba is slow to import
    from pong_pg.fast.engine.court import Court

LONGEST_RALLY, MOST_LETS = 60 * 60, 5  # a rally of a minute is a let, and is served again


class Player(Protocol):
    def move(self, court: "Court", side: int) -> None:
        """Set this side's controller for the coming frame."""


class Handicap(NamedTuple):
    sticky: float
    smashes: bool = True
    """Whether its button works, which makes the ball faster when it is hit."""


# What a person can choose to play against.
LEVELS = {"easy": Handicap(0.95, False), "medium": Handicap(0.85, False), "hard": Handicap(0.25)}


class PolicyPlayer:
    def __init__(
        self, saved: SavedPolicy, rng: np.random.Generator, handicap: Handicap, greedy: bool = False
    ) -> None:
        game = saved.game
        assert isinstance(game, Rules)
        self.saved, self.agent = saved, Agent(saved, greedy, rng, game.frame_skip)
        self.handicap, self._rng = handicap, rng
        self._hold = game.frames_per_step // game.skips_per_step
        self._frames, self._chosen, self._executed = 0, NOOP, NOOP

    def move(self, court: "Court", side: int) -> None:
        if self._frames % self._hold == 0:
            self._chosen = self.agent.act(court.picture(side))
        if self._rng.random() >= self.handicap.sticky:
            self._executed = self._chosen
        self._frames += 1
        court.press(side, self._executed)
        court.buttons[side] &= self.handicap.smashes


class Match:
    """One game. The `first` player has the right paddle, unless `swapped`."""

    def __init__(self, first: Player, second: Player, which: EpisodeId, swapped: bool) -> None:
        start = checked_start()
        if isinstance(start, str):
            raise InputError(f"two players need the fast engine, which cannot be used: {start}.")
        from pong_pg.fast.engine.court import Court

        self.court, self.swapped = Court(start), swapped
        self.lets = self._rally = 0
        self._players = (first, second) if swapped else (second, first)
        for _ in range(which.rng(0).integers(1, 31)):  # a random start, as in a game alone
            self.court.play_frame()

    def frames(self) -> Iterator[None]:
        """Plays what is left of the game, and yields after each frame."""
        court = self.court
        while not court.over and self.lets < MOST_LETS:
            for side, player in enumerate(self._players):
                player.move(court, side)
            if court.serving:  # or a player who never presses would stall the game
                court.buttons = [True, True]
            court.play_frame()
            self._rally = 0 if court.serving else self._rally + 1
            if self._rally == LONGEST_RALLY:
                self.lets += 1
                court.serve_again()
            yield

    def finish(self) -> tuple[int, int]:
        for _ in self.frames():
            pass
        return self.points

    @property
    def points(self) -> tuple[int, int]:
        """The first player's, then the second's."""
        left, right = self.court.scores
        return (left, right) if self.swapped else (right, left)
