"""The numbers that `Generator(PCG64(...)).random()` gives, inside a kernel.

NumPy promises that a seed's stream never changes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from shardmill.formats.jit import inline, intrinsic

State = tuple[int, int, int, int]  # The state's high and low word, then the increment's.

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


@intrinsic
def _multiply_add(_: Any, high: Any, low: Any, plus_high: Any, plus_low: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        a, b, c, d = (builder.zext(word, wide) for word in arguments)
        state, increment = (builder.or_(builder.shl(x, wide(64)), y) for x, y in ((a, b), (c, d)))
        result = builder.add(builder.mul(state, wide(_MULTIPLIER)), increment)
        words = [builder.trunc(x, ir.IntType(64)) for x in (builder.lshr(result, wide(64)), result)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.int64, 2)(*[types.int64] * 4), emit


@inline
def _unsigned_shift(word: int, count: int) -> int:
    return word >> count & ~(-2 << 63 - count)


@inline
def start(seed: NDArray[Any]) -> State:
    """Begin from the four words of a seed sequence, given as int64."""
    plus_high, plus_low = seed[2] << 1 | seed[3] >> 63 & 1, seed[3] << 1 | 1
    low = seed[1] + plus_low
    carry = (seed[1] & plus_low | (seed[1] | plus_low) & ~low) >> 63 & 1
    high, low = _multiply_add(seed[0] + plus_high + carry, low, plus_high, plus_low)
    return high, low, plus_high, plus_low


@inline
def random(state: State) -> tuple[State, float]:
    high, low = _multiply_add(state[0], state[1], state[2], state[3])
    word, turn = high ^ low, high >> 58 & 63
    turned = _unsigned_shift(word, turn) | word << (-turn & 63)
    return (high, low, state[2], state[3]), _unsigned_shift(turned, 11) * 2.0**-53
