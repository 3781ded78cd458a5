"""Pong: its small screens, its sets of actions, the course's timing, and self-play."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pong_pg.games.atari import STANDARD_SIZE, EmulatedGame
from pong_pg.games.consoles import FIRE, Consoles
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.game import Game
from pong_pg.games.screens import FIELD, GREYS, PONG_SIZE, pong_screen, pong_screen_from_palette
from pong_pg.settings.declared import PongRules
from pong_pg.support.errors import InputError

# These are in Gymnasium's order. The controller is a knob, and turning it right moves a paddle up.
ACTION_NAMES = ("NOOP", "FIRE", "RIGHT (up)", "LEFT (down)", "RIGHTFIRE (up)", "LEFTFIRE (down)")
ACTION_SETS = {"two": (4, 5), "three": (1, 4, 5), "all": (0, 1, 2, 3, 4, 5)}
COURSE_OPENING_MOVES = 5
MODES = (0, 1)
DIFFICULTIES = (0, 1, 2, 3)  # 1 halves the opponent's paddle, 2 halves the agent's, and 3 both


@dataclass(frozen=True)
class Pong(PongRules, EmulatedGame):
    kind = "pong"
    score_range = (-21.0, 21.0)
    has_rallies = True
    has_two_players = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in MODES:
            raise InputError(f"{self.env} has no mode {self.mode}. Choices: 0, 1.")
        if self.self_play and self.difficulty in (1, 2):
            raise InputError(
                f"--self-play needs two paddles of one size, and --difficulty {self.difficulty} "
                "halves only one. Use --difficulty 0 or 3."
            )
        if self.course_timing and self.self_play:
            raise InputError("--course-timing cannot be used with --self-play. Leave out one.")
        if self.is_standard and self.self_play:
            raise InputError("--screens standard cannot be used with --self-play. Leave out one.")

    @classmethod
    def stock_rules(cls, env: str, given: Mapping[str, Any]) -> dict[str, Any]:
        rules = cls.said_by_id(env)
        if given.get("screens") == "standard":
            return rules | {"frame_stack": 4}
        is_sticky = given.get("sticky", rules.get("sticky"))
        return rules | {"frame_stack": 3 if is_sticky else 2}

    def envs_on(self, consoles: Consoles, num_envs: int, copy: bool) -> AtariEnvs:
        if self.self_play:
            return SelfPlayEnvs(self, consoles, num_envs, copy)
        if self.course_timing:
            return CourseEnvs(self, consoles, num_envs, copy)
        return AtariEnvs(self, consoles, num_envs, copy)

    def preprocess(self, frame: np.ndarray, frame_before: np.ndarray | None) -> np.ndarray:
        return super().preprocess(frame, frame_before) if self.is_standard else pong_screen(frame)

    def read_screen(self, ale: Any, frame_before: np.ndarray | None) -> np.ndarray:
        if self.is_standard:
            return super().read_screen(ale, frame_before)
        return pong_screen_from_palette(ale.getScreen())

    def stock_actions(self, count: int) -> tuple[int, ...]:
        return ACTION_SETS[self.actions]

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        """All the stacked screens in one picture, with the older ones dimmer."""
        if self.is_standard:
            return super().glimpse(observation)
        brightness = np.linspace(1, 0.4, len(observation))[::-1, None, None]
        return (observation * brightness).max(0).astype(np.uint8)

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """A mask for the ball and for each paddle, on each screen."""
        if self.is_standard:
            return super().regions(observation)
        one_screen = np.eye(len(observation), dtype=bool)[..., None, None]
        return np.concatenate([one_screen & (observation == grey) for grey in GREYS])

    def screen_area(self, picture: np.ndarray) -> np.ndarray:
        return picture if self.is_standard else picture[FIELD[0].start : FIELD[0].stop]

    def action_names(self, actions: range) -> list[str]:
        return [ACTION_NAMES[action] for action in ACTION_SETS[self.actions]]

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        own_actions = range(len(ACTION_SETS[self.actions]))
        return observation_shape == self.observation_shape and actions == own_actions

    def how_to_play(self, actions: range) -> dict[str, str]:
        return super().how_to_play(actions) | {"screens": self.screens}

    @property
    def is_standard(self) -> bool:
        return self.screens == "standard"

    @property
    def observes(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("screens",) if self.is_standard else ("screens", "Pong's screens")

    @property
    def screen_size(self) -> int:  # type: ignore[override]
        return STANDARD_SIZE if self.is_standard else PONG_SIZE

    @property
    def pools_frames(self) -> bool:
        return self.is_standard and self.id.env_frame_skip is not None

    @property
    def skips_per_step(self) -> int:
        return 2 if self.course_timing else 1

    @property
    def against_itself(self) -> bool:
        return self.self_play

    @property
    def as_scored(self) -> Game:
        return replace(self, self_play=False)

    @property
    def obstacle_to_fast_engine(self) -> str | None:
        return None


class SelfPlayEnvs(AtariEnvs):
    """Each pair of envs is the two sides of one game.

    So they share its frame skips and its random start. Each side has its own sticky actions.
    """

    def _for_games(self, values: np.ndarray) -> np.ndarray:
        return values[..., ::2].repeat(2, -1)


class CourseEnvs(AtariEnvs):
    """Each game starts as in the course: with the fire button, and then some random moves."""

    def _serve(self, which: np.ndarray, draws: RandomDraws | None) -> None:
        self._press(np.full(self.num_envs, FIRE, np.int8), self.rules.frame_skip * which)
        self._stack[which] = self._stack[which, -1:]
        for _ in range(COURSE_OPENING_MOVES):
            moves = self._draw(lambda rng, count: rng.choice(self.ale_actions, count), which)
            self._decide(moves.astype(np.int8), which)
