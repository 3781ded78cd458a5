"""The course network's conv, ReLU, conv on lit pixels only. All arrays are channels-last.

Its first layer has no bias, so the hidden layer is as sparse as the screen.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.games.screens import PONG_SIZE
from pong_pg.networks.course import CHANNELS, GREYS, KERNEL, SIZES, STRIDES
from pong_pg.networks.lit import PIXELS, UNLIT

HIDDEN, OUTPUT = CHANNELS
HIDDEN_SIZE, OUTPUT_SIZE = SIZES
FIRST_STRIDE, SECOND_STRIDE = STRIDES


class SparseConvolutions(torch.autograd.Function):
    """Lit pixels and both kernels to (B, 9, 9, 16), without the second's bias."""

    @staticmethod
    def forward(ctx: Any, lit: Tensor, first: Tensor, second: Tensor) -> Tensor:
        kernels = (w.detach().permute(2, 3, 1, 0).contiguous().numpy() for w in (first, second))
        hidden = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE, HIDDEN), np.float32)
        touched = np.zeros((HIDDEN_SIZE, HIDDEN_SIZE), bool)
        ctx.arrays = (lit.contiguous().numpy(), *kernels, hidden, touched)
        output = np.zeros((len(lit), OUTPUT_SIZE, OUTPUT_SIZE, OUTPUT), np.float32)
        _both_layers(ctx.arrays, output, ctx.arrays[1:3], False)
        return torch.from_numpy(output)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        both = tuple(map(np.zeros_like, ctx.arrays[1:3]))
        _both_layers(ctx.arrays, upstream.contiguous().numpy(), both, True)
        return None, *(torch.from_numpy(gradient).permute(3, 2, 0, 1) for gradient in both)


@kernel
def _both_layers(arrays: tuple[Array, ...], output: Array, gradients: Any, backward: bool) -> None:
    """Add to `output`; or, `backward` from it, to the kernels' gradients.

    Kernels are (row, column, in, out). `hidden` and `touched` are left blank again.
    """
    (lit, first, second, hidden, touched), (of_first, of_second) = arrays, gradients
    for sample in range(len(lit)):
        _first_layer(lit[sample], first, hidden, touched, True)
        for y, x in np.ndindex(HIDDEN_SIZE, HIDDEN_SIZE):
            for c in range(HIDDEN if touched[y, x] else 0):
                value, slope = hidden[y, x, c], np.float32(0)
                for row in _windows(y, SECOND_STRIDE, OUTPUT_SIZE * (value > 0)):
                    for column in _windows(x, SECOND_STRIDE, OUTPUT_SIZE):
                        ky, kx = y - row * SECOND_STRIDE, x - column * SECOND_STRIDE
                        for o in range(OUTPUT):
                            if backward:
                                of_second[ky, kx, c, o] += value * output[sample, row, column, o]
                                slope += second[ky, kx, c, o] * output[sample, row, column, o]
                            else:
                                output[sample, row, column, o] += value * second[ky, kx, c, o]
                hidden[y, x, c] = slope
        if backward:
            _first_layer(lit[sample], of_first, hidden, touched, False)
            hidden.fill(0)
        touched.fill(False)


@helper
def _first_layer(lit: Array, weights: Array, hidden: Array, touched: Array, forward: bool) -> None:
    """Forward, `weights` are added into `hidden`; backward, the other way round."""
    for frame in range(len(lit)):
        for code in lit[frame]:
            if code == UNLIT:
                break
            colour, pixel = divmod(wide(code), PIXELS)
            y, x = divmod(pixel, PONG_SIZE)
            grey = np.float32(GREYS[colour])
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
    first = (position - KERNEL) // stride + 1
    return range(max(first, 0), min(position // stride + 1, outputs))
