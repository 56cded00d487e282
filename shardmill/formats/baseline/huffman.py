"""A scan's Huffman codes: reading a block's coefficients, or only passing over them.

Every code must be decoded to find the next block, and that is where damage shows. libjpeg decodes
them one by one. To pass over a block, one lookup here takes as many as fit in `_PEEK` bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, load64, load64_big_endian, store64

SLACK_BYTES = 512  # More than one block can overrun the scan by.
LONGEST_CODE = 16
_PEEK = 11
_SIXTEEN_ZEROS = 0xF0

# A lookup's entry: the bits to pass, then the coefficients passed, then a flag for end of block.
_BITS, _ADVANCE_AT, _ENDS_BLOCK = 0x3F, 6, 0x8000
_TOO_FAR = 0x7F << _ADVANCE_AT  # Where no whole code fits in the peek.
_LONGEST_RUN = 32 << _ADVANCE_AT

TABLE = np.dtype(
    [
        ("single", np.uint16, 1 << _PEEK),  # An entry for each peek's first code
        ("value_bits", np.uint8, 1 << _PEEK),  # How many of that entry's bits are its value
        ("runs", np.uint16, 1 << _PEEK),  # An entry for all the codes in each peek
        ("source", np.uint8, LONGEST_CODE + 256),  # As in the file: the counts, then the symbols
        ("is_ready", np.int64),
    ]
)
Table = Any  # A record of that dtype.

# Where each coefficient of a scan lies in its block, whose rows are end to end.
ZIGZAG = np.array(
    sorted(range(64), key=lambda at: (line := at // 8 + at % 8, at // 8 * (line % 2 or -1))),
    np.uint8,
)


@inline
def _peek(bits: Bytes, at: int) -> int:
    """The bits from position `at`, at the top of a word. At least 57 are real."""
    return load64_big_endian(bits, at >> 3) << (at & 7)


@inline
def _top(word: int, count: int) -> int:
    return (word >> (64 - count)) & ((1 << count) - 1)


@inline
def _signed(number: Any) -> int:
    """Numba would make a float of a variable that is sometimes signed and sometimes not."""
    return np.int64(number)  # type: ignore[return-value]


@inline
def _entry(length: int, symbol: int) -> int:
    """A DC code's symbol is only its value's size, so just the bits of its entry count."""
    return length + (symbol & 15) | (
        _ENDS_BLOCK if symbol == 0 else (symbol >> 4) + 1 << _ADVANCE_AT
    )


@inline
def _is_baseline(symbol: int, is_dc: bool) -> bool:
    if is_dc:
        return symbol <= 11
    return 1 <= symbol & 15 <= 10 or symbol == 0 or symbol == _SIXTEEN_ZEROS


@inline
def define_table(table: Table, source: Bytes, is_dc: bool) -> bool:
    """Make the lookups, unless the last file had the same table. False if it is an unusual one."""
    differs = 0
    for at in range(len(source)):
        differs |= table.source[at] ^ source[at]
        table.source[at] = source[at]
    if differs or not table.is_ready:
        table.is_ready = _fill_single(table, is_dc)
        if table.is_ready and not is_dc:
            _fill_runs(table)
    return bool(table.is_ready)


@inline
def _fill_single(table: Table, is_dc: bool) -> bool:
    single, value_bits = table.single, table.value_bits
    for index in range(len(single)):
        single[index] = _TOO_FAR
    code, symbol_at = 0, LONGEST_CODE
    for length in range(1, LONGEST_CODE + 1):
        count = table.source[length - 1]
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = table.source[symbol_at]
            if not _is_baseline(symbol, is_dc):
                return False
            if length <= _PEEK:
                start, stop = code << _PEEK - length, code + 1 << _PEEK - length
                single[start:stop], value_bits[start:stop] = _entry(length, symbol), symbol & 15
            code, symbol_at = code + 1, symbol_at + 1
        code <<= 1
    return True


@inline
def _fill_runs(table: Table) -> None:
    """The last code's value may lie beyond the peek."""
    single, value_bits, runs = table.single, table.value_bits, table.runs
    for index in range(len(single)):
        run = _signed(single[index])
        while run & _BITS < _PEEK and run < _LONGEST_RUN:  # Also stops at an end of block.
            rest = (index << (run & _BITS)) & (len(single) - 1)
            if single[rest] == _TOO_FAR or (run + single[rest] & _BITS) - value_bits[rest] > _PEEK:
                break
            run += single[rest]
        runs[index] = run


