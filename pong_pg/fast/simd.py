"""For compiled code: vectors of floats with +, - and *, and a matrix product built on them.

numba's own vectoriser keeps no sums in registers across a loop. Every operation here rounds in a
fixed way, so a sample's result does not depend on the kernel, thread or batch that it is in.
Matrices are contiguous float32, a multiple of LANES wide, and nothing checks their bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from pong_pg.fast.compiler import Array, helper, instruction

LANES = 32
SHORT_LANES = 16  # for the narrow layers of convolutional networks
ROW_BLOCK = 4  # a product's rows are rounded up to a multiple of this
# Four rows of sums need the 32 wide registers of AVX-512; other processors have room for two.
_FOUR_ROWS = bool(binding.get_host_cpu_features().get("avx512f"))
_LANE = ir.IntType(32)
_PLACE = types.float32[:, ::1], types.int64, types.int64  # a matrix, a row and a column


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"pong_pg_vector_{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.lanes))


def _define_operator(function: Callable[..., Any], name: str) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return a if isinstance(a, _VectorType) and a == b else None

    type_callable(function)(lambda _: result_type)
    lower_builtin(function, _VectorType, _VectorType)(
        lambda context, builder, signature, operands: getattr(builder, name)(*operands)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def _instructions(lanes: int) -> tuple[Any, ...]:
    """The basic instructions for vectors of this many floats."""
    vector, floats = _VectorType(lanes), ir.VectorType(ir.FloatType(), lanes)

    def address(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
        place = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
        return builder.gep(matrix.data, [place])

    def in_every_lane(builder: Any, number: Any) -> Any:
        first = builder.insert_element(floats(ir.Undefined), number, _LANE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LANE, lanes)(None))

    @instruction(vector(*_PLACE))
    def load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
        start = address(builder, matrix, row, column)
        return builder.load(builder.bitcast(start, floats.as_pointer()), align=4)

    @instruction(types.void(*_PLACE, vector))
    def store(builder: Any, matrix: Any, row: Any, column: Any, value: Any) -> None:
        start = address(builder, matrix, row, column)
        builder.store(value, builder.bitcast(start, floats.as_pointer()), align=4)

    @instruction(vector(types.float32))
    def splat(builder: Any, number: Any) -> Any:
        """The number in every lane."""
        return in_every_lane(builder, number)

    @instruction(vector(*_PLACE))
    def splat_from(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
        """One of a matrix's numbers in every lane."""
        return in_every_lane(builder, builder.load(address(builder, matrix, row, column)))

    @instruction(vector(vector, vector, vector))
    def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
        """a * b + c"""
        kind, name = ir.FunctionType(floats, [floats] * 3), f"llvm.fmuladd.v{lanes}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])

    @instruction(vector(vector, vector))
    def if_positive(builder: Any, test: Any, value: Any) -> Any:
        """`value`, with 0 where `test` is 0 or less. A NaN passes, so that divergence shows."""
        return builder.select(builder.fcmp_ordered("<=", test, floats(None)), floats(None), value)

    @instruction(types.float32(vector))
    def total(builder: Any, value: Any) -> Any:
        """The sum of the lanes, by halves."""
        while size := value.type.count // 2:
            places = (ir.VectorType(_LANE, size)(list(range(i, i + size))) for i in (0, size))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in places))
        return builder.extract_element(value, _LANE(0))

    return load, store, splat, splat_from, fma, if_positive, total


load, store, splat, _, fma, if_positive, total = _instructions(LANES)
short_vector_instructions = _instructions(SHORT_LANES)


@helper
def multiply(out: Array, a: Array, b: Array, rows: int, depth: int, add: bool) -> None:
    """Set out[:rows] to a[:rows, :depth] @ b[:depth], or add that. `a` may be a transposed view."""
    for column in range(0, out.shape[1], LANES):
        for row in range(0, rows, 4 if _FOUR_ROWS else 2):
            first = second = third = fourth = splat(0)
            if add:
                first, second = load(out, row, column), load(out, row + 1, column)
                if _FOUR_ROWS:
                    third, fourth = load(out, row + 2, column), load(out, row + 3, column)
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


def aligned(*shape: int) -> Array:
    """An empty float32 array that starts on a cache line, which NumPy's own do not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
