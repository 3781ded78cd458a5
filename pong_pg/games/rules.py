"""Gymnasium's ids for Atari games, and the protocol that each stands for.

The rules that an Atari game is played by, whatever plays it.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import gymnasium
import numpy as np

from pong_pg.games.game import Game, StockEnv
from pong_pg.settings.declared import AtariRules
from pong_pg.support.errors import InputError

_TWO_PLAYERS_ONLY = ("combat", "joust", "maze_craze", "warlords")
MAX_GAME_FRAMES = 108_000
STANDARD_STICKY = 0.25
STANDARD_FRAME_SKIP = 4


@dataclass(frozen=True)
class AtariId:
    """The protocol that an Atari environment id stands for."""

    rom: str
    sticky: float
    env_frame_skip: int | None
    """Frames in one step of the stock environment; None is a random 2 to 4."""


def parse_atari_id(env: str) -> AtariId | None:
    """The protocol behind an id such as ALE/Pong-v5 or PongNoFrameskip-v4; None for others."""
    if env.lower() == "pong":
        return AtariId("pong", 0.0, STANDARD_FRAME_SKIP)
    modern = re.fullmatch(r"(?:ale_py:)?(?:ALE/)?(\w+)-v5", env)
    classic = re.fullmatch(r"(?:ale_py:)?(\w+?)(NoFrameskip|Deterministic|)-v([04])", env)
    match = modern or classic
    if match is None:
        return None
    rom = _roms().get(match[1])
    # Toy games share names with ROMs, and only the older ROMs ever had such short ids.
    spec = gymnasium.registry.get(env)
    if rom is None or (spec and "ale_py" not in str(spec.entry_point)):
        return None
    if (
        classic
        and not classic[2]
        and classic[3] == "0"
        and f"{match[1]}-v4" not in gymnasium.registry
    ):
        return None
    if modern:
        return AtariId(rom, STANDARD_STICKY, STANDARD_FRAME_SKIP)
    fixed = 3 if rom == "space_invaders" else STANDARD_FRAME_SKIP  # at 4, its lasers never show
    frame_skip = {"NoFrameskip": 1, "Deterministic": fixed, "": None}[match[2]]
    return AtariId(rom, STANDARD_STICKY if match[3] == "0" else 0.0, frame_skip)


def stock_name(rom: str) -> str:
    """A ROM's name as Gymnasium's ids spell it: space_invaders is SpaceInvaders."""
    return rom.title().replace("_", "")


@cache
def _roms() -> dict[str, str]:
    from ale_py.roms import get_all_rom_ids

    return {stock_name(rom): rom for rom in get_all_rom_ids() if rom not in _TWO_PLAYERS_ONLY}


@dataclass(frozen=True)
class Rules(AtariRules, Game):
    emulated = True
    zoom = 3
    screen_size: ClassVar[int]

    def __post_init__(self) -> None:
        if self.id.env_frame_skip is None and self.frame_skip != STANDARD_FRAME_SKIP:
            raise InputError(f"{self.env} skips a random 2 to 4 frames. Use a NoFrameskip id.")

    @classmethod
    def said_by_id(cls, env: str) -> dict[str, Any]:
        named = cls(env, actions="all").id
        skip = {"frame_skip": 3} if named.env_frame_skip == 3 else {}
        return {} if env.lower() == "pong" else {"sticky": named.sticky} | skip

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.same_starts:
            yield f"--same-starts is for vector observations, not {config.env}. Leave it out."

    def preprocess(self, frame: np.ndarray, frame_before: np.ndarray | None) -> np.ndarray:
        """An RGB frame, and the one before if there is any to pool with, to a policy's screen."""
        raise NotImplementedError

    def read_screen(self, ale: Any, frame_before: np.ndarray | None) -> np.ndarray:
        return self.preprocess(ale.getScreenRGB(), frame_before)

    def stock_actions(self, count: int) -> tuple[int, ...]:
        """The stock environment's action, out of `count`, for each of the policy's."""
        return tuple(range(count))

    def picture(self, env: StockEnv, observation: Any) -> np.ndarray:
        return np.asarray(observation)

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        return observation[-1]

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        return observation_shape == self.observation_shape and actions in [
            *map(range, range(1, 19))
        ]

    @property
    def id(self) -> AtariId:
        parsed = parse_atari_id(self.env)
        assert parsed is not None, f"{self.env} is no Atari game"
        return parsed

    @property
    def skips_per_step(self) -> int:
        """Frame skips in one decision. The action is held for the first, and others are idle."""
        return 1

    @property
    def pools_frames(self) -> bool:
        """Whether a screen is the maximum of a skip's last two frames."""
        return False

    @property
    def stickiness(self) -> float:
        return self.sticky

    @property
    def observation_shape(self) -> tuple[int, int, int]:
        return self.frame_stack, self.screen_size, self.screen_size

    @property
    def observation_bytes(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def frames_per_step(self) -> int:
        return self.skips_per_step * (3 if self.id.env_frame_skip is None else self.frame_skip)
