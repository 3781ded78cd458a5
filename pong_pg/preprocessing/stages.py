"""The built-in choices of --screens. Each is a row of stages, in `PIPELINES` at the end.

The first stage takes a frame, which is (210, 160, 3) bytes of red, green and blue. Each later one
takes what the stage before it returned, and the last returns the policy's screen. No stage changes
its input. `play.py RUN --pipeline FILE.png` draws them all.
"""

from collections.abc import Callable

import numpy as np

Stage = Callable[[np.ndarray], np.ndarray]

FIELD_ROWS = slice(34, 194)  # between Pong's two walls
STANDARD_SIZE = 84
BACKGROUND = (144, 72, 17)
# Pong's three colours become three evenly spaced greys, on a background of 0.
OPPONENT, AGENT, BALL = GREYS = 85, 170, 255
# Red alone tells them apart. Each has a second colour, on a game's first two frames.
_GREY_OF_RED = np.zeros(256, np.uint8)
_GREY_OF_RED[[213, 210]] = OPPONENT
_GREY_OF_RED[[92, 101]] = AGENT
_GREY_OF_RED[[236, 53]] = BALL


def crop_to_field(frame: np.ndarray) -> np.ndarray:
    return frame[FIELD_ROWS]


def crop_one_row_lower(frame: np.ndarray) -> np.ndarray:
    return frame[35:195]


def halve(picture: np.ndarray) -> np.ndarray:
    """Keeps every second row and column. The ball is two pixels wide, so it always survives."""
    return picture[::2, ::2]


def keep_red(picture: np.ndarray) -> np.ndarray:
    return picture[:, :, 0].copy()  # Later stages are quicker on bytes that lie side by side.


def give_each_object_a_grey(reds: np.ndarray) -> np.ndarray:
    return _GREY_OF_RED.take(reds)


def average_the_colours(picture: np.ndarray) -> np.ndarray:
    # This is picture.mean(axis=2), which NumPy computes several times more slowly.
    return (picture[:, :, 0].astype(np.float32) + picture[:, :, 1] + picture[:, :, 2]) / 3


def subtract_background(greys: np.ndarray) -> np.ndarray:
    """The result is scaled too, so that the step from black to white would be 1."""
    return (greys - np.float32(sum(BACKGROUND)) / np.float32(3)) / np.float32(255)


def binarise(reds: np.ndarray) -> np.ndarray:
    """0 for the background, whose red is 109 at first and then 144, and 1 for anything else."""
    return ((reds != 144) & (reds != 109)).astype(np.float32)


def flatten(picture: np.ndarray) -> np.ndarray:
    return picture.reshape(-1)


def turn_grey(frame: np.ndarray) -> np.ndarray:
    import cv2  # slow to import, and the other pipelines do without it

    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def shrink(greys: np.ndarray, height: int = STANDARD_SIZE) -> np.ndarray:
    """Each new pixel is the average of the area that it covers."""
    import cv2

    return cv2.resize(greys, (STANDARD_SIZE, height), interpolation=cv2.INTER_AREA)


PIPELINES: dict[str, tuple[Stage, ...]] = {
    "pong": (crop_to_field, halve, keep_red, give_each_object_a_grey),
    # The research literature's, as in arXiv 1707.06347. Other Atari games have only this one.
    "standard": (turn_grey, shrink),
    # The Udacity course's.
    "course": (crop_to_field, halve, average_the_colours, subtract_background),
    # That of Andrej Karpathy's pg-pong.py, which goes with --frame-difference.
    "karpathy": (crop_one_row_lower, halve, keep_red, binarise, flatten),
}
