"""The course network's conv, ReLU, conv on lit pixels only. All arrays are channels-last.

Its first layer has no bias, so the hidden layer is as sparse as the screen.
"""

import numpy as np

from pong_pg.envs.preprocessing import PONG_SIZE
from pong_pg.policies.geometry import (
    COURSE_CHANNELS,
    COURSE_GREYS,
    COURSE_KERNEL,
    COURSE_SIZES,
    COURSE_STRIDES,
)
from pong_pg.policies.lit import PIXELS, UNLIT
from pong_pg.support.compiled import helper, kernel, wide

HIDDEN, OUTPUT = COURSE_CHANNELS
HIDDEN_SIZE, OUTPUT_SIZE = COURSE_SIZES
FIRST_STRIDE, SECOND_STRIDE = COURSE_STRIDES


@kernel
def convolutions(lit: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Kernels are (row, column, in, out). The result, without its bias, is (B, 9, 9, 16)."""
    output = np.zeros((len(lit), OUTPUT_SIZE, OUTPUT_SIZE, OUTPUT), np.float32)
    hidden = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE, HIDDEN), np.float32)
    touched = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE), np.bool_)
    for sample in range(len(lit)):
        _first_layer(lit[sample], first, hidden, touched, True)
        for y, x in np.argwhere(touched):
            for c in range(HIDDEN):
                value, hidden[y, x, c] = hidden[y, x, c], 0
                if value > 0:
                    for row in _windows(y, SECOND_STRIDE, OUTPUT_SIZE):
                        for column in _windows(x, SECOND_STRIDE, OUTPUT_SIZE):
                            ky, kx = y - row * SECOND_STRIDE, x - column * SECOND_STRIDE
                            for o in range(OUTPUT):
                                output[sample, row, column, o] += value * second[ky, kx, c, o]
        touched[:] = False
    return output


@kernel
def gradients(
    lit: np.ndarray, first: np.ndarray, second: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of both kernels, from that of the output."""
    of_first, of_second = np.zeros_like(first), np.zeros_like(second)
    hidden = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE, HIDDEN), np.float32)
    touched = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE), np.bool_)
    for sample in range(len(lit)):
        _first_layer(lit[sample], first, hidden, touched, True)
        for y, x in np.argwhere(touched):
            for c in range(HIDDEN):
                value, slope = hidden[y, x, c], np.float32(0)
                if value > 0:
                    for row in _windows(y, SECOND_STRIDE, OUTPUT_SIZE):
                        for column in _windows(x, SECOND_STRIDE, OUTPUT_SIZE):
                            ky, kx = y - row * SECOND_STRIDE, x - column * SECOND_STRIDE
                            for o in range(OUTPUT):
                                above = upstream[sample, row, column, o]
                                of_second[ky, kx, c, o] += value * above
                                slope += second[ky, kx, c, o] * above
                hidden[y, x, c] = slope
        _first_layer(lit[sample], of_first, hidden, touched, False)
        hidden[:], touched[:] = 0, False
    return of_first, of_second


@helper
def _first_layer(
    lit: np.ndarray, weights: np.ndarray, hidden: np.ndarray, touched: np.ndarray, forward: bool
) -> None:
    """Forward, `weights` are added into `hidden`; backward, the other way round."""
    for frame in range(len(lit)):
        for code in lit[frame]:
            if code == UNLIT:
                break
            colour, pixel = divmod(wide(code), PIXELS)
            y, x = divmod(pixel, PONG_SIZE)
            grey = np.float32(COURSE_GREYS[colour])
            for row in _windows(y, FIRST_STRIDE, HIDDEN_SIZE):
                for column in _windows(x, FIRST_STRIDE, HIDDEN_SIZE):
                    ky, kx = y - row * FIRST_STRIDE, x - column * FIRST_STRIDE
                    touched[row, column] = True
                    for c in range(HIDDEN):
                        if forward:
                            hidden[row, column, c] += grey * weights[ky, kx, frame, c]
                        else:
                            weights[ky, kx, frame, c] += grey * hidden[row, column, c]


@helper
def _windows(position: int, stride: int, outputs: int) -> range:
    """The outputs along one axis whose window holds this position."""
    first = (position - COURSE_KERNEL) // stride + 1
    return range(max(first, 0), min(position // stride + 1, outputs))
