"""CRC32C, with the CPU's instruction where there is one and tables elsewhere."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, intrinsic, kernel, load64

_POLYNOMIAL = 0x82F63B78
_LOW_32 = 0xFFFFFFFF


def _tables() -> NDArray[np.uint32]:
    """[8, 256]: row k is the CRC of a byte followed by k zero bytes."""
    crc = np.arange(256, dtype=np.uint32)
    rows = []
    for _ in range(8):
        for _ in range(8):
            crc = np.where(crc & 1, (crc >> 1) ^ _POLYNOMIAL, crc >> 1)
        rows.append(crc)
    return np.stack(rows)


_TABLES = _tables()


def _instruction(context: Any) -> tuple[str, int] | None:
    """The LLVM name of the compile target's CRC32C step, and the width of its state."""
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("x86_64") and "+crc32" in features.split(","):
        return "llvm.x86.sse42.crc32.64.64", 64
    if triple.startswith(("aarch64", "arm64")) and "+crc" in features.split(","):
        return "llvm.aarch64.crc32cx", 32
    return None


@intrinsic
def _has_instruction(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _instruction(context) is not None)

    return types.boolean(), emit


@intrinsic
def _instruction_step(_: Any, crc: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if (found := _instruction(context)) is None:
            return arguments[0]  # Never reached: the caller takes the tables.
        state, int64 = ir.IntType(found[1]), ir.IntType(64)
        step = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(state, [state, int64]), found[0]
        )
        result = builder.call(step, [builder.trunc(arguments[0], state), arguments[1]])
        return builder.zext(result, int64)

    return types.int64(types.int64, types.int64), emit


@inline
def _table_step(crc: int, word: int) -> int:
    word ^= crc
    crc = 0
    for byte in range(8):
        crc ^= _TABLES[7 - byte, (word >> (8 * byte)) & 0xFF]
    return crc


@inline
def _step(crc: int, word: int) -> int:
    return int(_instruction_step(crc, word) if _has_instruction() else _table_step(crc, word))


@inline
def masked_crc(buffer: Bytes, start: int, stop: int) -> int:
    """The CRC32C of buffer[start:stop], rotated and offset as TFRecord stores it."""
    crc = _LOW_32
    while start + 8 <= stop:
        crc = _step(crc, load64(buffer, start))
        start += 8
    if start < stop and stop >= 8:
        # The last bytes go at the end of a word of zeros, which add nothing to a CRC of 0.
        spare = 8 * (8 - (stop - start))
        word = (load64(buffer, stop - 8) >> spare ^ crc) << spare
        crc, start = _step(0, word) ^ crc >> (64 - spare), stop
    for at in range(start, stop):
        crc = _TABLES[0, (crc ^ buffer[at]) & 0xFF] ^ (crc >> 8)
    crc ^= _LOW_32
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _LOW_32


@kernel
def uses_cpu_instruction() -> bool:
    return bool(_has_instruction())
