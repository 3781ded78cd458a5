"""For compiled code: vectors of floats with +, -, * and /.

numba's own vectoriser keeps no sums in registers across a loop. Every operation here rounds in a
fixed way, so a sample's result does not depend on the kernel, thread or batch that it is in.
Matrices are contiguous float32, a multiple of LANES wide, and nothing checks their bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from pong_pg.fast.compiler import Array, declare, instruction

LANES = 16
LONG_LANES = 32  # for a product with few sums of its own to keep the processor busy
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
_define_operator(operator.truediv, "fdiv")


def _address(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    place = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
    return builder.gep(matrix.data, [place])


def _in_every_lane(builder: Any, number: Any, lanes: int) -> Any:
    empty = ir.VectorType(number.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, number, _LANE(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE, lanes)(None))


def _instructions(lanes: int) -> tuple[Any, ...]:
    """The basic instructions for vectors of this many floats."""
    vector, floats = _VectorType(lanes), ir.VectorType(ir.FloatType(), lanes)

    @instruction(vector(*_PLACE))
    def load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
        start = _address(builder, matrix, row, column)
        return builder.load(builder.bitcast(start, floats.as_pointer()), align=4)

    @instruction(types.void(*_PLACE, vector))
    def store(builder: Any, matrix: Any, row: Any, column: Any, value: Any) -> None:
        start = _address(builder, matrix, row, column)
        builder.store(value, builder.bitcast(start, floats.as_pointer()), align=4)

    @instruction(vector(types.float32))
    def splat(builder: Any, number: Any) -> Any:
        """The number in every lane."""
        return _in_every_lane(builder, number, lanes)

    @instruction(vector(vector, vector, vector))
    def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
        """a * b + c"""
        kind = ir.FunctionType(floats, [floats] * 3)
        return builder.call(declare(builder, f"llvm.fmuladd.v{lanes}f32", kind), [a, b, c])

    return load, store, splat, fma


load, store, splat, fma = _instructions(LANES)
load_long, store_long, splat_long, fma_long = _instructions(LONG_LANES)
_VECTOR = _VectorType(LANES)


@instruction(types.void(*_PLACE, _VECTOR))
def add_to(builder: Any, matrix: Any, row: Any, column: Any, value: Any) -> None:
    start = builder.bitcast(_address(builder, matrix, row, column), value.type.as_pointer())
    builder.store(builder.fadd(builder.load(start, align=4), value), start, align=4)


@instruction(_VECTOR(*_PLACE))
def splat_from(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """One of a matrix's numbers in every lane."""
    return _in_every_lane(builder, builder.load(_address(builder, matrix, row, column)), LANES)


@instruction(_VECTOR(_VECTOR, _VECTOR))
def if_positive(builder: Any, test: Any, value: Any) -> Any:
    """`value`, with 0 where `test` is 0 or less. A NaN passes, so that divergence shows."""
    zero = value.type(None)
    return builder.select(builder.fcmp_ordered("<=", test, zero), zero, value)


@instruction(_VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR))
def if_above(builder: Any, test: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `test` is above `limit` or is a NaN, and `otherwise` elsewhere."""
    is_nan = builder.fcmp_unordered("uno", test, test)
    is_above = builder.or_(builder.fcmp_ordered(">", test, limit), is_nan)
    return builder.select(is_above, then, otherwise)


@instruction(_VECTOR(_VECTOR))
def power_of_two(builder: Any, value: Any) -> Any:
    """Two to the whole number that the lowest bits of each float hold."""
    bits = builder.bitcast(value, ir.VectorType(_LANE, LANES))
    exponent = builder.add(bits, _in_every_lane(builder, _LANE(127), LANES))
    moved = builder.shl(exponent, _in_every_lane(builder, _LANE(23), LANES))
    return builder.bitcast(moved, value.type)


@instruction(types.float32(_VECTOR))
def total(builder: Any, value: Any) -> Any:
    """The sum of the lanes, by halves."""
    while size := value.type.count // 2:
        places = (ir.VectorType(_LANE, size)(list(range(i, i + size))) for i in (0, size))
        value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in places))
    return builder.extract_element(value, _LANE(0))


def aligned(*shape: int) -> Array:
    """An empty float32 array that starts on a cache line, which NumPy's own do not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
