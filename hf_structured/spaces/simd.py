"""Explicit 64-byte vectors for Numba, which LLVM splits to fit any processor.

Numba's own vectoriser gives up on rows as short as a tag set, keeps no sums in registers and has no vector `exp`.
Nothing here checks bounds: the arrays it is given are padded to a whole number of vectors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

Operation = Callable[[IRBuilder, Value, Value], Value]
Semiring = tuple[Operation, Operation, float | None]  # plus, times and zero
Definition = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, Sequence[Value]], Value | None]]

VECTOR_BYTES, LANES = 64, 8  # the lanes are of float64
EXP_FLOOR = -345.0  # exp() is zero below this (1e-150), so that the product of two results is never denormal
# Vectors summed at once in each of so many rows. The first counts outgrow AVX2's registers, but read memory in order.
_ACCUMULATORS = {1: (16, 6, 5, 4, 3, 2, 1), 4: (4, 2, 1)}
# For each precision: the bits of the fraction, the exponent's bias, the series' terms, and where exp() becomes zero,
# which is before any product with it is denormal.
_FORMATS = {types.float32: (23, 127, 8, -45.0), types.float64: (52, 1023, 12, EXP_FLOOR)}
_LN2_REST = -2.1219444005469058e-4  # ln 2 less 355/512, which is short enough that its product with n is exact


def aligned(*shape: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """An uninitialised array whose rows are rounded up to whole vectors, and start on a cache line."""
    row_bytes = -(-shape[-1] * (size := np.dtype(dtype).itemsize) // VECTOR_BYTES) * VECTOR_BYTES
    memory = np.empty(math.prod(shape[:-1]) * row_bytes + VECTOR_BYTES, np.uint8)
    offset = -addressof(c_char.from_buffer(memory.data)) % VECTOR_BYTES
    return np.ndarray((*shape[:-1], row_bytes // size), dtype, memory, offset)


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _keep_small(function: ir.Function) -> None:
    """Unrolling and inlining code that is already vectorised gains nothing, and takes LLVM seconds."""
    function.attributes.add("optsize")
    function.attributes.add("noinline")


def _shuffle(builder: IRBuilder, vector: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _broadcast(builder: IRBuilder, scalar: Value, vector_type: ir.VectorType) -> Value:
    first = builder.insert_element(ir.Constant(vector_type, None), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector_type.count)


def _vectors(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> list[Value]:
    """The arguments as vectors of the result's type, with scalars repeated in every lane."""
    result = signature.return_type
    return [
        value
        if isinstance(kind, Vector)
        else _broadcast(builder, context.cast(builder, value, kind, result.dtype), context.get_value_type(result))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _add(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.fadd(a, b, flags=["contract"])


def _multiply(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.fmul(a, b, flags=["contract"])


def _maximum(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_operator(function: Callable[..., Vector], emit: Operation) -> None:
    """Let `function` take a vector and then a vector or a number."""

    @type_callable(function)
    def result_type(_: Context) -> Callable[[types.Type, types.Type], Vector | None]:
        return lambda a, b: a if isinstance(a, Vector) and (b == a or isinstance(b, types.Number)) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        return emit(builder, *_vectors(context, builder, signature, values))


def maximum(a: Vector, b: Vector | float) -> Vector:
    """The larger value in each lane."""
    raise TypeError("only compiled kernels can call this")


_define_operator(operator.add, _add)
_define_operator(operator.sub, IRBuilder.fsub)
_define_operator(operator.mul, _multiply)
_define_operator(operator.truediv, IRBuilder.fdiv)
_define_operator(maximum, _maximum)


@intrinsic
def lanes(_: Context, array: types.Array) -> Definition:
    """How many of the array's values fill a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def splat(_: Context, array: types.Array, value: types.Number) -> Definition:
    """`value` in every lane of a vector of the array's type."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        scalar = context.cast(builder, values[1], value, array.dtype)
        return _broadcast(builder, scalar, context.get_value_type(signature.return_type))

    return Vector(array.dtype)(array, value), generate


def _address(context: BaseContext, builder: IRBuilder, kind: types.Array, values: Sequence[Value]) -> Value:
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(pointer, context.get_value_type(Vector(kind.dtype)).as_pointer())


@intrinsic
def load(_: Context, array: types.Array, row: types.Integer, column: types.Integer) -> Definition:
    """The vector that starts at array[row, column]."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Sequence[Value]) -> Value:
        _keep_small(builder.function)
        return builder.load(_address(context, builder, array, values), align=1)

    return Vector(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store(_: Context, array: types.Array, row: types.Integer, column: types.Integer, vector: Vector) -> Definition:
    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Sequence[Value]) -> None:
        builder.store(values[3], _address(context, builder, array, values), align=1)

    return types.void(array, types.intp, types.intp, Vector(array.dtype)), generate


@intrinsic
def where_less(_: Context, vector: Vector, limit: types.Type, then: types.Type, otherwise: types.Type) -> Definition:
    """`then` in the lanes where vector < limit, `otherwise` in the rest."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        a, b, *choices = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", a, b), *choices)

    return vector(vector, limit, then, otherwise), generate


def _across_lanes(combine: Operation) -> Callable[[Vector], float]:
    def reduce(_: Context, vector: Vector) -> Definition:
        def generate(_: BaseContext, builder: IRBuilder, __: Signature, values: Sequence[Value]) -> Value:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                halves = [_shuffle(builder, value, list(range(first, first + half))) for first in (0, half)]
                value = combine(builder, *halves)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), generate

    return intrinsic(reduce)


lane_sum = _across_lanes(_add)
lane_max = _across_lanes(_maximum)


def _constant(kind: ir.VectorType, value: float) -> Value:
    return ir.Constant(kind, [value] * kind.count)


def _polynomial(builder: IRBuilder, x: Value, factors: list[float]) -> Value:
    """By Estrin's scheme: these loops wait on the longest chain of operations, not on their number."""
    terms = [_constant(x.type, factor) for factor in factors]
    while len(terms) > 1:
        pairs = (terms[at : at + 2] for at in range(0, len(terms), 2))
        terms = [_add(builder, _multiply(builder, two[1], x), two[0]) if len(two) > 1 else two[0] for two in pairs]
        x = builder.fmul(x, x)
    return terms[0]


@intrinsic
def log(_: Context, vector: Vector) -> Definition:
    """log(x) for float64 x = 2ⁿ·m, zero or normal, as n·ln 2 + 2 artanh((m − 1) / (m + 1))."""

    def generate(_: BaseContext, builder: IRBuilder, __: Signature, values: Sequence[Value]) -> Value:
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
def exp(_: Context, vector: Vector) -> Definition:
    """exp(x), as 2ⁿ times the Taylor series at x − n·ln 2, for any x whose result is finite. Zero for NaN."""
    fraction, bias, terms, floor = _FORMATS[vector.dtype]

    def generate(_: BaseContext, builder: IRBuilder, __: Signature, values: Sequence[Value]) -> Value:
        x, floats = values[0], values[0].type
        integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
        rounder = 1.5 * 2**fraction + bias  # adding it leaves n's biased exponent in the lowest bits
        biased = _polynomial(builder, x, [rounder, 1 / math.log(2)])
        n, rest = builder.fsub(biased, _constant(floats, rounder)), x
        for part in (355 / 512, _LN2_REST):
            rest = _add(builder, _multiply(builder, n, _constant(floats, -part)), rest)
        series = _polynomial(builder, rest, [1 / math.factorial(degree) for degree in range(terms)])
        power = builder.bitcast(builder.shl(builder.bitcast(biased, integers), _constant(integers, fraction)), floats)
        counts = builder.fcmp_ordered(">", x, _constant(floats, floor))
        return builder.select(counts, builder.fmul(series, power), _constant(floats, 0.0))

    return vector(vector), generate


def _emit_product(function: ir.Function, vector_type: ir.VectorType, semiring: Semiring, height: int) -> None:
    """The body of a product of `height` vectors with a matrix, over as many columns at a time as registers hold."""
    (plus, times, zero), builder = semiring, IRBuilder(function.append_basic_block())
    out, vectors, stride, matrix, rows, width = function.args
    number = width.type
    done = cgutils.alloca_once_value(builder, number(0))

    def block(array: Value, row: Value, column: Value, index: int) -> Value:
        offset = builder.add(builder.add(builder.mul(row, width), column), number(index * vector_type.count))
        return builder.bitcast(builder.gep(array, [offset]), vector_type.as_pointer())

    for size in _ACCUMULATORS[height]:
        sums = {
            (row, index): cgutils.alloca_once(builder, vector_type) for row in range(height) for index in range(size)
        }
        step = number(size * vector_type.count)
        last = builder.add(builder.sub(width, step), number(1))
        with cgutils.for_range_slice(builder, builder.load(done), last, step) as (column, _):
            targets = {(row, index): block(out, number(row), column, index) for row, index in sums}
            for key, total in sums.items():
                initial = builder.load(targets[key], align=1) if zero is None else _constant(vector_type, zero)
                builder.store(initial, total)
            with cgutils.for_range(builder, rows) as loop:
                scalars = builder.gep(vectors, [builder.mul(loop.index, stride)])
                factors = [
                    _broadcast(builder, builder.load(builder.gep(scalars, [number(row)])), vector_type)
                    for row in range(height)
                ]
                entries = [builder.load(block(matrix, loop.index, column, index), align=1) for index in range(size)]
                for (row, index), total in sums.items():
                    term = times(builder, factors[row], entries[index])
                    builder.store(plus(builder, builder.load(total), term), total)
            for key, total in sums.items():
                builder.store(builder.load(total), targets[key], align=1)
            builder.store(builder.add(column, step), done)
    builder.ret_void()


def _product(name: str, semiring: Semiring, height: int = 1) -> Callable[..., None]:
    """out[j] = plus over the matrix's rows i of times(vector[i], matrix[i, j]), from `zero` or else from out[j].

    With a `height`, the rows that follow `out` in memory get the same for the columns that follow `vector`.
    """

    def product(_: Context, out: types.Array, vector: types.Array, matrix: types.Array) -> Definition | None:
        def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> None:
            arrays = [context.make_array(k)(context, builder, v) for k, v in zip(signature.args, values, strict=True)]
            size = out.dtype.bitwidth // 8
            stride = builder.sdiv(builder.extract_value(arrays[1].strides, 0), context.get_constant(types.intp, size))
            shape = cgutils.unpack_tuple(builder, arrays[2].shape)
            arguments = [arrays[0].data, arrays[1].data, stride, arrays[2].data, *shape]
            kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            function = cgutils.get_or_insert_function(builder.module, kind, f"hf_structured_{name}_{out.dtype}")
            if function.is_declaration:
                function.linkage = "linkonce_odr"
                _keep_small(function)
                _emit_product(function, context.get_value_type(Vector(out.dtype)), semiring, height)
            builder.call(function, arguments)

        fits = out.layout == matrix.layout == "C" and out.dtype == vector.dtype == matrix.dtype
        return (types.void(out, vector, matrix), generate) if fits else None

    return intrinsic(product)


sum_product = _product("sum_product", (_add, _multiply, 0.0))
add_four_sum_products = _product("add_four_sum_products", (_add, _multiply, None), height=4)
max_sum = _product("max_sum", (_maximum, _add, -math.inf))
