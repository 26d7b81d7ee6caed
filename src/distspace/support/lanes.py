"""Vectors of float32 for kernels, which LLVM maps to whatever registers the processor has.

The automatic vectoriser gives up on loops that read and write rows of one array, as trees do.
Arrays must be C-contiguous; places are flat and unchecked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLAGS = ("contract", "nsz")


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"float32x{count}")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


register_model(Lanes)(_LanesModel)


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [place]), vector.as_pointer())


def _load(_: Any, array: Any, place: Any, count: Any) -> Any:
    """array.flat[place : place + count], for a constant `count`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, array, arguments[0], arguments[1], vector)
        return builder.load(address, typ=vector, align=4)

    return Lanes(count.literal_value)(array, types.intp, count), generate


def _store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], arguments[2].type)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, lanes), generate


def _splat(_: Any, value: Any, count: Any) -> Any:
    """`count` copies of a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(ir.Undefined)
        first = builder.insert_element(empty, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(
            first, empty, ir.VectorType(ir.IntType(32), empty.type.count)(None)
        )

    return Lanes(count.literal_value)(types.float32, count), generate


def _where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return left(left, right, then, otherwise), generate


def _magnitude(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, name = arguments[0].type, f"llvm.fabs.v{lanes.count}f32"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), name
        )
        return builder.call(function, arguments)

    return lanes(lanes), generate


def _halved(_: Any, lanes: Any) -> Any:
    """The first half of the lanes plus the second."""
    half = lanes.count // 2

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        picks = ir.VectorType(ir.IntType(32), half)
        spans = (picks(list(range(start, start + half))) for start in (0, half))
        halves = [builder.shuffle_vector(arguments[0], arguments[0], span) for span in spans]
        return builder.fadd(*halves, flags=_FLAGS)

    return Lanes(half)(lanes), generate


halved: Any = intrinsic(_halved)
load: Any = intrinsic(prefer_literal=True)(_load)
splat: Any = intrinsic(prefer_literal=True)(_splat)
store: Any = intrinsic(_store)
where_less: Any = intrinsic(_where_less)
magnitude: Any = intrinsic(_magnitude)


def _define(symbol: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FLAGS)

        return left(left, right), generate

    compute = intrinsic(typed)

    def choose(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return compute(left, right)

        return apply if isinstance(left, Lanes) and left == right else None

    overload(symbol, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