@inline
def _one_code(table: Table, word: int) -> tuple[int, int]:
    """The entry for the code at the top of `word`, or `_TOO_FAR`, and the bits of its value."""
    index = _top(word, _PEEK)
    if table.single[index] != _TOO_FAR:
        return _signed(table.single[index]), _signed(table.value_bits[index])
    code, symbol_at = 0, LONGEST_CODE
    for length in range(1, LONGEST_CODE + 1):
        count, offset = table.source[length - 1], _top(word, length) - code
        if offset < count:
            symbol = table.source[symbol_at + offset]
            return _entry(length, symbol), symbol & 15
        code, symbol_at = code + count << 1, symbol_at + count
    return _TOO_FAR, 0


@inline
def _value(word: int, entry: int, value_bits: int) -> int:
    """The number that ends the code at the top of `word`. A negative one begins with a 0 bit."""
    largest = (1 << value_bits) - 1
    value = word >> (-entry & _BITS) & largest
    return value - (largest & 2 * value - largest >> 63)


@inline
def read_dc(table: Table, bits: Bytes, at: int) -> tuple[int, int]:
    """The position after a block's DC code, or -1, and the change from the block before."""
    word = _peek(bits, at)
    entry, value_bits = _one_code(table, word)
    return -1 if entry == _TOO_FAR else at + (entry & _BITS), _value(word, entry, value_bits)


@inline
def read_ac(table: Table, bits: Bytes, at: int, block: NDArray[np.int16]) -> int:
    """Put the 63 AC coefficients into a block of zeros. Return the position after them, or -1."""
    ahead, place = _peek(bits, at), 0
    while True:
        # The lookup uses what is left of the last word, and so need not wait for this one.
        word = _peek(bits, at)
        entry, value_bits = _one_code(table, ahead)
        ahead, at = word << (entry & _BITS), at + (entry & _BITS)
        place += entry >> _ADVANCE_AT
        if place > 63:
            return at if entry & _ENDS_BLOCK else -1
        block[ZIGZAG[place & 63]] = _value(word, entry, value_bits)
        if place == 63:
            return at


@inline
def pass_ac(table: Table, bits: Bytes, at: int) -> int:
    """The position after a block's 63 AC coefficients; -1 if they are not valid."""
    left = 63
    while True:
        word = _peek(bits, at)
        for _ in range(3):  # Two take at most 42 bits, which leaves a third peek.
            entry = _signed(table.runs[_top(word, _PEEK)])
            advance = (entry & ~_ENDS_BLOCK) >> _ADVANCE_AT
            if advance >= left:  # The block may be full after the first code, or the code is long.
                entry, _ = _one_code(table, _peek(bits, at))
                at += entry & _BITS
                left -= (entry & ~_ENDS_BLOCK) >> _ADVANCE_AT
                if left <= 0 or entry & _ENDS_BLOCK:
                    return at if left >= 0 else -1
                break
            at += entry & _BITS
            if entry & _ENDS_BLOCK:
                return at
            word <<= entry & _BITS
            left -= advance


@inline
def unstuff(data: Bytes, at: int, bits: Bytes) -> tuple[int, int]:
    """Copy up to the next marker, without the 00 after each FF. Return the size and the marker's
    position, which is -1 if the data ends first."""
    size = 0
    while at + 1 < len(data):
        if at + 8 <= len(data):
            word = load64(data, at)
            if not (~word - 0x0101010101010101) & word & (0x8080808080808080 - 2**64):  # No FF.
                store64(bits, size, word)
                at, size = at + 8, size + 8
                continue
        while at + 2 < len(data) and data[at] != 0xFF:
            bits[size] = data[at]
            at, size = at + 1, size + 1
        if data[at] != 0xFF:
            break
        if data[at + 1] != 0:
            return size, at
        bits[size] = 0xFF
        at, size = at + 2, size + 1
    return size, -1
