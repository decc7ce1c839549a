"""What the chart needs of vectors beyond `simd.py`: a logarithm, and an `exp` of either precision."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..simd import EXP_FLOOR

# For each precision: the bits of the fraction, the exponent's bias, the series' terms, and where exp() becomes zero,
# which is before any product with it is denormal.
_FORMATS = {types.float32: (23, 127, 8, -45.0), types.float64: (52, 1023, 12, EXP_FLOOR)}
_LN2_REST = -2.1219444005469058e-4  # ln 2 less 355/512, which is short enough that its product with n is exact


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _times_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _polynomial(builder: Any, x: Any, factors: list[float]) -> Any:
    """By Estrin's scheme: these loops wait on the longest chain of operations, not on their number."""
    terms = [_constant(x.type, factor) for factor in factors]
    while len(terms) > 1:
        pairs = (terms[at : at + 2] for at in range(0, len(terms), 2))
        terms = [_times_plus(builder, pair[1], x, pair[0]) if len(pair) > 1 else pair[0] for pair in pairs]
        x = builder.fmul(x, x)
    return terms[0]


@intrinsic
def log(_: Any, vector: Any) -> Any:
    """log(x) for float64 x = 2ⁿ·m, zero or normal, as n·ln 2 + 2 artanh((m − 1) / (m + 1))."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(ir.IntType(64), vector.lanes)
        bits, shift, one = builder.bitcast(values[0], integers), _constant(integers, 52), _constant(floats, 1.0)
        n = builder.ashr(builder.sub(bits, _constant(integers, 0x3FE6A09E667F3BCD)), shift)  # so that m ≥ √½
        m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), floats)
        ratio = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * k + 1) for k in range(10)])
        whole = builder.fmul(builder.sitofp(n, floats), _constant(floats, math.log(2)))
        is_zero = builder.fcmp_ordered("==", values[0], _constant(floats, 0.0))
        return builder.select(is_zero, _constant(floats, -math.inf), builder.fadd(whole, builder.fmul(ratio, series)))

    return vector(vector), generate


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """exp(x), as 2ⁿ times the Taylor series at x − n·ln 2, for any x whose result is finite. Zero for NaN."""
    fraction, bias, terms, floor = _FORMATS[vector.dtype]

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        x, floats = values[0], values[0].type
        integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
        rounder = 1.5 * 2**fraction + bias  # adding it leaves n's biased exponent in the lowest bits
        biased = _polynomial(builder, x, [rounder, 1 / math.log(2)])
        n, rest = builder.fsub(biased, _constant(floats, rounder)), x
        for part in (355 / 512, _LN2_REST):
            rest = _times_plus(builder, n, _constant(floats, -part), rest)
        series = _polynomial(builder, rest, [1 / math.factorial(degree) for degree in range(terms)])
        power = builder.bitcast(builder.shl(builder.bitcast(biased, integers), _constant(integers, fraction)), floats)
        counts = builder.fcmp_ordered(">", x, _constant(floats, floor))
        return builder.select(counts, builder.fmul(series, power), _constant(floats, 0.0))

    return vector(vector), generate
