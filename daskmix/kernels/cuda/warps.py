"""What the 32 lanes of a warp do together. Lane 4 g + t is member t of quad g."""

from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic

ALL_LANES = 0xFFFFFFFF
MOST_FEATURES = 64
"""The products for more features than this would not fit in a warp's registers."""


@intrinsic
def multiply_add(_typing: Any, a: Any, b: Any, even: Any, odd: Any) -> Any:
    """C + A B' on the tensor cores, in full float64, for (8, 4) A and B and an (8, 8) C.

    Each lane gives A[g, t], B[g, t], C[g, 2 t] and C[g, 2 t + 1], and gets the last two anew.
    """
    signature = types.UniTuple(types.float64, 2)(*[types.float64] * 4)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(ir.LiteralStructType([double] * 2), [double] * 4)
        instruction = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {$0,$1},{$2},{$3},{$4,$5};"
        pair = builder.asm(kind, instruction, "=d,=d,d,d,d,d", arguments, side_effect=True)
        values = [builder.extract_value(pair, place) for place in range(2)]
        return context.make_tuple(builder, signature.return_type, values)

    return signature, generate


@cuda.jit(device=True)
def quad_sum(value: float) -> float:
    value += cuda.shfl_xor_sync(ALL_LANES, value, 1)
    return value + cuda.shfl_xor_sync(ALL_LANES, value, 2)


@cuda.jit(device=True)
def warp_sum(value: float) -> float:
    for distance in (16, 8, 4):
        value += cuda.shfl_xor_sync(ALL_LANES, value, distance)
    return quad_sum(value)
