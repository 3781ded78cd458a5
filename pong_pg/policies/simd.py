"""One vector instruction for kernels. numba unrolls short fixed loops and leaves them scalar."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def make_add_scaled(length: int) -> Any:
    """add(y, i, a, x, j) does y[i : i + length] += a * x[j : j + length], without bounds checks.

    `y` and `x` are contiguous float32 arrays, and `i` and `j` count as if they were flat.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), length)

        def address(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            first = builder.gep(array.data, [arguments[place + 1]])
            return builder.bitcast(first, vector.as_pointer())

        lane = ir.IntType(32)
        scale = builder.insert_element(vector(ir.Undefined), arguments[2], lane(0))
        scale = builder.shuffle_vector(scale, scale, ir.VectorType(lane, length)(None))
        product = builder.fmul(scale, builder.load(address(3), align=4), flags=["contract"])
        total = builder.fadd(builder.load(address(0), align=4), product, flags=["contract"])
        builder.store(total, address(0), align=4)

    def add_scaled(context: Any, y: Any, i: Any, a: Any, x: Any, j: Any) -> Any:
        if any(array.layout != "C" or array.dtype != types.float32 for array in (y, x)):
            return None
        return types.void(y, types.int64, types.float32, x, types.int64), generate

    return intrinsic(add_scaled)
