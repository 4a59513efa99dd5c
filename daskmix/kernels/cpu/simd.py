"""Vectors of floats as values inside numba kernels.

LLVM does not keep a block of sums in registers, or vectorise ``exp``, by itself. With these
types a kernel says so directly, and LLVM maps each vector to the registers that the CPU has.
Arrays are addressed by flat index and must be C-contiguous. Nothing checks bounds.
A vector read from a float32 array has twice the lanes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, cast

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.types import Type
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Callable[..., Any] = extending.intrinsic  # callers do not pass its first argument

_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

NARROW = 8 if _AVX512 else 4
"""Lanes in one register."""

WIDE = 32 if _AVX512 else 8
"""Lanes in a run of registers: enough to hide latency, with room for four such sums."""

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


Values = Sequence[Value]
Lowering = tuple[Signature, Callable[..., Value]]
"""What an intrinsic gives numba: its signature, and the function that emits its instructions."""


class Lanes(Protocol):
    """A vector as kernels see it. A number on the right stands for every lane."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __truediv__(self, other: Self | float, /) -> Self: ...


def _bits(dtype: Type) -> int:
    return cast(types.Float, dtype).bitwidth


class Vector(Type):
    """The numba type of as many values as fit in the space of ``lanes`` float64 ones."""

    def __init__(self, lanes: int, dtype: Type = types.float64) -> None:
        self.lanes, self.dtype = lanes * 64 // _bits(dtype), dtype
        self.element = _DOUBLE if dtype == types.float64 else ir.FloatType()
        self.machine = ir.VectorType(self.element, self.lanes)
        self.suffix = f"v{self.lanes}f{_bits(dtype)}"
        super().__init__(f"Vector({self.suffix})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, vector.machine)


def _spread(builder: IRBuilder, value: Value, lanes: int) -> Value:
    """Repeat a scalar in every lane; leave a vector as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _call(builder: IRBuilder, name: str, returns: ir.Type, *args: Value) -> Value:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _address(
    context: BaseContext,
    builder: IRBuilder,
    kind: types.Array,
    array: Value,
    index: Value,
    lanes: int,
) -> Value:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _first_lanes(builder: IRBuilder, count: Value, lanes: int) -> Value:
    numbers = ir.Constant(ir.VectorType(_INT64, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, _spread(builder, count, lanes))


def _loader(lanes: int) -> Callable[..., Any]:
    @intrinsic
    def load(_: object, array: types.Array, index: Type) -> Lowering:
        vector = Vector(lanes, array.dtype)

        def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
            address = _address(context, builder, array, args[0], args[1], vector.lanes)
            return builder.load(address, align=4)

        return vector(array, types.int64), emit

    return load


def _filler(lanes: int) -> Callable[..., Any]:
    @intrinsic
    def fill(_: object, value: Type) -> Lowering:
        vector = Vector(lanes, types.float32 if value == types.float32 else types.float64)

        def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
            return _spread(builder, args[0], vector.lanes)

        return vector(vector.dtype), emit

    return fill


load, load_narrow = _loader(WIDE), _loader(NARROW)
fill, fill_narrow = _filler(WIDE), _filler(NARROW)


@intrinsic
def packing(_: object, array: types.Array) -> Lowering:
    """How many of the array's values take the space of one float64."""
    return types.int64(array), lambda *_: _INT64(64 // _bits(array.dtype))


@intrinsic
def store(_: object, array: types.Array, index: Type, vector: Vector) -> Lowering:
    """Write a vector at a flat index."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(args[2], address, align=4)

    return types.void(array, types.int64, vector), emit


@intrinsic
def prefetch(_: object, array: types.Array, index: Type) -> Lowering:
    """Ask for the cache line at a flat index, which may lie outside the array."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> None:
        address = _address(context, builder, array, args[0], args[1], 1)
        line = builder.bitcast(address, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, types.int64), emit


@intrinsic
def load_first(_: object, array: types.Array, index: Type, count: Type) -> Lowering:
    """Read a wide vector, but no more than ``count`` lanes of it; the others are zero."""
    vector = Vector(WIDE, array.dtype)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], args[1], vector.lanes)
        zeros = ir.Constant(vector.machine, None)
        slot = cgutils.alloca_once(builder, zeros.type)
        enough = builder.icmp_signed(">=", args[2], _INT64(vector.lanes))
        with builder.if_else(enough, True) as (full, end):
            with full:
                builder.store(builder.load(address, align=4), slot)
            with end:
                mask = _first_lanes(builder, args[2], vector.lanes)
                name = f"llvm.masked.load.{vector.suffix}.p0"
                part = _call(builder, name, zeros.type, address, _INT32(4), mask, zeros)
                builder.store(part, slot)
        return builder.load(slot)

    return vector(array, types.int64, types.int64), emit


@intrinsic
def store_first(
    _: object, array: types.Array, index: Type, count: Type, vector: Vector
) -> Lowering:
    """Write a vector to a float64 array, but no more than ``count`` lanes of it."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.lanes)
        values = builder.fpext(args[3], ir.VectorType(_DOUBLE, vector.lanes))
        enough = builder.icmp_signed(">=", args[2], _INT64(vector.lanes))
        with builder.if_else(enough, True) as (full, end):
            with full:
                builder.store(values, address, align=8)
            with end:
                mask = _first_lanes(builder, args[2], vector.lanes)
                name = f"llvm.masked.store.v{vector.lanes}f64.p0"
                _call(builder, name, ir.VoidType(), values, address, _INT32(8), mask)

    return types.void(array, types.int64, types.int64, vector), emit


@intrinsic
def keep_first(_: object, vector: Vector, count: Type) -> Lowering:
    """Zero every lane from ``count`` on."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        mask = _first_lanes(builder, args[1], vector.lanes)
        return builder.select(mask, args[0], ir.Constant(args[0].type, None))

    return vector(vector, types.int64), emit


