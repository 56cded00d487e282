"""SIMD vectors for kernels whose loops the compiler does not vectorise well by itself.

A vector is a fixed number of lanes of one dtype. Operators work lane by lane, with another such
vector or with a number. They keep the dtype, where Numba would widen every integer to 64 bits.
LLVM picks the instructions, so this runs on any CPU.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from shardmill.formats.jit import intrinsic

Vector = Any  # For annotations. Vectors exist only inside kernels.

_INT32 = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.lanes))


def _picked(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return both operands as vectors."""
    (kind, other), (first, second) = signature.args, arguments
    if isinstance(other, _VectorType):
        return first, second
    number = context.cast(builder, second, other, kind.dtype)
    alone = builder.insert_element(first.type(None), number, _INT32(0))
    return first, _picked(builder, alone, alone, [0] * kind.lanes)


def _define(function: Any, emit: Callable[..., Any]) -> None:
    """Let kernels call `function(vector, vector or number)`, as `emit(builder, dtype, a, b)`."""

    def result(first: Any, second: Any) -> Any:
        fits = second == first or isinstance(second, types.Number)
        return first if isinstance(first, _VectorType) and fits else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _operands(context, builder, signature, arguments)
        return emit(builder, signature.return_type.dtype, *operands)

    type_callable(function)(lambda _: result)
    for second in (_VectorType, types.Number):
        lower_builtin(function, _VectorType, second)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
        return getattr(builder, "f" * isinstance(dtype, types.Float) + name)(first, second)

    return emit


def _choice(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return builder.select(compare(comparison, first, second), first, second)

    return emit


def _shift_right(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return (builder.ashr if dtype.signed else builder.lshr)(first, second)


def lesser(first: Vector, second: Vector) -> Vector:
    """The lesser integer of each lane."""


def greater(first: Vector, second: Vector) -> Vector:
    """The greater integer of each lane."""


for _function, _emit in {
    operator.add: _arithmetic("add"),
    operator.sub: _arithmetic("sub"),
    operator.mul: _arithmetic("mul"),
    operator.and_: _arithmetic("and_"),
    operator.or_: _arithmetic("or_"),
    operator.lshift: _arithmetic("shl"),
    operator.rshift: _shift_right,
    lesser: _choice("<"),
    greater: _choice(">"),
}.items():
    _define(_function, _emit)


def _pointer(context: Any, builder: Any, kind: Any, arguments: Any, vector: Any) -> Any:
    array, at = context.make_array(kind)(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for item in (at, builder.add(at, at.type(vector.count - 1))):
            cgutils.do_boundscheck(context, builder, item, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), vector.as_pointer())


def _loader(lanes: int) -> Callable[[Any, int], Vector]:
    def load(_: Any, array: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = context.get_value_type(signature.return_type)
            return builder.load(_pointer(context, builder, array, arguments, vector), align=1)

        return _VectorType(array.dtype, lanes)(array, types.int64), emit

    return intrinsic(load)


# So many items of a contiguous array, from an index on.
load_8, load_16 = _loader(8), _loader(16)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector over the items of a contiguous array of its dtype, from an index on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[2]
        builder.store(value, _pointer(context, builder, array, arguments, value.type), align=1)
        return context.get_dummy_value()

    return (types.none(array, types.int64, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def as_type(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert integer lanes, as NumPy's `astype` does."""
    old, new = vector.dtype, dtype.instance_type

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(new, types.Float):
            convert = builder.sitofp if old.signed else builder.uitofp
        elif new.bitwidth < old.bitwidth:
            convert = builder.trunc
        else:
            convert = builder.sext if old.signed else builder.zext
        return convert(arguments[0], context.get_value_type(signature.return_type))

    return _VectorType(new, vector.lanes)(vector, dtype), emit


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bytes as lanes of another dtype, as NumPy's `view` gives."""
    new = dtype.instance_type

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    lanes = vector.lanes * vector.dtype.bitwidth // new.bitwidth
    return _VectorType(new, lanes)(vector, dtype), emit


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.int64), emit


def shuffler(lanes: Iterable[int]) -> Callable[[Vector, Vector], Vector]:
    """Make a function that picks these lanes of two vectors, the second's after the first's."""
    picked = list(lanes)

    def shuffle(_: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _picked(builder, arguments[0], arguments[1], picked)

        return _VectorType(first.dtype, len(picked))(first, second), emit

    return intrinsic(shuffle)
