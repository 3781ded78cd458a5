"""Two-player Pong: a `Match` is one game between two players, each of whom moves a paddle.

A player is an agent (`AgentPlayer`), or a person (`HumanPlayer`, in window.py).
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pong_pg.fast.envs import checked_start
from pong_pg.games.consoles import NOOP
from pong_pg.games.game import EpisodeId
from pong_pg.games.rules import Rules
from pong_pg.playing.agent import Agent
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.errors import InputError

if TYPE_CHECKING:  # Importing it would import numba, which is slow.
    from pong_pg.fast.engine.court import Court

# Two good players can rally for ever. After a minute of frames, the ball is served again, which
# tennis calls a let. The fifth let ends the game.
LONGEST_RALLY = 60 * 60
MOST_LETS = 5
MOST_IDLE_FRAMES = 30  # Each game starts with a random wait, so that no two are alike.


class Handicap(NamedTuple):
    """What makes an agent easier to beat."""

    sticky: float
    """The chance, on each frame, that its last action is repeated in place of its new one."""
    smashes: bool = True
    """Whether its button works. Holding the button while hitting the ball speeds the ball up."""


# The levels that a person can play against.
LEVELS = {
    "easy": Handicap(sticky=0.95, smashes=False),
    "medium": Handicap(sticky=0.85, smashes=False),
    "hard": Handicap(sticky=0.25),
}


class Player(Protocol):
    """Whoever moves one of the two paddles."""

    def move(self, court: "Court", side: int) -> None:
        """Sets this side's controller for the coming frame."""


class AgentPlayer:
    """An agent at one paddle. It sees the picture as often as it did in training."""

    def __init__(
        self, saved: SavedPolicy, rng: np.random.Generator, handicap: Handicap, greedy: bool = False
    ) -> None:
        rules = saved.game
        assert isinstance(rules, Rules)
        self.saved = saved
        # Standard screens are made of the last two frames, so that agent is shown every one.
        self.agent = Agent(saved, greedy, rng, 1 if rules.pools_frames else rules.frame_skip)
        self.handicap = handicap
        self._rng = rng
        skip = rules.frames_per_step // rules.skips_per_step
        self._frames_per_look = 1 if rules.pools_frames else skip
        self._frames = 0
        self._chosen = NOOP
        self._executed = NOOP

    def move(self, court: "Court", side: int) -> None:
        if self._frames % self._frames_per_look == 0:
            self._chosen = self.agent.act(court.picture(side))
        self._frames += 1
        if self._rng.random() >= self.handicap.sticky:
            self._executed = self._chosen
        court.press(side, self._executed)
        if not self.handicap.smashes:
            court.buttons[side] = False


def two_player_start() -> np.ndarray:
    """Returns the console's memory at the start of a game, if this machine can play one."""
    start = checked_start()
    if isinstance(start, str):
        raise InputError(f"two players need the fast engine, which cannot be used: {start}.")
    return start


class Match:
    """One game to 21. The `first` player has the right paddle, or the left if `swapped`."""

    def __init__(self, first: Player, second: Player, which: EpisodeId, swapped: bool) -> None:
        start = two_player_start()
        from pong_pg.fast.engine.court import Court

        self.court = Court(start)
        self.swapped = swapped
        self.lets = 0
        self._rally_frames = 0
        self._left_and_right = (first, second) if swapped else (second, first)
        for _ in range(which.rng(0).integers(1, MOST_IDLE_FRAMES + 1)):
            self.court.play_frame()

    def frames(self) -> Iterator[None]:
        """Plays what is left of the game, and yields after each frame."""
        court = self.court
        while not court.over and self.lets < MOST_LETS:
            for side, player in enumerate(self._left_and_right):
                player.move(court, side)
            if court.serving:
                # We serve for the players, since one who never pressed would stall the game.
                court.buttons = [True, True]
            court.play_frame()
            self._rally_frames = 0 if court.serving else self._rally_frames + 1
            if self._rally_frames == LONGEST_RALLY:
                self.lets += 1
                court.serve_again()
            yield

    def finish(self) -> tuple[int, int]:
        """Plays to the end of the game, and returns the `points`."""
        for _ in self.frames():
            pass
        return self.points

    @property
    def points(self) -> tuple[int, int]:
        """The first player's points, and the second's."""
        left, right = self.court.scores
        return (left, right) if self.swapped else (right, left)
