"""Explicit 64-byte vectors for Numba, which LLVM splits to fit any processor.

Numba's own vectoriser gives up on rows as short as a tag set, keeps no sums in registers and has no vector `exp`.
Nothing here checks bounds: the arrays it is given are padded to a whole number of vectors.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 64
EXP_FLOOR = -345.0  # exp() is zero below this (1e-150), so that the product of two results is never denormal
_ACCUMULATORS = {1: 6, 4: 2}  # vectors summed at once in each of so many rows; AVX2 has the registers for no more


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _keep_small(function: Any) -> None:
    """Unrolling and inlining code that is already vectorised gains nothing, and takes LLVM seconds."""
    function.attributes.add("optsize")
    function.attributes.add("noinline")


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector_type, None), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector_type.count)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors of the result's type, with scalars repeated in every lane."""
    result = signature.return_type
    return [
        value
        if isinstance(kind, Vector)
        else _broadcast(builder, context.cast(builder, value, kind, result.dtype), context.get_value_type(result))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=["contract"])


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=["contract"])


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Let `function` take a vector and then a vector or a number."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) and (b == a or isinstance(b, types.Number)) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature, values))


def maximum(a: Any, b: Any) -> Any:
    """The larger value in each lane."""
    raise TypeError("only compiled kernels can call this")


_define_operator(operator.add, _add)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, _multiply)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(maximum, _maximum)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's values fill a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """`value` in every lane of a vector of the array's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = context.cast(builder, values[1], value, array.dtype)
        return _broadcast(builder, scalar, context.get_value_type(signature.return_type))

    return Vector(array.dtype)(array, value), generate


def _address(context: Any, builder: Any, kind: Any, values: Any) -> Any:
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(pointer, context.get_value_type(Vector(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """The vector that starts at array[row, column]."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _keep_small(builder.function)
        return builder.load(_address(context, builder, array, values), align=1)

    return Vector(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, array, values), align=1)

    return types.void(array, types.intp, types.intp, Vector(array.dtype)), generate


@intrinsic
def where_less(_: Any, vector: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where vector < limit, `otherwise` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, *choices = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", a, b), *choices)

    return vector(vector, limit, then, otherwise), generate


def _across_lanes(combine: Callable[..., Any]) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                halves = [_shuffle(builder, value, list(range(first, first + half))) for first in (0, half)]
                value = combine(builder, *halves)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), generate

    return intrinsic(reduce)


lane_sum = _across_lanes(_add)
lane_max = _across_lanes(_maximum)


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """exp(x) for float64 x ≤ 0, as 2ⁿ times the Taylor series at x − n·ln 2. Zero below EXP_FLOOR."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(ir.IntType(64), vector.lanes)

        def constant(value: float, kind: Any = floats) -> Any:
            return ir.Constant(kind, [value] * vector.lanes)

        x = _maximum(builder, values[0], constant(EXP_FLOOR))
        rounder = constant(1.5 * 2**52 + 1023)  # adding it leaves n's biased exponent in the lowest bits
        biased = _add(builder, _multiply(builder, x, constant(1 / math.log(2))), rounder)
        n = builder.fsub(biased, rounder)
        ln2_high = round(math.log(2) * 2**32) / 2**32  # short enough that its product with n is exact
        for part in (ln2_high, math.log(2) - ln2_high):
            x = _add(builder, _multiply(builder, n, constant(-part)), x)
        series = constant(1 / math.factorial(12))
        for degree in reversed(range(12)):
            series = _add(builder, _multiply(builder, series, x), constant(1 / math.factorial(degree)))
        power = builder.bitcast(builder.shl(builder.bitcast(biased, integers), constant(52, integers)), floats)
        vanishes = builder.fcmp_ordered("<", values[0], constant(EXP_FLOOR))
        return builder.select(vanishes, constant(0.0), builder.fmul(series, power))

    return Vector(types.float64)(vector), generate


def _emit_product(function: Any, vector_type: Any, plus: Any, times: Any, zero: float | None, height: int) -> None:
    """The body of a product of `height` vectors with a matrix, over as many columns at a time as registers hold."""
    builder = ir.IRBuilder(function.append_basic_block())
    out, vectors, stride, matrix, rows, width = function.args
    number = width.type
    done = cgutils.alloca_once_value(builder, number(0))

    def block(array: Any, row: Any, column: Any, index: int) -> Any:
        offset = builder.add(builder.add(builder.mul(row, width), column), number(index * vector_type.count))
        return builder.bitcast(builder.gep(array, [offset]), vector_type.as_pointer())

    for size in range(_ACCUMULATORS[height], 0, -1):
        sums = {
            (row, index): cgutils.alloca_once(builder, vector_type) for row in range(height) for index in range(size)
        }
        step = number(size * vector_type.count)
        last = builder.add(builder.sub(width, step), number(1))
        with cgutils.for_range_slice(builder, builder.load(done), last, step) as (column, _):
            targets = {(row, index): block(out, number(row), column, index) for row, index in sums}
            for key, total in sums.items():
                if zero is None:
                    builder.store(builder.load(targets[key], align=1), total)
                else:
                    builder.store(ir.Constant(vector_type, [zero] * vector_type.count), total)
            with cgutils.for_range(builder, rows) as loop:
                scalars = builder.gep(vectors, [builder.mul(loop.index, stride)])
                factors = [
                    _broadcast(builder, builder.load(builder.gep(scalars, [number(row)])), vector_type)
                    for row in range(height)
                ]
                entries = [builder.load(block(matrix, loop.index, column, index), align=1) for index in range(size)]
                for (row, index), total in sums.items():
                    builder.store(
                        plus(builder, builder.load(total), times(builder, factors[row], entries[index])), total
                    )
            for key, total in sums.items():
                builder.store(builder.load(total), targets[key], align=1)
            builder.store(builder.add(column, step), done)
    builder.ret_void()


def _product(name: str, plus: Any, times: Any, zero: float | None, height: int = 1) -> Any:
    """out[j] = plus over the matrix's rows i of times(vector[i], matrix[i, j]), from `zero` or else from out[j].

    With a `height`, the rows that follow `out` in memory get the same for the columns that follow `vector`.
    """

    def product(_: Any, out: Any, vector: Any, matrix: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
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
                _emit_product(function, context.get_value_type(Vector(out.dtype)), plus, times, zero, height)
            builder.call(function, arguments)

        fits = out.layout == matrix.layout == "C" and out.dtype == vector.dtype == matrix.dtype
        return (types.void(out, vector, matrix), generate) if fits else None

    return intrinsic(product)


sum_product = _product("sum_product", _add, _multiply, 0.0)
add_four_sum_products = _product("add_four_sum_products", _add, _multiply, None, height=4)
max_sum = _product("max_sum", _maximum, _add, -math.inf)
