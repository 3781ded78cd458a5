"""The twin of `maths.orthogonal` for the correlation network's two matrices, one to a thread.

Each step multiplies the matrix by a polynomial in its Gram matrix. So the steps can be taken on
that small square alone, and their product applied once at the end.
"""

import numpy as np
from torch import Tensor

from pong_pg.fast.compiler import helper, kernel
from pong_pg.fast.simd import LANES, ROW_BLOCK, aligned, fma, load, multiply, splat, store
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.maths.orthogonal import COEFFICIENTS, SMALLEST_NORM, STEPS

A, B, C = COEFFICIENTS


class Orthogonaliser:
    """For matrices of one width, a multiple of LANES."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool

    def __call__(self, matrices: list[Tensor]) -> None:
        arrays = [matrix.numpy() for matrix in matrices]
        heights, width = np.array([len(array) for array in arrays]), arrays[0].shape[1]
        # For each: the matrix, its result, and four squares to work in.
        space = aligned(len(arrays), 6, max(heights.max(), width) + ROW_BLOCK, width)
        for own, array in zip(space, arrays, strict=True):
            own[0, : len(array)], own[0, len(array) :][:ROW_BLOCK] = array, 0
        self.pool.run(_orthogonalise, len(arrays), space, heights, STEPS)
        for own, array in zip(space, arrays, strict=True):
            array[...] = own[1, : len(array)]


@kernel
def _orthogonalise(job: Job, space: np.ndarray, heights: np.ndarray, steps: int) -> None:
    part, width = first_part(job), space.shape[3]
    while part >= 0:
        own = space[part]
        matrix, gram, factor, product, spare = own[0], own[2], own[3], own[4], own[5]
        multiply(gram, matrix.T, matrix, width, heights[part], False)
        squared_norm = 0.0
        for i in range(width):
            squared_norm += gram[i, i]
        scale = 1 / max(np.sqrt(squared_norm), SMALLEST_NORM)
        _mix(gram, scale * scale, gram, 0.0, 0.0)
        for step in range(steps):
            multiply(factor, gram, gram, width, width, False)
            _mix(factor, C, gram, B, A)
            if step == 0:
                _mix(spare, 0.0, factor, scale, 0.0)
            else:
                multiply(spare, product, factor, width, width, False)
            product, spare = spare, product
            if step < steps - 1:
                multiply(spare, gram, factor, width, width, False)
                multiply(gram, factor, spare, width, width, False)
        multiply(own[1], matrix, product, heights[part], width, False)
        part = next_part(job)


@helper
def _mix(square: np.ndarray, keep: float, other: np.ndarray, share: float, diagonal: float) -> None:
    """square = keep square + share other + diagonal I. With keep 0, it may hold anything."""
    for row in range(square.shape[1]):
        for column in range(0, square.shape[1], LANES):
            kept = load(square, row, column) * splat(keep) if keep else splat(0)
            store(square, row, column, fma(load(other, row, column), splat(share), kept))
        square[row, row] += diagonal
