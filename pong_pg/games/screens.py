"""Pong's own small screens, which preprocessing/stages.py defines, and their spans.

A screen is 80x80, and shows only the ball and the two paddles. A profile says which of its rows, or
which of its columns, hold one of those three. The paddles never leave their columns, so four
profiles describe a whole screen. Each profile is one unbroken stretch, so its start and its length,
which are called its span, lose nothing.
"""

from functools import cache

import numpy as np

from pong_pg.preprocessing.stages import (
    AGENT as AGENT,
    BALL as BALL,
    FIELD_ROWS,
    GREYS as GREYS,
    OPPONENT as OPPONENT,
)

FIELD = (slice(FIELD_ROWS.start, FIELD_ROWS.stop, 2), slice(0, 160, 2))  # the pixels that it keeps
PONG_SIZE = 80

# The paddles have other colours on a game's first two frames, so each grey has two sources.
_GREY_OF_PALETTE_INDEX = {56: OPPONENT, 250: OPPONENT, 200: AGENT, 138: AGENT}
# The background is read from the frame: beside the score, where nothing is ever drawn.
_BACKGROUND_PIXEL = (22, 80)

BALL_X, BALL_Y, AGENT_Y, OPPONENT_Y = PROFILES = range(4)
SPAN_FIELDS = 2 * len(PROFILES)  # each profile has a start and a length
# This is each profile's greatest length. The ball is 2 rows tall, but is sometimes drawn on 3.
OPPONENT_COLUMNS, AGENT_COLUMNS = slice(8, 10), slice(70, 72)
LONGEST = (1, 3, 8, 8)
# This gives the profile that a grey's rows count in. Other greys go to a spare profile.
_ROW_PROFILE = np.full(256, len(PROFILES))
_ROW_PROFILE[[BALL, AGENT, OPPONENT]] = BALL_Y, AGENT_Y, OPPONENT_Y


def pong_screen_from_palette(frame: np.ndarray) -> np.ndarray:
    """The screen for ALE's frame of palette indices, which is quicker to get than RGB."""
    greys = frame[FIELD].tobytes().translate(_palette(int(frame[_BACKGROUND_PIXEL])))
    return np.frombuffer(greys, np.uint8).reshape(PONG_SIZE, PONG_SIZE)


@cache
def _palette(background: int) -> bytes:
    return bytes(0 if i == background else _GREY_OF_PALETTE_INDEX.get(i, BALL) for i in range(256))


def lit_pixels(screens: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the pixels of (..., 80, 80) that are not 0. Gives each one's screen, place and grey."""
    # Nearly all pixels are 0, so it is quicker to look at eight at a time, as one 64-bit word.
    words = np.ascontiguousarray(screens).reshape(-1).view(np.uint64)
    lit_words = np.flatnonzero(words != 0)
    greys = words[lit_words].view(np.uint8)
    found = np.flatnonzero(greys != 0)
    screen, pixel = np.divmod(8 * lit_words[found >> 3] + (found & 7), PONG_SIZE**2)
    return screen, pixel, greys[found]


def spans_of(screens: np.ndarray) -> np.ndarray:
    """(B, frames, 80, 80) uint8 to (B, frames * SPAN_FIELDS) int8. An empty span is (0, 0)."""
    screen, pixel, grey = lit_pixels(screens)
    row, column = np.divmod(pixel, PONG_SIZE)
    ball = grey == BALL
    profiles = np.zeros((screens.size // PONG_SIZE**2, 1 + len(PROFILES), PONG_SIZE), bool)
    profiles[screen, _ROW_PROFILE[grey], row] = True
    profiles[screen[ball], BALL_X, column[ball]] = True
    profiles = profiles[:, :-1]  # this drops the spare one
    starts, lengths = profiles.argmax(-1), profiles.sum(-1)
    ends = PONG_SIZE - profiles[..., ::-1].argmax(-1)
    has_gap = (lengths > 0) & (ends - starts != lengths)
    if has_gap.any() or (lengths > LONGEST).any():
        raise ValueError("a screen shows more than a ball and two paddles, so it is not Pong's")
    return np.stack([starts, lengths], -1).reshape(len(screens), -1).astype(np.int8)
