"""Consoles: the emulators behind the Atari envs, one for each env.

The envs draw everything that is random, and hand each console a plan: its action for each coming
frame, padded with IDLE. Consoles only follow plans, so neither the engine nor the number of workers
can change a result. `AleConsoles` run on the Arcade Learning Environment (ALE), which is the
standard emulator. fast/engine has the others.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode
from ale_py.roms import get_rom_path

from pong_pg.games.rules import Rules
from pong_pg.preprocessing.pipeline import push_screen
from pong_pg.support.errors import InputError
from pong_pg.support.workers import Shares

IDLE = -1
NOOP, FIRE, RIGHTFIRE, LEFTFIRE = 0, 1, 11, 12  # These are ALE's numbers, not Gymnasium's.


class Consoles(Protocol):
    """A fixed number of consoles, each of which plays one game at a time."""

    engine: str
    minimal_actions: Sequence[int]
    """ALE's number for each of the stock env's actions."""

    def restart(self, which: np.ndarray) -> None:
        """Start a new game on the consoles in this boolean mask."""

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Follow the int8 `plans` (consoles, frames). A console stops if its game ends.

        Each one's last frame is preprocessed, and pushed on the contiguous `stacks` (consoles,
        screens, ...). It returns the rewards, and which games ended. A console with an empty plan
        is left alone, and so is its stack.
        """

    def lives(self) -> np.ndarray: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


def hold(actions: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Make plans that hold each console's action for its number of frames."""
    running = np.arange(max(frames.max(), 1)) < frames[:, None]
    return np.where(running, actions[:, None], np.int8(IDLE))


def draw_stuck(plans: np.ndarray, chance: float, rng: np.random.Generator) -> np.ndarray:
    """Draw how many frames of each plan are stuck on the action before it.

    With ALE's sticky actions, each frame repeats the frame before it with this chance. A plan holds
    one action, so once that gets through, repeating it changes nothing. All that is left to chance
    is how many frames pass until then.
    """
    return np.logical_and.accumulate(rng.random(plans.shape) < chance, axis=1).sum(1)


def make_sticky(plans: np.ndarray, previous: np.ndarray, stuck: np.ndarray) -> np.ndarray:
    """Replace the first `stuck` frames of each plan by that console's `previous` action."""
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
    rom = get_rom_path(rules.id.rom)
    assert rom is not None, "an id is only taken for Atari's if ALE has its ROM"
    # On Windows, ALE misreads letters such as é in a str, but not in a Path.
    ale.loadROM(rom)
    # A mode or difficulty of 0 stands for the game's default, whatever number ALE has for that.
    if rules.mode:
        _require_offered(rules, "mode", ale.getAvailableModes())
        ale.setMode(rules.mode)
    if rules.difficulty:
        _require_offered(rules, "difficulty", ale.getAvailableDifficulties())
        ale.setDifficulty(rules.difficulty)
    ale.reset_game()
    return ale


def frames_of_play(rules: Rules, count: int) -> list[np.ndarray]:
    """The first frames of a game on ALE, in which the player fires, and moves to and fro."""
    ale = open_ale(rules)
    frames = []
    for frame in range(count):
        ale.act(RIGHTFIRE if frame // 5 % 4 in (0, 3) else LEFTFIRE)
        frames.append(ale.getScreenRGB())
    return frames


def _require_offered(rules: Rules, name: str, offered: Sequence[int]) -> None:
    value = getattr(rules, name)
    if value not in offered:
        choices = ", ".join(map(str, offered))
        raise InputError(f"{rules.env} has no {name} {value}. Choices: {choices}.")


class _Emulators:
    """One process's share of the consoles. Each method takes and gives an item for each of them."""

    def __init__(self, rules: Rules, share: range) -> None:
        self.rules = rules
        self._read_screen = rules.screen_reader()
        self._consoles = range(len(share))
        # An emulator takes a tenth of a second to open. Pong is played in thousands of envs, and
        # its saved state is known to be complete, so its consoles take turns on one emulator.
        self._take_turns = rules.id.rom == "pong"
        self.emulators = [open_ale(rules) for _ in range(1 if self._take_turns else len(share))]
        # Some games keep state across a reset. Restoring this makes every start the same.
        self._start = self.emulators[0].cloneState(include_rng=True)
        # These are the states that consoles must be restored to before they are next used.
        self._waiting = dict.fromkeys(self._consoles, self._start)

    def _emulator_of(self, console: int) -> ALEInterface:
        ale = self.emulators[0 if self._take_turns else console]
        if console in self._waiting:
            ale.restoreState(self._waiting[console])
            if not self._take_turns:
                del self._waiting[console]
        return ale

    def restart(self, which: np.ndarray) -> None:
        self._waiting |= dict.fromkeys(np.flatnonzero(which).tolist(), self._start)

    def play(self, plans: np.ndarray) -> list[Any]:
        return [self._play(console, plan) for console, plan in enumerate(plans.tolist())]

    def _play(self, console: int, plan: list[int]) -> tuple[float, bool, np.ndarray | None]:
        actions = [action for action in plan if action != IDLE]
        if not actions:
            return 0, False, None
        ale = self._emulator_of(console)
        # Pong's first screen is of one frame, as in Gymnasium's AtariPreprocessing.
        is_new_pong = self._take_turns and self._waiting[console] is self._start
        pools_frames = self.rules.pools_frames and not is_new_pong
        reward = 0
        frame_before = None
        for frame, action in enumerate(actions, start=1):
            reward += ale.act(action)  # this does nothing once the game is over
            if pools_frames and frame == len(actions) - 1:
                frame_before = ale.getScreenRGB()
        if self._take_turns:
            self._waiting[console] = ale.cloneState()
        is_over = ale.game_over(with_truncation=False)
        return reward, is_over, self._read_screen(ale, frame_before)

    def lives(self) -> list[int]:
        return [self._emulator_of(console).lives() for console in self._consoles]

    def save(self) -> list[bytes]:
        states = [self._emulator_of(one).cloneState(include_rng=True) for one in self._consoles]
        return [state.serialize() for state in states]

    def load(self, states: list[bytes]) -> None:
        self._waiting = dict(zip(self._consoles, map(ALEState, states), strict=True))

    def close(self) -> None:
        self.emulators = []


class AleConsoles:
    """`Consoles` on ALE. Threads cannot run ALE at the same time, so processes share the work."""

    def __init__(self, rules: Rules, count: int, processes: int) -> None:
        self._shares = Shares(_Emulators, rules, range(count), processes)
        self.engine = "ale"
        offered = self._shares.own.emulators[0].getMinimalActionSet()
        self.minimal_actions: Sequence[int] = [action.value for action in offered]

    def restart(self, which: np.ndarray) -> None:
        self._shares.call("restart", which)

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, over, screens = zip(*self._shares.call("play", plans), strict=True)
        for console in np.flatnonzero(plans[:, 0] != IDLE):
            push_screen(stacks[console], screens[console])
        return np.array(rewards, float), np.array(over)

    def lives(self) -> np.ndarray:
        return np.array(self._shares.call("lives"))

    def state_dict(self) -> dict[str, Any]:
        return {"emulators": [np.array(bytearray(state)) for state in self._shares.call("save")]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shares.call("load", [np.asarray(saved).tobytes() for saved in state["emulators"]])

    def close(self) -> None:
        self._shares.close()
