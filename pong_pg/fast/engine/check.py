"""Plays one game on both the fast engine and ALE, and compares them after every frame."""

import numpy as np
from ale_py import ALEInterface

from pong_pg.fast.engine import console
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.engine.display import AGENT_Y, BALL_Y, OPPONENT_Y
from pong_pg.games.screens import PONG_SIZE, pong_screen_from_palette

BALL_X = 0xB1  # the address at which the game keeps the ball's column
ALE_ACTIONS = FastConsoles.minimal_actions
# The addresses at which the two engines must agree.
GAME_RAM = np.setdiff1d(np.arange(console.RAM, console.STATE_SIZE), console.DISPLAY_ONLY_RAM)


class BothEngines:
    """One game on both engines. `ale` must have just been reset."""

    def __init__(self, ale: ALEInterface) -> None:
        self.ale = ale
        self.fast = FastConsoles(ale.getRAM(), count=1, threads=1)
        self.screens = np.zeros((1, 1, PONG_SIZE, PONG_SIZE), np.uint8)

    @property
    def memory(self) -> np.ndarray:
        return self.fast.states[0]

    def poke(self, address: int, value: int) -> None:
        """Writes one byte of memory on both engines."""
        self.ale.setRAM(address - console.RAM, value)
        self.memory[address] = value

    def frame(self, action: int) -> str | None:
        """Plays one frame on both engines. Returns the first thing that differs, or None."""
        reward = self.ale.act(action)
        rewards, over = self.fast.play(np.array([[action]], np.int8), self.screens)
        wrong = GAME_RAM[self.memory[GAME_RAM] != self.ale.getRAM()[GAME_RAM - console.RAM]]
        if wrong.size:
            return f"RAM at {wrong[0]:#x}"
        if not np.array_equal(self.screens[0, 0], pong_screen_from_palette(self.ale.getScreen())):
            return "the screen"
        if reward != rewards[0] or self.ale.game_over() != over[0]:
            return "the reward or the end"
        return None


def quick_check(ale: ALEInterface) -> str | None:
    """Returns what differs between the engines in a short test, or None if nothing does.

    A few hundred frames of ordinary play would show little, so the ball is moved about by hand.
    """
    both = BothEngines(ale)
    rng = np.random.default_rng(0)
    for frame in range(320):
        if frame >= 64 and frame % 8 == 0 and both.memory[console.SERVE_TIMER] == 0:
            places = [
                (68, both.memory[OPPONENT_Y] + 4),  # at the opponent's paddle
                (188, both.memory[AGENT_Y] + 4),  # at the agent's paddle
                (128, 0x2F),  # at the upper wall
                (128, 0xD0),  # at the lower wall
            ]
            x, y = places[frame // 8 % len(places)]
            if frame == 304:
                x = 206  # This is past the agent's paddle, so a point is lost.
            both.poke(BALL_X, x)
            both.poke(BALL_Y, int(y))
        difference = both.frame(int(rng.choice(ALE_ACTIONS)))
        if difference is not None:
            return f"{difference} on frame {frame}"
    return None
