"""Raw pointers and short vectors for kernels, where LLVM's own vectoriser falls short.

A vector is a value with +, -, * and /, also with a number on either side. LLVM lowers it to whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

wide: Any = np.intp  # a cast to the type that Numba computes whole numbers in
_PLACE = ir.IntType(32)
_LOG_TWO = (2977044471 / 2**32, 1.9082149292705877e-10)  # in two parts, so that multiples of the first are exact


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"lanes{count}")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))


def _address(context: Any, builder: Any, kind: Any, value: Any, at: Any) -> Any:
    start = value if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, value).data
    return builder.gep(start, [at])


def _spread(context: Any, builder: Any, kind: Any, value: Any, count: int) -> Any:
    if isinstance(kind, _Lanes):
        return value
    blank = ir.Constant(ir.VectorType(ir.DoubleType(), count), None)
    first = builder.insert_element(blank, context.cast(builder, value, kind, types.float64), _PLACE(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_PLACE, count), None))


@intrinsic
def pointer(_: Any, array: Any, at: Any) -> Any:
    """To an entry of a contiguous array or of a pointer. Unlike a slice it costs nothing, and keeps nothing alive."""
    return types.CPointer(array.dtype)(array, types.intp), lambda c, b, _, given: _address(c, b, array, *given)


def _loader(count: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
            place = _address(context, builder, array, *given)
            return builder.load(builder.bitcast(place, ir.VectorType(ir.DoubleType(), count).as_pointer()), align=8)

        return _Lanes(count)(array, types.intp), generate

    return load


def _maker(count: int) -> Any:
    @intrinsic
    def make(_: Any, number: Any) -> Any:
        return _Lanes(count)(number), lambda c, b, _, given: _spread(c, b, number, given[0], count)

    return make


load_four, load_eight = _loader(4), _loader(8)  # (array, at): the float64 values from a flat place on
four_of, eight_of = _maker(4), _maker(8)  # (number): that number in every lane


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        place = _address(context, builder, array, given[0], given[1])
        builder.store(given[2], builder.bitcast(place, given[2].type.as_pointer()), align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def lane(_: Any, vector: Any, at: Any) -> Any:
    return types.float64(vector, types.intp), lambda _, builder, __, given: builder.extract_element(*given)


@intrinsic
def if_at_most(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """In each lane, `yes` if a <= b, else `no`. Any but one of the four may be numbers."""
    result = next(kind for kind in (a, b, yes, no) if isinstance(kind, _Lanes))

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        each = [_spread(context, builder, *pair, result.count) for pair in zip(signature.args, given, strict=True)]
        return builder.select(builder.fcmp_ordered("<=", each[0], each[1]), each[2], each[3])

    return result(a, b, yes, no), generate


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """In each lane, to within two units of the last place. It is zero below -700, and must not be given over 709."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        def each(number: float) -> Any:
            return ir.Constant(given[0].type, [number] * vector.count)

        def fused(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        # x = k log(2) + rest. Adding 1.5 * 2^52 rounds to k, and leaves the exponent field of 2^k in the low bits.
        rounder, wholes = each(1.5 * 2**52 + 1023), ir.VectorType(ir.IntType(64), vector.count)
        rounded = fused(given[0], each(1 / math.log(2)), rounder)
        k, rest = builder.fsub(rounded, rounder), given[0]
        for part in _LOG_TWO:
            rest = fused(k, each(-part), rest)
        series = each(1 / math.factorial(12))
        for power in reversed(range(12)):
            series = fused(series, rest, each(1 / math.factorial(power)))
        bits = builder.shl(builder.bitcast(rounded, wholes), ir.Constant(wholes, [52] * vector.count))
        result = builder.fmul(series, builder.bitcast(bits, given[0].type))
        return builder.select(builder.fcmp_ordered("<", given[0], each(-700.0)), each(0.0), result)

    return vector(vector), generate


def _reduction(join: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, given: Any) -> Any:
            value, half = given[0], vector.count
            while half := half // 2:
                masks = (ir.Constant(ir.VectorType(_PLACE, half), list(range(k, k + half))) for k in (0, half))
                value = join(builder, *(builder.shuffle_vector(value, value, mask) for mask in masks))
            return builder.extract_element(value, _PLACE(0))

        return types.float64(vector), generate

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring an entry into the cache."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _PLACE, _PLACE, _PLACE])
        place = builder.bitcast(_address(context, builder, array, *given), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, _PLACE(0), _PLACE(3), _PLACE(1)])

    return types.void(array, types.intp), generate


def _arithmetic(instruction: str, *operations: Any) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        result = a if isinstance(a, _Lanes) else b

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            each = (_spread(context, builder, *pair, result.count) for pair in zip(signature.args, given, strict=True))
            return getattr(builder, instruction)(*each, flags=["contract"])

        return result(a, b), generate

    def choose(a: Any, b: Any) -> Any:
        def run(a: Any, b: Any) -> Any:
            return apply(a, b)

        return run if isinstance(a, _Lanes) or isinstance(b, _Lanes) else None

    for operation in operations:
        overload(operation)(choose)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
