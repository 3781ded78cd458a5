"""The interface between the vector env, which draws everything random, and an emulator.

A plan is one game's ALE action for each coming frame, padded with IDLE. Emulators only follow
plans, so neither the engine nor the number of workers can change a result.

Consoles on the real Arcade Learning Environment, in this process or spread over several.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode
from ale_py.roms import get_rom_path

from pong_pg.games.rules import Rules
from pong_pg.support.errors import InputError
from pong_pg.support.workers import Shares

IDLE = -1
NOOP, FIRE = 0, 1


class Consoles(Protocol):
    """A fixed number of games."""

    engine: str
    minimal_actions: Sequence[int]
    """ALE's number for each of the stock env's actions."""

    def restart(self, which: np.ndarray) -> None:
        """Start the games in this boolean mask anew."""

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Follow int8 `plans` (games, frames), stopping at a game's end.

        Pushes each last frame, preprocessed, on the contiguous `stacks` (games, frames, height,
        width), and returns the rewards and which games ended. A game with an empty plan, and its
        stack, are left alone.
        """

    def lives(self) -> np.ndarray: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


def push_screen(stack: np.ndarray, screen: np.ndarray) -> None:
    """Drop the oldest screen of a stack (frames, height, width), and put `screen` last."""
    stack[:-1] = stack[1:]
    stack[-1] = screen


def hold(actions: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Plans that hold each game's action for its number of frames."""
    running = np.arange(max(frames.max(), 1)) < frames[:, None]
    return np.where(running, actions[:, None], np.int8(IDLE))


def draw_stuck(plans: np.ndarray, chance: float, rng: np.random.Generator) -> np.ndarray:
    """ALE's sticky actions: each frame repeats the frame before it with this chance.

    A plan holds one action, so once that gets through, repeating it changes nothing. What is left
    to chance is how many frames pass until then.
    """
    return np.logical_and.accumulate(rng.random(plans.shape) < chance, axis=1).sum(1)


def make_sticky(plans: np.ndarray, previous: np.ndarray, stuck: np.ndarray) -> np.ndarray:
    """Each game's first `stuck` frames keep its previous action."""
    kept = np.arange(plans.shape[1]) < stuck[:, None]
    return np.where(kept & (plans != IDLE), previous[:, None], plans)


def silence_ale() -> None:
    ALEInterface.setLoggerMode(LoggerMode.Error)


def open_ale(rules: Rules) -> ALEInterface:
    """A freshly reset emulator that has no randomness of its own."""
    silence_ale()
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(get_rom_path(rules.id.rom)))
    for name, value, offered, choose in (
        ("mode", rules.mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", rules.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value:  # 0 is the game's default, whatever its number
            if value not in offered:
                choices = ", ".join(map(str, offered))
                raise InputError(f"{rules.env} has no {name} {value}. Choices: {choices}.")
            choose(value)
    ale.reset_game()
    return ale


class _Emulators:
    """One process's share of the games. Each method takes and gives an item for each."""

    def __init__(self, rules: Rules, games: range) -> None:
        self.rules, self._games = rules, range(len(games))
        # An emulator takes a tenth of a second to open. Pong is played in thousands of games, and
        # its saved state is known to be complete, so its games take turns on one.
        self._take_turns = rules.id.rom == "pong"
        self.emulators = [open_ale(rules) for _ in range(1 if self._take_turns else len(games))]
        # Some games keep state across a reset. Restoring makes every start the same.
        self._start = self.emulators[0].cloneState(include_rng=True)
        self._waiting = dict.fromkeys(self._games, self._start)

    def _emulator_of(self, game: int) -> ALEInterface:
        ale = self.emulators[game % len(self.emulators)]
        if game in self._waiting:
            ale.restoreState(self._waiting[game] if self._take_turns else self._waiting.pop(game))
        return ale

    def restart(self, which: np.ndarray) -> None:
        self._waiting |= dict.fromkeys(np.flatnonzero(which).tolist(), self._start)

    def play(self, plans: np.ndarray) -> list[Any]:
        return list(map(self._play, self._games, plans.tolist()))

    def _play(self, game: int, plan: list[int]) -> tuple[float, bool, np.ndarray | None]:
        if not (actions := [action for action in plan if action != IDLE]):
            return 0, False, None
        ale, reward, before = self._emulator_of(game), 0, None
        # Pong's first screen is of one frame, as in Gymnasium's AtariPreprocessing.
        is_new_pong = self._take_turns and self._waiting[game] is self._start
        pools_frames = self.rules.pools_frames and not is_new_pong
        for frame, action in enumerate(actions, start=1):
            reward += ale.act(action)  # does nothing once the game is over
            if pools_frames and frame == len(actions) - 1:
                before = ale.getScreenRGB()
        if self._take_turns:
            self._waiting[game] = ale.cloneState()
        return reward, ale.game_over(with_truncation=False), self.rules.read_screen(ale, before)

    def lives(self) -> list[int]:
        return [self._emulator_of(game).lives() for game in self._games]

    def save(self) -> list[bytes]:
        return [self._emulator_of(g).cloneState(include_rng=True).serialize() for g in self._games]

    def load(self, states: list[bytes]) -> None:
        self._waiting = dict(zip(self._games, map(ALEState, states), strict=True))

    def close(self) -> None:
        self.emulators = []


class AleConsoles:
    """`plans.Consoles` on ALE. It holds the GIL, so the games are shared among processes."""

    def __init__(self, rules: Rules, count: int, processes: int) -> None:
        self._shares = Shares(_Emulators, rules, range(count), processes)
        self.engine, offered = "ale", self._shares.own.emulators[0].getMinimalActionSet()
        self.minimal_actions: Sequence[int] = [action.value for action in offered]

    def restart(self, which: np.ndarray) -> None:
        self._shares.call("restart", which)

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, over, screens = zip(*self._shares.call("play", plans), strict=True)
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            push_screen(stacks[game], screens[game])
        return np.array(rewards, float), np.array(over)

    def lives(self) -> np.ndarray:
        return np.array(self._shares.call("lives"))

    def state_dict(self) -> dict[str, Any]:
        return {"emulators": [np.array(bytearray(state)) for state in self._shares.call("save")]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shares.call("load", [np.asarray(saved).tobytes() for saved in state["emulators"]])

    def close(self) -> None:
        self._shares.close()
