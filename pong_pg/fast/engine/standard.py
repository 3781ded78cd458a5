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
_BRIGHTNESS = np.zeros(256, np.uint8)
_BRIGHTNESS[[OPPONENT, AGENT, BALL]] = 148, 147, 236
_BACKGROUND = 87


class StandardConsoles(FastConsoles):
    def __init__(self, start_ram: Array, count: int, threads: int, pools_frames: bool) -> None:
        super().__init__(start_ram, count, threads)
        self._pools_frames = pools_frames
        scores = range(console.WINNING_SCORE + 1)
        self._backdrops = np.stack([backdrop_for((score, score)) for score in scores])
        self._pictures = np.zeros((2, 210, 160), np.uint8)
        # A game's first frame has colours of its own, and is always the same.
        ale = open_ale(Pong())
        ale.act(NOOP)
        self._first_picture = ale.getScreenGrayscale()

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        import cv2  # slow to import

        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            memory, plan = self.states[game], plans[game][plans[game] != IDLE]
            is_new = np.array_equal(memory, self.start)
            arrays = self.resistances[game:], self._backdrops, self._pictures
            rewards[game], over[game] = _play_and_paint(memory, plan, *arrays)
            last, before = self._pictures
            picture = cv2.LUT(last, _BRIGHTNESS)
            if self._pools_frames and len(plan) > 1 and not is_new:
                picture = cv2.max(picture, cv2.LUT(before, _BRIGHTNESS))
            picture = cv2.max(picture, _BACKGROUND)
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


@helper
def _paint(memory: Array, left: Array, right: Array, picture: Array) -> None:
    """Each half of the backdrop shows one player's score."""
    for row in range(210):
        for column in range(80):
            picture[row, column] = left[row, column]
            picture[row, 80 + column] = right[row, 80 + column]
    display.paint_whole(memory, picture[WALL_ROW:])
