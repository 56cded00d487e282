"""What the Numba kernels are built from: the compiler's settings, and unaligned words."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic as numba_intrinsic
from numpy.typing import NDArray

from shardmill.formats.kernel_cache import KernelCache

__all__ = [
    "Bytes",
    "bytes_at",
    "count_ones",
    "high_bits",
    "inline",
    "intrinsic",
    "kernel",
    "leading_zeros",
    "load32",
    "load64",
    "load64_big_endian",
    "outlined",
    "prefetch",
    "store32",
    "store64",
    "trailing_zeros",
]

Bytes = NDArray[np.uint8]
F = TypeVar("F", bound=Callable[..., Any])

# No kernel allocates, so reference counting is off: it would cost more than the work.
_SETTINGS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    compiled = numba.njit(**_SETTINGS)(function)
    with suppress(RuntimeError, OSError):  # No folder for a cache, or no source to name it by.
        compiled._cache = KernelCache(function)  # In place of the one that `cache=True` sets.
    return cast(F, compiled)


def inline(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_SETTINGS)(function))


def outlined(function: F) -> F:
    """Like `inline`, for a large function that keeps its registers better by itself."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_SETTINGS)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba_intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, bits: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = arguments[1]
    if context.enable_boundscheck:
        for byte in (first, builder.add(first, first.type(bits // 8 - 1))):
            cgutils.do_boundscheck(context, builder, byte, array.nitems)
    return builder.bitcast(builder.gep(array.data, [first]), ir.IntType(bits).as_pointer())


def _loader(bits: int, *, swap: bool = False) -> Callable[[Bytes, int], int]:
    def load(_: Any, buffer: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = builder.load(_address(context, builder, signature, arguments, bits), align=1)
            return builder.zext(builder.bswap(word) if swap else word, ir.IntType(64))

        return types.int64(buffer, types.int64), emit

    return intrinsic(load)


def _storer(bits: int) -> Callable[[Bytes, int, int], None]:
    def store(_: Any, buffer: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = builder.trunc(arguments[2], ir.IntType(bits))
            builder.store(word, _address(context, builder, signature, arguments, bits), align=1)
            return context.get_dummy_value()

        return types.none(buffer, types.int64, types.int64), emit

    return intrinsic(store)


# Little-endian, like every CPU that Numba supports.
load32, load64 = _loader(32), _loader(64)
store32, store64 = _storer(32), _storer(64)
load64_big_endian = _loader(64, swap=True)


@intrinsic
def high_bits(_: Any, buffer: Any, at: Any) -> Any:
    """The top bit of each of 64 bytes, the first byte's lowest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        address = _address(context, builder, signature, arguments, 512)
        values = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_signed("<", values, vector(None)), ir.IntType(64))

    return types.int64(buffer, types.int64), emit


@intrinsic
def bytes_at(_: Any, address: Any, size: Any) -> Any:
    """The memory at an address, as an array. The caller keeps its owner alive."""
    kind = types.Array(types.uint8, 1, "C", readonly=True)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        one = context.get_constant(types.intp, 1)
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[one], itemsize=one, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = int32(0), int32(3), int32(1)
        builder.call(
            hint, [builder.inttoptr(arguments[0], pointer), for_reading, keep_close, as_data]
        )
        return context.get_dummy_value()

    return types.none(types.int64), emit


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit
