"""Paints the whole frame that ALE would show, walls and score included, from a console's memory."""

from functools import cache

import numpy as np

from pong_pg.fast.compiler import Array, kernel
from pong_pg.fast.engine import console, display
from pong_pg.games.consoles import NOOP, open_ale
from pong_pg.games.pong import Pong

WALL_ROW = 24  # the row of the frame at which the upper wall begins
SCORE_ROWS = slice(1, 21)
# The ROM holds the shapes of the score's digits here. Each is five bytes, one for each row. A
# byte's high four bits draw the digit in the tens' place, and its low four in the units' place.
_DIGITS = 0x7CA
# A palette gives the colours of these five things. The walls have the ball's.
OPPONENT, AGENT, BALL, BACKGROUND, BLANKED = range(5)
_RGB = np.array([(213, 130, 74), (92, 186, 92), (236, 236, 236), (144, 72, 17), (0, 0, 0)], "u1")
PALETTES = {
    "rgb": _RGB,
    "swapped": _RGB[[AGENT, OPPONENT, BALL, BACKGROUND, BLANKED]],
    "grey": np.array([148, 147, 236, 87, 0], np.uint8),
    "indices": np.array([56, 200, 14, 34, 0], np.uint8),  # the console's own numbers for colours
}


def paint(memory: Array, palette: str = "rgb") -> Array:
    """Returns the last frame that was played: (210, 160, 3) in colour, and otherwise (210, 160)."""
    frame = _empty_court(palette).copy()
    left, right = memory[console.SHOWN_SCORES : console.SHOWN_SCORES + 2].tolist()
    frame[SCORE_ROWS] = _score_rows(left, right, palette)
    _paint_objects(memory, frame.reshape(210, 160, -1), _colours(palette))
    return frame


class Task:
    """One mode and difficulty. A game's first two frames have other colours, and never vary.

    So those are taken from ALE, once, and all later frames are painted.
    """

    def __init__(self, mode: int, difficulty: int) -> None:
        ale = open_ale(Pong(mode=mode, difficulty=difficulty))
        self.frames_in_a_reset = ale.getEpisodeFrameNumber()  # ALE counts those that set the mode.
        self._opening: list[dict[str, Array]] = []
        for _ in range(console.OPENING_FRAMES):
            rgb, grey, indices = ale.getScreenRGB(), ale.getScreenGrayscale(), ale.getScreen()
            self._opening.append({"rgb": rgb, "grey": grey, "indices": indices})
            ale.act(NOOP)

    def frame(self, memory: Array, palette: str = "rgb") -> Array:
        """Returns ALE's very frame, as a new array."""
        remaining = int(memory[console.OPENING_LEFT])
        if remaining:
            return self._opening[-remaining][palette].copy()
        return paint(memory, palette)


task = cache(Task)


@cache
def _colours(palette: str) -> Array:
    return PALETTES[palette].reshape(5, -1)


@cache
def _empty_court(palette: str) -> Array:
    things = np.full((210, 160), BACKGROUND)
    things[WALL_ROW : WALL_ROW + display.FIELD_TOP] = BALL
    things[WALL_ROW + display.FIELD_BOTTOM :] = BALL
    things[0, :8] = BLANKED  # The console blanks these pixels while it moves its objects.
    return PALETTES[palette][things]


@cache
def _score_rows(left: int, right: int, palette: str) -> Array:
    things = np.full((20, 160), BACKGROUND)
    for score, column, player in ((left, 16, OPPONENT), (right, 96, AGENT)):
        rows = _digits()[score // 10] & 0xF0 | _digits()[score % 10] & 0x0F
        large = np.unpackbits(rows, axis=1).repeat(4, axis=0).repeat(4, axis=1)
        things[:, column : column + 32] = np.where(large, player, BACKGROUND)
    return PALETTES[palette][things]


@cache
def _digits() -> Array:
    return np.frombuffer(console.pong_rom(), np.uint8, 50, _DIGITS).reshape(10, 5, 1)


@kernel
def _paint_objects(memory: Array, frame: Array, colours: Array) -> None:
    display.paint_whole(memory, frame[WALL_ROW:], colours)
