"""Pong: its small screens, its action sets, and its defaults.

Pong for two, with the policy that is being trained at both paddles.

Pong's presets. Networks and algorithms hold the values that were tuned for each.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from pong_pg.games.atari import EmulatedGame
from pong_pg.games.envs import AtariEnvs
from pong_pg.games.game import Game
from pong_pg.games.rules import STANDARD_STICKY, parse_atari_id
from pong_pg.games.screens import FIELD, GREYS, PONG_SIZE, pong_screen, pong_screen_from_palette
from pong_pg.settings.parts import Defaults, Preset, take, when
from pong_pg.settings.values import setting

# In Gymnasium's order. The controller is a knob, and turning it right moves the paddle up.
ACTION_NAMES = ("NOOP", "FIRE", "RIGHT (up)", "LEFT (down)", "RIGHTFIRE (up)", "LEFTFIRE (down)")
ACTION_SETS = {"two": (4, 5), "three": (1, 4, 5), "all": (0, 1, 2, 3, 4, 5)}
# Without a critic to stand in for what is cut off, a rollout must be long.
WHOLE_RALLIES = {"num_envs": 64, "rollout_steps": 128, "minibatch_size": 2048}


@dataclass(frozen=True)
class Pong(EmulatedGame, name="pong"):
    observes, screen_size = ("screens", "Pong's screens"), PONG_SIZE
    score_range, has_rallies, has_two_players = (-21.0, 21.0), True, True
    defaults: ClassVar[Defaults] = {
        # Without sticky actions, one memorised rally wins, and little else is learned.
        when(): {"network": "correlation", "sticky": STANDARD_STICKY}
        | {"gae_lambda": 0.95, "entropy": 0.02},
        when(preset="quick"): {"sticky": 0.0},
        when(preset="best"): {"network": "correlation-wide"},
    }

    @classmethod
    def claims(cls, choice: str) -> bool:
        parsed = parse_atari_id(choice)
        return parsed is not None and parsed.rom == "pong"

    @classmethod
    def stock_rules(cls, env: str, given: Mapping[str, Any]) -> dict[str, Any]:
        rules = cls.said_by_id(env)
        return rules | {"frame_stack": 3 if given.get("sticky", rules.get("sticky")) else 2}

    def preprocess(self, frame: np.ndarray, frame_before: np.ndarray | None) -> np.ndarray:
        return pong_screen(frame)

    def read_screen(self, ale: Any, frame_before: np.ndarray | None) -> np.ndarray:
        return pong_screen_from_palette(ale.getScreen())

    def stock_actions(self, count: int) -> tuple[int, ...]:
        return ACTION_SETS[self.actions]

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        fading = np.linspace(1, 0.4, len(observation))[::-1, None, None]  # older is dimmer
        return (observation * fading).max(0).astype(np.uint8)

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """The ball and each paddle, in each frame."""
        one_frame = np.eye(len(observation), dtype=bool)[..., None, None]
        return np.concatenate([one_frame & (observation == grey) for grey in GREYS])

    def screen_area(self, picture: np.ndarray) -> np.ndarray:
        return picture[FIELD[0].start : FIELD[0].stop]

    def action_names(self, actions: range) -> list[str]:
        return [ACTION_NAMES[action] for action in ACTION_SETS[self.actions]]

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        own = range(len(ACTION_SETS[self.actions]))
        return observation_shape == self.observation_shape and actions == own

    @property
    def obstacle_to_fast_engine(self) -> str | None:
        return "it covers mode 0 and difficulty 0 only" if self.mode or self.difficulty else None


class _Pairs(AtariEnvs):
    """Two envs are one game, so they share its timing. Each has its own sticky actions."""

    def _draw_frames(self, shape: int | tuple[int, int]) -> np.ndarray:
        return super()._draw_frames(shape)[..., ::2].repeat(2, -1)

    def _draw_waits(self, shape: int | tuple[int, int]) -> np.ndarray:
        return super()._draw_waits(shape)[..., ::2].repeat(2, -1)

    def _own_draws(self) -> None:
        if self._streams:
            raise ValueError("envs that play each other cannot have a seed each")


@dataclass(frozen=True)
class SelfPlayPong(Pong, name="self-play"):
    self_play: bool = setting(False, "train against itself, not the computer", exclusive=True)

    title = "Pong for two"
    against_itself, envs_class = True, _Pairs

    @classmethod
    def claims(cls, choice: str) -> bool:
        return False  # its setting chooses it, and no id

    @property
    def as_scored(self) -> Game:
        return take(Pong, asdict(self))


class PongPreset(Preset):
    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if not issubclass(config.parts["game"], Pong):
            yield f"--preset {cls.name} is for Pong, not {config.env}. Leave out one of them."


class Quick(PongPreset, name="quick"):
    """The soonest win, without sticky actions."""


class Best(PongPreset, name="best"):
    """The highest score."""
