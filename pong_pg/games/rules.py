"""The rules that an Atari game is played by, and what Gymnasium's ids say about them.

`Rules` is all that an emulator or a vector env needs to know of a game. atari.py builds on it, and
makes those.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from pong_pg.games.game import Game, StockEnv
from pong_pg.preprocessing.pipeline import Pipeline, Stacking, as_picture, built_in_pipeline
from pong_pg.settings.declared import AtariRules
from pong_pg.support.errors import InputError

_TWO_PLAYERS_ONLY = ("combat", "joust", "maze_craze", "warlords")
MAX_ACTIONS = 18  # the joystick has nine positions, each with and without the button
MAX_GAME_FRAMES = 108_000  # a game is cut short after these 30 minutes
STANDARD_STICKY = 0.25
STANDARD_FRAME_SKIP = 4


@dataclass(frozen=True)
class AtariId:
    """What an Atari environment id says about how the game is played."""

    rom: str
    """The name of the game's cartridge, such as space_invaders."""
    sticky: float
    env_frame_skip: int | None
    """Frames in one step of the stock environment; None is a random 2 to 4."""


def parse_atari_id(env: str) -> AtariId | None:
    """Read an id such as ALE/Pong-v5 or PongNoFrameskip-v4. It is None if that is not Atari's."""
    if env.lower() == "pong":
        return AtariId("pong", 0.0, STANDARD_FRAME_SKIP)
    env = re.sub(r"^(pong_pg:)?Fast(?=Pong)", "", env)  # our own ids follow the rules of ALE's
    modern = re.fullmatch(r"(?:ale_py:)?(?:ALE/)?(\w+)-v5", env)
    classic = re.fullmatch(r"(?:ale_py:)?(\w+?)(NoFrameskip|Deterministic|)-v([04])", env)
    match = modern or classic
    if match is None:
        return None
    rom = _roms().get(match[1])
    # Some of Gymnasium's toy games, such as Blackjack, have the same name as a cartridge.
    spec = gymnasium.registry.get(env)
    if rom is None or (spec and "ale_py" not in str(spec.entry_point)):
        return None
    if modern:
        return AtariId(rom, STANDARD_STICKY, STANDARD_FRAME_SKIP)

    name, variant, version = match.groups()
    # Only the older cartridges ever had an id as short as NAME-v0, and those have NAME-v4 too.
    if not variant and version == "0" and f"{name}-v4" not in gymnasium.registry:
        return None
    # With a skip of 4, the blinking lasers of Space Invaders would never show.
    fixed_skip = 3 if rom == "space_invaders" else STANDARD_FRAME_SKIP
    frame_skip = {"NoFrameskip": 1, "Deterministic": fixed_skip, "": None}[variant]
    return AtariId(rom, STANDARD_STICKY if version == "0" else 0.0, frame_skip)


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

    def __post_init__(self) -> None:
        if self.id.env_frame_skip is None and self.frame_skip != STANDARD_FRAME_SKIP:
            raise InputError(f"{self.env} skips a random 2 to 4 frames. Use a NoFrameskip id.")

    @classmethod
    def said_by_id(cls, env: str) -> dict[str, Any]:
        if env.lower() == "pong":  # this is our own short name, which leaves all to the recipe
            return {}
        atari_id = cls(env, actions="all").id
        said: dict[str, Any] = {"sticky": atari_id.sticky}
        if atari_id.env_frame_skip == 3:
            said["frame_skip"] = 3
        return said

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.same_starts:
            yield f"--same-starts is for vector observations, not {config.env}. Leave it out."

    def screen_reader(self) -> Callable[[Any, np.ndarray | None], np.ndarray]:
        """A function from an emulator, and the frame before if `pools_frames`, to the screen."""
        pipeline = self.pipeline
        return lambda ale, frame_before: pipeline(ale.getScreenRGB(), frame_before)

    def stock_actions(self, count: int) -> tuple[int, ...]:
        """The stock environment's action, out of `count`, for each of the policy's."""
        return tuple(range(count))

    def picture(self, env: StockEnv, observation: Any) -> np.ndarray:
        return np.asarray(observation)

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        """The newest screen, or the difference. Floats are stretched from black to white."""
        newest = (
            observation if self.frame_difference else np.split(observation, self.frame_stack)[-1]
        )
        picture = as_picture(newest)
        if picture is None or picture.dtype == np.uint8:
            return newest.reshape(-1) if picture is None else picture
        low, high = picture.min(), picture.max()
        if self.frame_difference:  # so that what stands still keeps the same grey
            high = max(-low, high) or 1
            low = -high
        return (255 * (picture - low) / (high - low or 1)).astype(np.uint8)

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        possible_actions = [range(count) for count in range(1, MAX_ACTIONS + 1)]
        return observation_shape == self.observation_shape and actions in possible_actions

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
    def screens_name(self) -> str:
        """Its choice of --screens, without a file's folder, which may be private."""
        return "standard"

    @property
    def pipeline(self) -> Pipeline:
        return built_in_pipeline(self.screens_name)

    @property
    def stacking(self) -> Stacking:
        return Stacking(self.pipeline, self.frame_stack, self.frame_difference)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.stacking.shape

    @property
    def observation_bytes(self) -> int:
        return math.prod(self.observation_shape) * self.stacking.dtype.itemsize

    @property
    def frames_per_step(self) -> int:
        return self.skips_per_step * (3 if self.id.env_frame_skip is None else self.frame_skip)