def _lanewise(build: Callable[..., Value], *operands: Type) -> Lowering:
    """Type and emit an operation on vectors, in which a scalar stands for every lane."""
    vector = next(kind for kind in operands if isinstance(kind, Vector))

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        return build(builder, *(_spread(builder, arg, vector.lanes) for arg in args))

    return vector(*(kind if kind == vector else vector.dtype for kind in operands)), emit


def _define_operator(function: Callable[..., object], instruction: str) -> None:
    @type_callable(function)
    def _(context: TypingContext) -> Callable[[Type, Type], Type | None]:
        return lambda a, b: a if isinstance(a, Vector) and b in (a, a.dtype) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Float)
    def _(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        right = _spread(builder, args[1], signature.return_type.lanes)
        return getattr(builder, instruction)(args[0], right)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def fma(_: object, a: Type, b: Type, c: Type) -> Lowering:
    """``a * b + c``, in one instruction where the CPU has it."""

    def build(builder: IRBuilder, *args: Value) -> Value:
        kind = args[0].type
        name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
        return _call(builder, name, kind, *args)

    return _lanewise(build, a, b, c)


@intrinsic
def if_greater(_: object, a: Type, b: Type, then: Type, otherwise: Type) -> Lowering:
    """``then`` in the lanes where ``a > b``, and ``otherwise`` in the rest."""

    def build(builder: IRBuilder, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(build, a, b, then, otherwise)


def _shifter(instruction: str) -> Callable[..., Any]:
    def build(builder: IRBuilder, vector: Value) -> Value:
        integers = ir.VectorType(_INT64, vector.type.count)
        mantissa_bits = ir.Constant(integers, [52] * integers.count)
        shifted = getattr(builder, instruction)(builder.bitcast(vector, integers), mantissa_bits)
        if instruction == "lshr":
            return builder.sitofp(shifted, vector.type)
        return builder.bitcast(shifted, vector.type)

    return intrinsic(lambda _, vector: _lanewise(build, vector))


low_bits_to_exponent = _shifter("shl")
"""The power of two whose biased exponent is in the lowest bits of each lane."""

biased_exponent = _shifter("lshr")
"""1023 + floor(log2(x)) for positive, normal x."""


@intrinsic
def total(_: object, vector: Vector) -> Lowering:
    """The sum of the lanes, by halves, in float64."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        value = builder.fpext(args[0], ir.VectorType(_DOUBLE, vector.lanes))
        half = vector.lanes // 2
        while half:
            picks = (list(range(first, first + half)) for first in (0, half))
            masks = (ir.Constant(ir.VectorType(_INT32, half), pick) for pick in picks)
            value = builder.fadd(*(builder.shuffle_vector(value, value, mask) for mask in masks))
            half //= 2
        return builder.extract_element(value, _INT32(0))

    return types.float64(vector), emit


@intrinsic
def nonzero_bits(_: object, vector: Vector) -> Lowering:
    """An integer whose bit i is set if lane i is not zero."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        mask = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        return builder.zext(builder.bitcast(mask, ir.IntType(vector.lanes)), _INT64)

    return types.int64(vector), emit


@intrinsic
def lowest_bit(_: object, bits: Type) -> Lowering:
    """The position of the lowest set bit."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def first_aligned(_: object, array: types.Array) -> Lowering:
    """The first index that starts a cache line. Loads across lines cost double."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        address = builder.ptrtoint(_address(context, builder, array, args[0], _INT64(0), 1), _INT64)
        size = _INT64(_bits(array.dtype) // 8)
        return builder.udiv(builder.and_(builder.neg(address), _INT64(63)), size)

    return types.int64(array), emit


@intrinsic
def load_transposed(_: object, array: types.Array, index: Type, stride: Type) -> Lowering:
    """Read a square of ``NARROW`` rows, ``stride`` apart, and return its columns as float64."""
    columns = types.UniTuple(Vector(NARROW), NARROW)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, args: Values) -> Value:
        rows = []
        for i in range(NARROW):
            place = builder.add(args[1], builder.mul(args[2], _INT64(i)))
            address = _address(context, builder, array, args[0], place, NARROW)
            stored = builder.load(address, align=1)
            rows.append(builder.fpext(stored, ir.VectorType(_DOUBLE, NARROW)))
        step = NARROW // 2
        while step:  # swap the off-diagonal quarters of ever smaller squares
            upper = [NARROW + lane - step if lane & step else lane for lane in range(NARROW)]
            picks = [upper, [lane + step for lane in upper]]
            masks = [ir.Constant(ir.VectorType(_INT32, NARROW), pick) for pick in picks]
            rows = [
                builder.shuffle_vector(rows[i & ~step], rows[i | step], masks[bool(i & step)])
                for i in range(NARROW)
            ]
            step //= 2
        return context.make_tuple(builder, columns, rows)

    return columns(array, types.int64, types.int64), emit
