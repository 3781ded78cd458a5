"""Pong: its choice of screens, its sets of actions, the course's timing, and self-play."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from pong_pg.games.atari import EmulatedGame
from pong_pg.games.consoles import FIRE, Consoles, frames_of_play
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.game import Game
from pong_pg.games.screens import GREYS, pong_screen_from_palette
from pong_pg.preprocessing.own import OwnPipeline
from pong_pg.preprocessing.pipeline import Pipeline
from pong_pg.preprocessing.stages import FIELD_ROWS, PIPELINES
from pong_pg.settings.declared import PongRules
from pong_pg.support.errors import InputError, unknown
from pong_pg.usercode.references import absolute_reference, is_reference, read_code, split_reference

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
    action_counts: ClassVar = {name: len(actions) for name, actions in ACTION_SETS.items()}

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
        if self.screens not in PIPELINES and not is_reference(self.screens):
            raise unknown("--screens", self.screens, [*PIPELINES, "FILE.py:NAME"])
        if self.screens != "pong" and self.self_play:
            raise InputError(
                f"--screens {self.screens_name} cannot be used with --self-play. Leave out one."
            )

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

    def screen_reader(self) -> Callable[[Any, np.ndarray | None], np.ndarray]:
        if self.screens == "pong":
            return lambda ale, _: pong_screen_from_palette(ale.getScreen())
        return super().screen_reader()

    def stock_actions(self, count: int) -> tuple[int, ...]:
        return ACTION_SETS[self.actions]

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        """All the stacked screens in one picture, with the older ones dimmer."""
        if not self.sees_objects:
            return super().glimpse(observation)
        brightness = np.linspace(1, 0.4, len(observation))[::-1, None, None]
        return (observation * brightness).max(0).astype(np.uint8)

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """A mask for the ball and for each paddle, on each screen."""
        if observation.ndim != 3 or self.screens not in PIPELINES:
            return np.zeros((0, *observation.shape), bool)  # Where they lie in a frame is unknown.
        if not self.sees_objects:
            return super().regions(observation)
        one_screen = np.eye(len(observation), dtype=bool)[..., None, None]
        return np.concatenate([one_screen & (observation == grey) for grey in GREYS])

    def screen_area(self, picture: np.ndarray) -> np.ndarray:
        return picture if self.is_standard else picture[FIELD_ROWS]

    def action_names(self, actions: range) -> list[str]:
        return [ACTION_NAMES[action] for action in ACTION_SETS[self.actions]]

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        own_actions = range(len(ACTION_SETS[self.actions]))
        return observation_shape == self.observation_shape and actions == own_actions

    @property
    def screens_name(self) -> str:
        return PureWindowsPath(self.screens).name

    @property
    def pipeline(self) -> Pipeline:
        """Asking for this runs the user's file, if `screens` names one."""
        if self.screens in PIPELINES:
            return super().pipeline
        path, _ = split_reference(self.screens)
        return _own_pipeline(absolute_reference(self.screens), read_code(path))

    @property
    def sees_objects(self) -> bool:
        """Whether its observations are Pong's own screens, which spans can describe."""
        return self.screens == "pong" and not self.frame_difference

    @property
    def is_standard(self) -> bool:
        return self.screens == "standard"

    @property
    def observes(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.sees_objects:
            return ("screens", "Pong's screens")
        return ("screens",) if len(self.observation_shape) == 3 else ("vectors",)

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


@lru_cache(maxsize=32)
def _own_pipeline(reference: str, source: bytes) -> OwnPipeline:
    """The file runs once. `source` is here so that it runs again after it has been edited."""
    return OwnPipeline(reference, _trial_frames())


@cache
def _trial_frames() -> list[np.ndarray]:
    """A game's first frame, and some of a rally. Saved policies hold a fingerprint of these."""
    frames = frames_of_play(Pong(), 120)
    return [frames[0], *frames[64::11]]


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
