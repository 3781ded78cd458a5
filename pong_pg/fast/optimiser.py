"""The twin of torch.optim's Adam and Muon: the same steps, on one flat vector of all the weights.

torch.optim takes seconds to import, and several times as long over a step on a small network.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from torch import Tensor

from pong_pg.fast.compiler import Array, helper, instruction, kernel
from pong_pg.fast.simd import (
    LONG_LANES as LANES,
    aligned,
    fma_long as fma,
    load_long as load,
    splat_long as splat,
    store_long as store,
)
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.support.internals import add_to_each

# The constants of torch.optim.Muon, which raise small singular values quickly to about 1.
A, B, C = 3.4445, -4.7750, 2.0315
ITERATIONS, SMALLEST_NORM = 5, 1e-7
# The weights of pixels that stay dark give roots of 0 and denormal means, and both are slow.
TINY = 1e-24
WEIGHTS_IN_A_PART = 2**15  # that a thread takes at a time
CHUNK = 192  # rows of a tall matrix that a thread takes at a time
ROW_BLOCK = 4  # a product's rows are rounded up to a multiple of this
# Four rows of sums need the 32 wide registers of AVX-512; other processors have room for two.
_FOUR_ROWS = bool(binding.get_host_cpu_features().get("avx512f"))


class StepRule(NamedTuple):
    """The constants that the plain optimiser gives to torch.optim."""

    momentum: float
    square_decay: float
    epsilon: float


class FlatSteps:
    """Adam's step for each of `parameters`, or Muon's at so many times the rate."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        muon_scales: Sequence[float],
        rule: StepRule,
        pool: ThreadPool,
    ) -> None:
        self.parameters, self.rule, self.pool, self.count = list(parameters), rule, pool, 0
        sizes = [parameter.numel() for parameter in parameters]
        self.mean, self.square, self._muons, self._adams = torch.zeros(4, sum(sizes))
        self._directions: list[Tensor] = []  # for each parameter, a view of one of the last two
        self._scaled: list[tuple[Tensor, float]] = []
        matrices, start = [], 0
        for parameter, scale in zip(parameters, muon_scales, strict=True):
            size, direction = parameter.numel(), self._muons if scale else self._adams
            self._directions.append(direction[start : start + size].view(parameter.shape))
            if scale:
                self._scaled.append((self._directions[-1], scale))
                matrices.append((start, len(parameter), size // len(parameter)))
            start += size
        self._orthogonaliser = Orthogonaliser(matrices, pool) if matrices else None

    def take(self, gradient: Tensor, learning_rate: float) -> None:
        self.count += 1
        momentum, square_decay, epsilon = self.rule
        unbias = math.sqrt(1 - square_decay**self.count)
        factors = _Factors(
            mean_share=np.float32(1 - momentum),
            square_share=np.float32(1 - square_decay),
            nesterov_share=np.float32(momentum) - np.float32(1),
            epsilon=np.float32(epsilon * unbias),
            unbias=np.float32(unbias / (1 - momentum**self.count)),
            smallest_mean=np.float32(TINY if self.count % 100 == 0 else 0),
        )
        vectors = gradient, self.mean, self.square, self._adams, self._muons
        arrays = tuple(vector.numpy() for vector in vectors)
        parts = -(-len(gradient) // WEIGHTS_IN_A_PART)
        self.pool.run(_update_means, parts, arrays, factors, self._orthogonaliser is not None)
        self._adams.sqrt_()  # Compiled code would round a few roots otherwise than torch does.
        self.pool.run(_adams_direction, parts, self.mean.numpy(), self._adams.numpy(), factors)
        if self._orthogonaliser:
            self._orthogonaliser(self._muons.numpy())
        for direction, scale in self._scaled:
            direction.mul_(scale)
        with torch.no_grad():
            add_to_each(self.parameters, self._directions, -learning_rate)


class _Factors(NamedTuple):
    mean_share: np.float32
    square_share: np.float32
    nesterov_share: np.float32
    epsilon: np.float32
    unbias: np.float32
    smallest_mean: np.float32


@instruction(types.float32(types.float32, types.float32, types.float32))
def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded as torch rounds it."""
    function = builder.module.declare_intrinsic(
        "llvm.fmuladd", [a.type], ir.FunctionType(a.type, [a.type] * 3)
    )
    return builder.call(function, [a, b, c])


@kernel
def _update_means(job: Job, arrays: tuple[Array, ...], factors: _Factors, has_muon: bool) -> None:
    """It also leaves the start of Adam's direction and of Muon's."""
    part = first_part(job)
    while part >= 0:
        own = slice(part * WEIGHTS_IN_A_PART, (part + 1) * WEIGHTS_IN_A_PART)
        gradient, means, squares = arrays[0][own], arrays[1][own], arrays[2][own]
        adams, muons = arrays[3][own], arrays[4][own]
        for i in range(len(gradient)):
            slope = gradient[i]
            mean = _multiply_add(factors.mean_share, slope - means[i], means[i])
            if abs(mean) <= factors.smallest_mean:
                mean = np.float32(0)
            square = _multiply_add(factors.square_share, slope * slope - squares[i], squares[i])
            means[i], squares[i], adams[i] = mean, square, square + np.float32(TINY)
        if has_muon:
            for i in range(len(gradient)):
                muons[i] = _multiply_add(factors.nesterov_share, means[i] - gradient[i], means[i])
        part = next_part(job)


@kernel
def _adams_direction(job: Job, all_means: Array, all_roots: Array, factors: _Factors) -> None:
    """It takes the place of the roots of the mean squares."""
    part = first_part(job)
    while part >= 0:
        own = slice(part * WEIGHTS_IN_A_PART, (part + 1) * WEIGHTS_IN_A_PART)
        means, roots = all_means[own], all_roots[own]
        for i in range(len(means)):
            roots[i] = means[i] / (roots[i] + factors.epsilon) * factors.unbias
        part = next_part(job)


class Orthogonaliser:
    """Muon's Newton-Schulz iteration, on matrices (start, rows, columns) within a flat vector.

    Each iteration multiplies a tall matrix X by a polynomial in its Gram matrix, X.T @ X. So all of
    them can be worked out on that small square, and their product applied to X once, at the end.
    """

    def __init__(self, matrices: Sequence[tuple[int, int, int]], pool: ThreadPool) -> None:
        self.pool = pool
        chunks: list[tuple[int, ...]] = []
        squares, size = [], 0
        for start, rows, columns in matrices:
            # A wide matrix is read as its transpose.
            down, across = (columns, 1) if rows >= columns else (1, columns)
            height, width = max(rows, columns), min(rows, columns)
            padded, first_chunk = -(-width // LANES) * LANES, len(chunks)
            squares_start, size = size, size + 4 * padded**2
            for top in range(0, height, CHUNK):
                place = start + top * down, down, across, min(CHUNK, height - top), width
                chunks.append((*place, padded, size, squares_start))
                size += (2 * (CHUNK + ROW_BLOCK) + padded) * padded
            squares.append((padded, squares_start, first_chunk, len(chunks)))
        self.chunks = np.array(chunks, np.int64)
        self.squares = np.array(sorted(squares, reverse=True), np.int64)
        self.space = aligned(size)
        self.space.fill(0)

    def __call__(self, flat: Array) -> None:
        self.pool.run(_grams, len(self.chunks), self.space, self.chunks, flat)
        self.pool.run(_iterate, len(self.squares), self.space, self.chunks, self.squares)
        self.pool.run(_apply, len(self.chunks), self.space, self.chunks, flat)


@helper
def _room_of(space: Array, chunk: Array) -> tuple[Array, Array, Array]:
    """A chunk's rows, their result, and their share of the Gram matrix."""
    width, start, rows = chunk[5], chunk[6], CHUNK + ROW_BLOCK
    room = space[start : start + (2 * rows + width) * width].reshape(2 * rows + width, width)
    return room[:rows], room[rows : 2 * rows], room[2 * rows :]


@kernel
def _grams(job: Job, space: Array, chunks: Array, flat: Array) -> None:
    part = first_part(job)
    while part >= 0:
        chunk = chunks[part]
        start, down, across, height, width = chunk[0], chunk[1], chunk[2], chunk[3], chunk[4]
        rows, _, gram = _room_of(space, chunk)
        for top in range(0, height, 16):  # in bands, so that either order of reading is cached
            for x in range(width):
                for y in range(top, min(top + 16, height)):
                    rows[np.uint64(y), x] = flat[np.uint64(start + y * down + x * across)]
        _multiply(gram, rows.T, rows, len(gram), height)
        part = next_part(job)


@kernel
def _iterate(job: Job, space: Array, chunks: Array, squares: Array) -> None:
    """Leaves the product of all the iterations' polynomials in a matrix's first square."""
    part = first_part(job)
    while part >= 0:
        width, start = squares[part, 0], squares[part, 1]
        own = space[start : start + 4 * width * width].reshape(4, width, width)
        spare, gram, factor, product = own[0], own[1], own[2], own[3]
        gram.fill(0)
        for chunk in range(squares[part, 2], squares[part, 3]):
            _mix(gram, 1.0, _room_of(space, chunks[chunk])[2], 1.0, 0.0)
        squared_norm = 0.0
        for i in range(width):
            squared_norm += gram[i, i]
        scale = 1 / max(np.sqrt(squared_norm), SMALLEST_NORM)
        _mix(gram, scale * scale, gram, 0.0, 0.0)
        for iteration in range(ITERATIONS):  # an odd number, so `product` ends as the first square
            _multiply(factor, gram, gram, width, width)
            _mix(factor, C, gram, B, A)
            if iteration == 0:
                _mix(spare, 0.0, factor, scale, 0.0)
            else:
                _multiply(spare, product, factor, width, width)
            product, spare = spare, product
            if iteration < ITERATIONS - 1:
                _multiply(spare, gram, factor, width, width)
                _multiply(gram, factor, spare, width, width)
        part = next_part(job)


@kernel
def _apply(job: Job, space: Array, chunks: Array, flat: Array) -> None:
    part = first_part(job)
    while part >= 0:
        chunk = chunks[part]
        start, down, across, height, width = chunk[0], chunk[1], chunk[2], chunk[3], chunk[4]
        rows, result, gram = _room_of(space, chunk)
        product = space[chunk[7] : chunk[7] + gram.size].reshape(gram.shape)
        _multiply(result, rows, product, height, len(gram))
        for top in range(0, height, 16):
            for x in range(width):
                for y in range(top, min(top + 16, height)):
                    flat[np.uint64(start + y * down + x * across)] = result[np.uint64(y), x]
        part = next_part(job)


@helper
def _mix(square: Array, keep: float, other: Array, share: float, diagonal: float) -> None:
    """square = keep square + share other + diagonal I. With keep 0, it may hold anything."""
    for row in range(square.shape[1]):
        for column in range(0, square.shape[1], LANES):
            kept = load(square, row, column) * splat(keep) if keep else splat(0)
            store(square, row, column, fma(load(other, row, column), splat(share), kept))
        square[row, row] += diagonal


@helper
def _multiply(out: Array, a: Array, b: Array, rows: int, depth: int) -> None:
    """Set out[:rows] to a[:rows, :depth] @ b[:depth]. `a` may be a transposed view."""
    for column in range(0, out.shape[1], LANES):
        for row in range(0, rows, 4 if _FOUR_ROWS else 2):
            first = second = third = fourth = splat(0)
            top = np.uint64(row)  # an unsigned index needs no test for counting from the end
            for k in range(np.uint64(depth)):
                lanes = load(b, k, column)
                first = fma(splat(a[top, k]), lanes, first)
                second = fma(splat(a[top + np.uint64(1), k]), lanes, second)
                if _FOUR_ROWS:
                    third = fma(splat(a[top + np.uint64(2), k]), lanes, third)
                    fourth = fma(splat(a[top + np.uint64(3), k]), lanes, fourth)
            store(out, row, column, first)
            store(out, row + 1, column, second)
            if _FOUR_ROWS:
                store(out, row + 2, column, third)
                store(out, row + 3, column, fourth)
