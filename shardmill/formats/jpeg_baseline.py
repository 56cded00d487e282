"""Decoding an ordinary baseline JPEG to grey at 1/8 scale, faster than libjpeg does.

At that scale a pixel is its block's DC coefficient. Every other code must still be decoded to find
the next block, and that is where damage shows. libjpeg decodes them one by one; here one table
lookup passes over as many as fit in `_PEEK` bits.

This decoder only ever accepts. On anything unusual it gives up, and libjpeg has the last word.
"""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, kernel, load64, load64_big_endian, store64

_PEEK = 11
_LONGEST_CODE = 16
_SIXTEEN_ZEROS = 0xF0
_SLACK_BYTES = 512  # More than one block can overrun by.

# A table entry: the bits to pass, then the coefficients passed, then a flag for end of block.
_BITS, _ADVANCE_AT, _ENDS_BLOCK = 0x3F, 6, 0x8000
_TOO_FAR = 0x7F << _ADVANCE_AT  # Where no whole code fits in the peek.
_LONGEST_RUN = 32 << _ADVANCE_AT

# A row of `components`. The two tables are rows of `table_starts`.
_ACROSS, _DOWN, _DC_TABLE, _AC_TABLE = range(4)
# The lookups that each Huffman table is turned into.
_SINGLE, _RUNS, _LENGTHS = range(3)

Tables = NDArray[np.uint16]
Ints = NDArray[np.int64]


