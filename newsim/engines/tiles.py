"""A small matrix product and a softmax, held in vector registers, which numba's own loops do not achieve."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE_ROWS, TILE_COLUMNS = 4, 32
_LANES = 16


def _get_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any, argument: int, *index: Any) -> Any:
    array_type = signature.args[argument]
    array = context.make_array(array_type)(context, builder, arguments[argument])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def _multiply_tile(_: Any, left: Any, right: Any, out: Any, depth: Any, column: Any) -> tuple[Any, Any]:
    """out[:TILE_ROWS, columns] = left[:TILE_ROWS, :depth] @ right[:depth, columns], for TILE_COLUMNS from `column`.

    The arrays are C-ordered float32. Each sum is taken in order, whatever its position in the tile.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        get_pointer = partial(_get_element_pointer, context, builder, signature, arguments)
        vector = ir.VectorType(ir.FloatType(), TILE_COLUMNS)

        def get_vector_pointer(argument: int, row: Any) -> Any:
            return builder.bitcast(get_pointer(argument, row, arguments[4]), vector.as_pointer())

        zeros = ir.Constant(vector, None)
        sums = [(cgutils.intp_t(row), cgutils.alloca_once_value(builder, zeros)) for row in range(TILE_ROWS)]
        with cgutils.for_range(builder, arguments[3]) as loop:
            factors = builder.load(get_vector_pointer(1, loop.index), align=4)
            for row, total in sums:
                weight = _broadcast(builder, builder.load(get_pointer(0, row, loop.index)), TILE_COLUMNS)
                product = builder.fmul(weight, factors, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in sums:
            builder.store(builder.load(total), get_vector_pointer(2, row), align=4)

    return types.void(left, right, out, types.intp, types.intp), generate


multiply_tile: Any = intrinsic(_multiply_tile)


def _exponentiate_tile(_: Any, scores: Any, count: Any, totals: Any) -> tuple[Any, Any]:
    """The softmax of scores[:TILE_ROWS, :count], without normalisation: each row's sum goes to `totals`.

    Each row has capacity up to a multiple of _LANES.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        get_pointer = partial(_get_element_pointer, context, builder, signature, arguments)
        floats, integers = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(cgutils.intp_t, _LANES)
        rows = [cgutils.intp_t(row) for row in range(TILE_ROWS)]

        def create_constant(value: float) -> Any:
            return ir.Constant(floats, [value] * _LANES)

        def select_maximum(first: Any, second: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", first, second), first, second)

        def reduce_lanes(combine: Any, vector: Any) -> Any:
            for distance in (8, 4, 2, 1):
                partners = ir.Constant(ir.VectorType(ir.IntType(32), _LANES), [i ^ distance for i in range(_LANES)])
                vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
            return vector

        def exp(x: Any) -> Any:
            """For x <= 0, as the 32nd power of a short series in x / 32."""
            x, power = (
                builder.fmul(select_maximum(x, create_constant(-24)), create_constant(1 / 32)),
                create_constant(1 / 120),
            )
            for factor in (1 / 24, 1 / 6, 1 / 2, 1, 1):
                power = builder.fadd(
                    builder.fmul(power, x, flags=["contract"]), create_constant(factor), flags=["contract"]
                )
            for _ in range(5):
                power = builder.fmul(power, power)
            return power

        def map_and_reduce(start: float, combine: Any, transform: Any) -> list[Any]:
            """Replace each vector of each row by `transform` of it, and reduce the results within the row."""
            results = [cgutils.alloca_once_value(builder, create_constant(start)) for _ in rows]
            with cgutils.for_range_slice(builder, rows[0], arguments[1], cgutils.intp_t(_LANES)) as (column, _):
                left = _broadcast(builder, builder.sub(arguments[1], column), _LANES)
                is_real = builder.icmp_signed("<", ir.Constant(integers, list(range(_LANES))), left)
                for row_index, result in enumerate(results):
                    pointer = builder.bitcast(get_pointer(0, rows[row_index], column), floats.as_pointer())
                    values = builder.select(
                        is_real, transform(row_index, builder.load(pointer, align=4)), create_constant(start)
                    )
                    builder.store(values, pointer, align=4)
                    builder.store(combine(builder.load(result), values), result)
            return [reduce_lanes(combine, builder.load(result)) for result in results]

        maxima = map_and_reduce(-1e30, select_maximum, lambda _, values: values)
        sums = map_and_reduce(0, builder.fadd, lambda row, values: exp(builder.fsub(values, maxima[row])))
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.extract_element(total, ir.IntType(32)(0)), get_pointer(2, row))

    return types.void(scores, types.intp, totals), generate


exponentiate_tile: Any = intrinsic(_exponentiate_tile)
