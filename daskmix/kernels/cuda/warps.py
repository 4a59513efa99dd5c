"""What the 32 lanes of a warp do together. Lane 4 g + t is member t of quad g."""

from importlib import import_module
from typing import Any

from llvmlite import ir
from numba import types

from daskmix.kernels.cuda.jit import capability, cuda, subroutine

ALL_LANES = 0xFFFFFFFF
_PRODUCTS = {
    1: "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {$0,$1}, {$2}, {$3}, {$4,$5};",
    2: "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
    "{$0,$1,$2,$3}, {$4,$5}, {$6}, {$7,$8,$9,$10};",
}
intrinsic = import_module("numba.cuda.extending").intrinsic


def can_multiply(features: int) -> bool:
    """Whether there are float64 tensor cores, and the products fit in a warp's registers."""
    return features <= 64 and capability() >= 80


@intrinsic
def multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """C + A B' on the tensor cores, in full float64, for one or two (8, 4) A and (8, 8) C.

    Each lane gives a tuple of A[g, t], the number B[g, t] of an (8, 4) B, and a tuple of
    C[g, 2 t] and C[g, 2 t + 1], which it gets anew. Hopper takes two in the time of one.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def unpack(values: Any, count: int) -> list[Any]:
            return [builder.extract_value(values, place) for place in range(count)]

        left, sums = unpack(arguments[0], len(a)), unpack(arguments[2], len(c))
        size, double = len(a) if capability() >= 90 else 1, ir.DoubleType()
        kind = ir.FunctionType(ir.LiteralStructType([double] * 2 * size), [double] * (3 * size + 1))
        constraints = ",".join(["=d"] * 2 * size + ["d"] * len(kind.args))
        for first in range(0, len(a), size):
            own = slice(2 * first, 2 * (first + size))
            operands = [*left[first : first + size], arguments[1], *sums[own]]
            result = builder.asm(kind, _PRODUCTS[size], constraints, operands, side_effect=True)
            sums[own] = unpack(result, 2 * size)
        return context.make_tuple(builder, c, sums)

    return c(a, types.float64, c), generate


@subroutine
def quad_sum(value: float) -> float:
    value += cuda.shfl_xor_sync(ALL_LANES, value, 1)
    return value + cuda.shfl_xor_sync(ALL_LANES, value, 2)


@subroutine
def warp_sum(value: float) -> float:
    for distance in (16, 8, 4):
        value += cuda.shfl_xor_sync(ALL_LANES, value, distance)
    return quad_sum(value)
