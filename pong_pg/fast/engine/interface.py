"""The fast engine behind the methods of ALE's own emulator object, `ALEInterface`."""

from typing import Any, NamedTuple

import numpy as np
from ale_py import Action, ALEInterface

from pong_pg.fast.compiler import Array, kernel
from pong_pg.fast.engine import console, frames
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.engine.display import CENTRED_RESISTANCE
from pong_pg.fast.envs import checked_start
from pong_pg.games.consoles import NOOP
from pong_pg.games.pong import DIFFICULTIES, MODES
from pong_pg.games.rules import MAX_ACTIONS

_ACTIONS = [Action(number) for number in range(MAX_ACTIONS)]
# Pong's controller has no up or down, so each of the 18 actions is the same as one of its six.
_WITHOUT_UP_AND_DOWN = {
    key: getattr(Action, action.name.replace("UP", "").replace("DOWN", "") or "NOOP").value
    for action in _ACTIONS
    for key in (action, action.value)
}
_SETTINGS = ("random_seed", "repeat_action_probability", "max_num_frames_per_episode")
_USE_ALE = "Use the id ALE/Pong-v5 for that."


class SavedGame(NamedTuple):
    task: tuple[int, int]
    memory: Array
    resistance: int
    action: int
    episode_frames: int
    all_frames: int
    rng: Any


class FastInterface:
    """Its methods have ALE's names and meanings. `settings` is an ALE that holds no game.

    As in ALE, a setting takes effect in `loadROM`, and a mode or difficulty in `reset_game`.
    """

    def __init__(self, settings: ALEInterface) -> None:
        self._settings = settings
        self.getInt, self.getFloat = settings.getInt, settings.getFloat
        self.getBool, self.getString = settings.getBool, settings.getString

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the fast engine has no ale.{name}. {_USE_ALE}")

    def setInt(self, name: str, value: int) -> None:
        _require_followed(name)
        self._settings.setInt(name, value)

    def setFloat(self, name: str, value: float) -> None:
        _require_followed(name)
        self._settings.setFloat(name, value)

    def loadROM(self, path: Any) -> None:
        if not console.is_known_rom(path.read_bytes()):
            raise ValueError("the fast engine plays Pong only.")
        self._sticky = self.getFloat("repeat_action_probability")
        self._most_frames = self.getInt("max_num_frames_per_episode") or np.inf
        # ALE has this same generator, and takes two of its words on each frame, as one random
        # float does here. So a seed makes the same frames sticky on both.
        self._rng = np.random.RandomState(self.getInt("random_seed") % 2**32)
        self._mode = self._difficulty = self._all_frames = 0
        self.reset_game()

    def setMode(self, mode: int) -> None:
        self._mode = mode

    def setDifficulty(self, difficulty: int) -> None:
        self._difficulty = difficulty

    def reset_game(self) -> None:
        self._task = (self._mode, self._difficulty)
        start = checked_start(*self._task)
        if isinstance(start, str):
            raise RuntimeError(f"the fast engine cannot be used: {start}. {_USE_ALE}")
        self._memory = console.new_game(start)
        self._resistance = CENTRED_RESISTANCE
        self._action = NOOP
        self._lead = 0
        self._over = False
        self._episode_frames = frames.task(*self._task).frames_in_a_reset
        self._all_frames += self._episode_frames

    def act(self, action: Action | int, paddle_strength: float = 1.0) -> int:
        """Plays one frame, and returns its reward."""
        if paddle_strength != 1:
            raise ValueError(f"the fast engine turns the knob at full strength only. {_USE_ALE}")
        if not self._sticky or self._rng.random_sample() >= self._sticky:
            self._action = _WITHOUT_UP_AND_DOWN[action]
        if self._over or self._episode_frames >= self._most_frames:
            return 0
        lead_before = self._lead
        self._resistance, self._lead, self._over = _play(
            self._memory, self._resistance, self._action
        )
        self._episode_frames += 1
        self._all_frames += 1
        return self._lead - lead_before

    def game_over(self, *, with_truncation: bool = True) -> bool:
        return self._over or (with_truncation and self.game_truncated())

    def game_truncated(self) -> bool:
        return self._episode_frames >= self._most_frames

    def getScreenRGB(self, out: Array | None = None) -> Array:
        return _given_in(out, frames.task(*self._task).frame(self._memory, "rgb"))

    def getScreenGrayscale(self, out: Array | None = None) -> Array:
        return _given_in(out, frames.task(*self._task).frame(self._memory, "grey"))

    def getScreen(self, out: Array | None = None) -> Array:
        return _given_in(out, frames.task(*self._task).frame(self._memory, "indices"))

    def getRAM(self, out: Array | None = None) -> Array:
        """All of it is as in ALE, but for `console.DISPLAY_ONLY_RAM`."""
        return _given_in(out, self._memory[console.RAM :].copy())

    def setRAM(self, index: int, value: int) -> None:
        self._memory[console.RAM :][index] = value

    def cloneState(self, *, include_rng: bool = False) -> SavedGame:
        rng = self._rng.get_state() if include_rng else None
        counts = (self._resistance, self._action, self._episode_frames, self._all_frames)
        return SavedGame(self._task, self._memory.copy(), *counts, rng)

    def restoreState(self, state: SavedGame) -> None:
        self._mode, self._difficulty = self._task = state.task
        self._memory = state.memory.copy()
        self._resistance, self._action = state.resistance, state.action
        self._episode_frames, self._all_frames = state.episode_frames, state.all_frames
        opponent, agent = (int(self._memory[address]) for address in console.SCORES)
        self._lead = agent - opponent
        self._over = console.WINNING_SCORE in (opponent, agent)
        if state.rng is not None:
            self._rng.set_state(state.rng)

    def cloneSystemState(self) -> SavedGame:
        return self.cloneState(include_rng=True)

    restoreSystemState = restoreState

    def lives(self) -> int:
        return 0

    def getEpisodeFrameNumber(self) -> int:
        return self._episode_frames

    def getFrameNumber(self) -> int:
        return self._all_frames

    def getScreenDims(self) -> tuple[int, int]:
        return 210, 160

    def getRAMSize(self) -> int:
        return console.STATE_SIZE - console.RAM

    def getLegalActionSet(self) -> list[Action]:
        return list(_ACTIONS)

    def getMinimalActionSet(self) -> list[Action]:
        return [_ACTIONS[number] for number in FastConsoles.minimal_actions]

    def getAvailableModes(self) -> list[int]:
        return list(MODES)

    def getAvailableDifficulties(self) -> list[int]:
        return list(DIFFICULTIES)


def _require_followed(setting: str) -> None:
    if setting not in _SETTINGS:
        raise ValueError(f"the fast engine has no setting {setting!r}. {_USE_ALE}")


def _given_in(out: Array | None, result: Array) -> Array:
    if out is not None:
        out[...] = result.reshape(out.shape)
    return result


@kernel
def _play(memory: Array, resistance: int, action: int) -> tuple[int, int, bool]:
    """Returns the knob's new resistance, the agent's lead, and whether the game is over."""
    resistance = console.run_frame(memory, resistance, action)
    return resistance, console.lead(memory), console.is_over(memory)