def decode_grey_eighth(
    data: bytes,
    size: tuple[int, int],
    components: list[tuple[int, int, int, int]],
    table_starts: list[int],
    scan_start: int,
    restart_interval: int,
    dc_step: int,
) -> Bytes | None:
    """`table_starts` are where each Huffman table's 16 counts begin. Luma comes first."""
    width, height = (-(-side // 8) for side in size)
    across, down = components[0][:2]
    grey = np.empty((-(-height // down) * down, -(-width // across) * across), np.uint8)
    whole = _decode(
        np.frombuffer(data, np.uint8),
        np.array(components, np.int64),
        np.array(table_starts, np.int64),
        scan_start,
        restart_interval,
        dc_step,
        np.empty((len(table_starts), 3, 1 << _PEEK), np.uint16),
        np.empty(len(data) - scan_start + _SLACK_BYTES, np.uint8),
        grey,
    )
    return grey[:height, :width] if whole else None


@inline
def _peek(bits: Bytes, at: int) -> int:
    """The bits from position `at`, at the top of a word. At least 57 are real."""
    return load64_big_endian(bits, at >> 3) << (at & 7)


@inline
def _top(word: int, count: int) -> int:
    return (word >> (64 - count)) & ((1 << count) - 1)


@inline
def _entry(length: int, symbol: int, is_dc: bool) -> int:
    run, value_bits = symbol >> 4, symbol & 15
    if is_dc:  # The value's size goes where an AC entry has its advance.
        return length + value_bits | value_bits << _ADVANCE_AT
    if symbol == 0:
        return length | _ENDS_BLOCK
    return length + value_bits | (run + 1) << _ADVANCE_AT


@inline
def _is_baseline(symbol: int, is_dc: bool) -> bool:
    if is_dc:
        return symbol <= 11
    return 1 <= symbol & 15 <= 10 or symbol == 0 or symbol == _SIXTEEN_ZEROS


@inline
def _fill_single(data: Bytes, start: int, is_dc: bool, single: Tables, lengths: Tables) -> bool:
    """An entry for each peek's first code. False if the table is not a usual one."""
    for index in range(len(single)):
        single[index] = _TOO_FAR
    code, symbol_at = 0, start + _LONGEST_CODE
    for length in range(1, _LONGEST_CODE + 1):
        count = data[start + length - 1]
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = data[symbol_at]
            if not _is_baseline(symbol, is_dc):
                return False
            if length <= _PEEK:
                spare = _PEEK - length
                for index in range(code << spare, code + 1 << spare):
                    single[index], lengths[index] = _entry(length, symbol, is_dc), length
            code, symbol_at = code + 1, symbol_at + 1
        code <<= 1
    return True


@inline
def _fill_runs(single: Tables, lengths: Tables, runs: Tables) -> None:
    """An entry for all the AC codes that each peek holds. The last one's value may lie beyond."""
    for index in range(len(single)):
        run = np.int64(single[index])
        while run & _BITS < _PEEK and run < _LONGEST_RUN:  # Also stops at an end of block.
            rest = (index << (run & _BITS)) & (len(single) - 1)
            if single[rest] == _TOO_FAR or (run & _BITS) + lengths[rest] > _PEEK:
                break
            run += single[rest]
        runs[index] = run


@inline
def _one_code(data: Bytes, start: int, is_dc: bool, single: Tables, word: int) -> int:
    """The entry for the code at the top of `word`; `_TOO_FAR` if there is no such code."""
    entry = int(single[_top(word, _PEEK)])
    if entry != _TOO_FAR:
        return entry
    code, symbol_at = 0, start + _LONGEST_CODE
    for length in range(1, _LONGEST_CODE + 1):
        count, offset = data[start + length - 1], _top(word, length) - code
        if offset < count:
            return _entry(length, data[symbol_at + offset], is_dc)
        code, symbol_at = code + count << 1, symbol_at + count
    return _TOO_FAR


@inline
def _pass_ac(data: Bytes, start: int, single: Tables, runs: Tables, bits: Bytes, at: int) -> int:
    """The position after a block's 63 AC coefficients; -1 if they are not valid."""
    left = 63
    while True:
        word = _peek(bits, at)
        for _ in range(3):  # Two take at most 42 bits, which leaves a third peek.
            entry = int(runs[_top(word, _PEEK)])
            advance = (entry & ~_ENDS_BLOCK) >> _ADVANCE_AT
            if advance >= left:  # The block may be full after the first code, or the code is long.
                entry = _one_code(data, start, False, single, _peek(bits, at))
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
def _unstuff(data: Bytes, at: int, bits: Bytes) -> tuple[int, int]:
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


@kernel
def _decode(
    data: Bytes,
    components: Ints,
    table_starts: Ints,
    marker: int,
    restart_interval: int,
    dc_step: int,
    tables: Tables,
    bits: Bytes,
    grey: Bytes,
) -> bool:
    for table in range(len(table_starts)):
        is_dc = data[table_starts[table] - 1] < 0x10
        if not _fill_single(
            data, table_starts[table], is_dc, tables[table, _SINGLE], tables[table, _LENGTHS]
        ):
            return False
        if not is_dc:
            _fill_runs(tables[table, _SINGLE], tables[table, _LENGTHS], tables[table, _RUNS])

    # A unit is one tile of the picture: each component's blocks, across and down.
    across, down = components[0, _ACROSS], components[0, _DOWN]
    units_across = grey.shape[1] // across
    units = units_across * (grey.shape[0] // down)
    interval = restart_interval or units
    marker -= 2
    for first_unit in range(0, units, interval):
        size, marker = _unstuff(data, marker + 2, bits)
        expected = 0xD9 if first_unit + interval >= units else 0xD0 + first_unit // interval % 8
        if marker < 0 or data[marker + 1] != expected:
            return False
        at = luma = 0
        for unit in range(first_unit, min(first_unit + interval, units)):
            row, column = divmod(unit, units_across)
            for component in range(len(components)):
                dc, ac = components[component, _DC_TABLE], components[component, _AC_TABLE]
                for y in range(components[component, _DOWN]):
                    for x in range(components[component, _ACROSS]):
                        word = _peek(bits, at)
                        entry = _one_code(data, table_starts[dc], True, tables[dc, _SINGLE], word)
                        if entry == _TOO_FAR:
                            return False
                        at += entry & _BITS
                        if component == 0:
                            luma += _signed_value(word, entry)
                            level = (luma * dc_step + 4 >> 3) + 128
                            grey[row * down + y, column * across + x] = min(max(level, 0), 255)
                        at = _pass_ac(
                            data, table_starts[ac], tables[ac, _SINGLE], tables[ac, _RUNS], bits, at
                        )
                        if not 0 <= at <= 8 * size:
                            return False
        if at + 7 >> 3 != size:
            return False
    return True


@inline
def _signed_value(word: int, entry: int) -> int:
    value_bits = entry >> _ADVANCE_AT
    largest = (1 << value_bits) - 1
    value = _top(word, entry & _BITS) & largest
    return value if 2 * value > largest else value - largest
