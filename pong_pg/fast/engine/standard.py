"""Fast consoles for `--screens standard`, which paint Pong's whole picture in greys."""

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.engine.court import WALL_ROW, backdrop_for
from pong_pg.games.atari import standard_screen
from pong_pg.games.consoles import IDLE, NOOP, open_ale, push_screen
from pong_pg.games.pong import Pong
from pong_pg.games.screens import AGENT, BALL, OPPONENT

# The engine paints with the small screen's greys. These are the real brightness of each thing.
REAL_OPPONENT, REAL_AGENT, REAL_BALL, REAL_BACKGROUND = np.array([148, 147, 236, 87], np.uint8)


class StandardConsoles(FastConsoles):
    def __init__(self, start_ram: Array, count: int, threads: int, pools_frames: bool) -> None:
        super().__init__(start_ram, count, threads)
        self._pools_frames = pools_frames
        scores = range(console.WINNING_SCORE + 1)
        self._backdrops = np.stack([backdrop_for((score, score)) for score in scores])
        self._pictures = np.zeros((3, 210, 160), np.uint8)
        # A game's first frame has colours of its own, and is always the same.
        ale = open_ale(Pong())
        ale.act(NOOP)
        self._first_picture = ale.getScreenGrayscale()

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            memory, plan = self.states[game], plans[game][plans[game] != IDLE]
            is_new = np.array_equal(memory, self.start)
            arrays = self.resistances[game:], self._backdrops, self._pictures
            rewards[game], over[game] = _play_and_paint(memory, plan, *arrays)
            pooled = self._pools_frames and len(plan) > 1 and not is_new
            last, before, picture = self._pictures
            _brightest(
                last.reshape(-1), (before if pooled else last).reshape(-1), picture.reshape(-1)
            )
            picture[0, :8] = 0  # the console blanks these pixels while it moves its objects
            if is_new and len(plan) == 1:
                picture = self._first_picture
            push_screen(stacks[game], standard_screen(picture))
        return rewards, over


@kernel
def _play_and_paint(
    memory: Array, plan: Array, resistance: Array, backdrops: Array, pictures: Array
) -> tuple[int, bool]:
    """Paints the last frame, and the one before. Returns the reward, and whether the game ended."""
    lead = console.lead(memory)
    shown = memory[console.OPPONENT_SCORE], memory[console.AGENT_SCORE]
    for frame in range(len(plan)):
        if not console.is_over(memory):
            shown = memory[console.OPPONENT_SCORE], memory[console.AGENT_SCORE]  # digits lag
            resistance[0] = console.run_frame(memory, resistance[0], wide(plan[frame]))
        if frame >= len(plan) - 2:
            _paint(
                memory, backdrops[shown[0]], backdrops[shown[1]], pictures[len(plan) - 1 - frame]
            )
    return console.lead(memory) - lead, console.is_over(memory)


@kernel
def _brightest(last: Array, before: Array, picture: Array) -> None:
    for i in range(len(picture)):
        picture[i] = max(_real_grey(last[i]), _real_grey(before[i]))


@helper
def _real_grey(grey: np.uint8) -> np.uint8:
    real = REAL_OPPONENT if grey == np.uint8(OPPONENT) else REAL_BACKGROUND
    real = REAL_AGENT if grey == np.uint8(AGENT) else real
    return REAL_BALL if grey == np.uint8(BALL) else real


@helper
def _paint(memory: Array, left: Array, right: Array, picture: Array) -> None:
    """Each half of the backdrop shows one player's score."""
    for row in range(210):
        for column in range(80):
            picture[row, column] = left[row, column]
            picture[row, 80 + column] = right[row, 80 + column]
    display.paint_whole(memory, picture[WALL_ROW:])
