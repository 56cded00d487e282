"""Lines of a click log, parsed into numbers.

line   cell (delimiter cell)* "\\n"           spaces, quotes and "\\r" around a cell are skipped
count  [-+]?digits(.digits)?(E[-+]?digits)?    a label or a dense value, which must be whole
id     1 to 16 hexadecimal digits
empty  nothing, or Hive's \\N
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.digits import EMPTY_KEY, hex_to_keys, key_type, read_decimal
from shardmill.formats.jit import Bytes, inline, kernel, load64_big_endian

SOUND, BAD_CELL, TOO_FEW_CELLS, TOO_MANY_CELLS = range(4)

_NEWLINE, _RETURN, _MINUS, _PLUS, _POINT, _ZERO, _BACKSLASH, _N, _E = b"\n\r-+.0\\Ne"
_LOWER_CASE = 32
_NOT_A_DIGIT = 16
_DIGITS = np.full(256, _NOT_A_DIGIT, np.uint8)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_IS_PADDING = np.isin(np.arange(256), list(b' "\r'))
_MOST_DECIMAL_DIGITS, _MOST_HEX_DIGITS, _MOST_EXPONENT_DIGITS = 18, 16, 3
_VECTOR = 32  # A shorter loop would not use the vector instructions.
_PLAIN_CELL_BYTES = 11  # A sign, 8 digits, and "\r\n".


class Grammar(NamedTuple):
    """How the lines of one log are written.

    A role is a number: the dense columns count from 0, the id columns follow them, the next
    number is the label, and the one after that marks a cell to ignore.
    """

    dense_columns: int
    id_columns: int
    roles: tuple[int, ...]  # The role of each cell of a line.
    delimiter: int
    fewest_cells: int  # Below len(roles) where empty cells at a line's end are dropped.
    most_cells: int  # Those past the roles must be empty.
    id_digits: int  # If not 0, an id that ends a short line must have this many.
    empty_dense: int
    modulo: int


class Lines(NamedTuple):
    """The lines that are not blank. The values of one with a fault mean nothing."""

    labels: NDArray[np.int64]
    dense: NDArray[np.int64]  # [rows, dense columns]
    keys: NDArray[Any]  # [rows, id columns]: each id modulo `modulo`, or EMPTY_KEY.
    faults: NDArray[np.int64]  # [rows, 4]: the fault, its cell, the line's start, lines before it.


def parse(text: bytes, start: int, most_rows: int, grammar: Grammar) -> tuple[Lines, int, int]:
    """Return the rows from byte `start` on, where the next begin, and how many lines they took."""
    if not text.endswith(b"\n"):  # The kernel checks no bounds, and stops only at one.
        raise ValueError("The text must end with a newline.")
    lines = Lines(
        np.empty(most_rows, np.int64),
        np.empty((most_rows, grammar.dense_columns), np.int64),
        np.empty((most_rows, grammar.id_columns), key_type(grammar.modulo)),
        np.empty((most_rows, 4), np.int64),
    )
    roles = np.array(grammar.roles, np.int64)
    words = np.empty(-(-grammar.id_columns // _VECTOR) * _VECTOR, np.int64)  # One line's ids.
    data = np.frombuffer(text, np.uint8)
    rows, stop, count = _parse(data, start, roles, *grammar[3:], *lines, words)
    return Lines(*(array[:rows] for array in lines)), stop, count


@inline
def _skip_padding(text: Bytes, at: int) -> int:
    while _IS_PADDING[text[at]]:
        at += 1
    return at


@inline
def _skip_null(text: Bytes, at: int, delimiter: int) -> int:
    if text[at] == _BACKSLASH and text[at + 1] == _N:
        end = _skip_padding(text, at + 2)
        if text[end] == delimiter or text[end] == _NEWLINE:
            return end
    return at


@inline
def _read_fraction(text: Bytes, at: int, value: int) -> tuple[int, int, int]:
    """Append the digits after a point to `value`, up to the last that is not 0, and count them."""
    first, places = at, 0
    while _DIGITS[text[at]] < 10:
        at += 1
        if text[at - 1] != _ZERO:
            while places < at - first:
                value, places = value * 10, places + 1
            value += _DIGITS[text[at - 1]]
    return value, at, places


@inline
def _read_exponent(text: Bytes, at: int) -> tuple[int, int, bool]:
    is_negative = text[at] == _MINUS
    at += is_negative or text[at] == _PLUS
    first, value = at, 0
    while _DIGITS[text[at]] < 10 and at - first < _MOST_EXPONENT_DIGITS:
        value = value * 10 + _DIGITS[text[at]]
        at += 1
    return -value if is_negative else value, at, at > first


@inline
def _read_count(text: Bytes, at: int) -> tuple[int, int, bool]:
    is_negative = text[at] == _MINUS
    at += is_negative or text[at] == _PLUS
    first, value = at, 0
    while _DIGITS[text[at]] < 10:
        value = value * 10 + _DIGITS[text[at]]
        at += 1
    digits = at - first
    is_sound = 0 < digits <= _MOST_DECIMAL_DIGITS
    if text[at] == _POINT or text[at] | _LOWER_CASE == _E:
        places, exponent, has_digits = 0, 0, True
        if text[at] == _POINT:
            value, at, places = _read_fraction(text, at + 1, value)
        if text[at] | _LOWER_CASE == _E:
            exponent, at, has_digits = _read_exponent(text, at + 1)
        is_sound &= has_digits and digits + max(places, exponent) <= _MOST_DECIMAL_DIGITS
        for _ in range(places, exponent):
            value *= 10
        for _ in range(exponent, places):
            is_sound &= value % 10 == 0
            value //= 10
    return -value if is_negative else value, at, is_sound


@inline
def _read_key(text: Bytes, at: int, modulo: int) -> tuple[int, int, bool]:
    first, value = at, 0
    while _DIGITS[text[at]] != _NOT_A_DIGIT:
        value = value << 4 | int(_DIGITS[text[at]])
        at += 1
    key = int(np.int64(np.uint64(value) % np.uint64(modulo)))
    return key, at, 0 < at - first <= _MOST_HEX_DIGITS


@inline
def _read_plain_line(
    text: Bytes,
    at: int,
    roles: NDArray[np.int64],
    delimiter: int,
    empty_dense: int,
    modulo: int,
    dense: NDArray[np.int64],
    keys: NDArray[Any],
    words: NDArray[np.int64],
) -> tuple[int, int]:
    """Read a line that is written as Criteo's own are: short integers, and ids of 8 digits.

    Return where the next line starts, or 0 if this one needs the whole grammar, and the label.
    """
    label, end = 0, delimiter
    for column in range(len(words)):
        words[column] = 0
    for role in roles:
        if end != delimiter or at + _PLAIN_CELL_BYTES > len(text):
            return 0, 0
        column = role - len(dense)
        if 0 <= column < len(keys):
            if _DIGITS[text[np.uint64(at)]] != _NOT_A_DIGIT:
                words[np.uint64(column)] = load64_big_endian(text, at)
                at += 8
        elif column <= len(keys):
            value, digits = read_decimal(text, at)
            if text[np.uint64(at)] == _MINUS:
                value, digits = read_decimal(text, at + 1)
                value, at = -value, at + (digits > 0)
            at += digits
            if column < 0:
                dense[np.uint64(role)] = value if digits else empty_dense
            elif digits:
                label = value
            else:
                return 0, 0
        else:
            while text[at] != delimiter and text[at] != _NEWLINE:
                at += 1
        end = text[np.uint64(at)]
        at += 1
    if end == _RETURN:
        end, at = text[at], at + 1
    if end != _NEWLINE or not hex_to_keys(words, modulo):
        return 0, 0
    for column in range(len(keys)):
        keys[column] = words[column]
    return at, label


@kernel
def _parse(
    text: Bytes,
    at: int,
    roles: NDArray[np.int64],
    delimiter: int,
    fewest_cells: int,
    most_cells: int,
    id_digits: int,
    empty_dense: int,
    modulo: int,
    labels: NDArray[np.int64],
    dense: NDArray[np.int64],
    keys: NDArray[Any],
    faults: NDArray[np.int64],
    words: NDArray[np.int64],
) -> tuple[int, int, int]:
    first_id = dense.shape[1]
    label = first_id + keys.shape[1]
    ignored = label + 1
    has_label, columns = False, 0
    for role in roles:
        has_label |= role == label
        columns += role < label
    has_every_column = columns == label
    row = lines = 0
    while at < len(text) and row < len(labels):
        line_start, fault, fault_cell = at, SOUND, 0
        if has_every_column:
            after, labels[row] = _read_plain_line(
                text, at, roles, delimiter, empty_dense, modulo, dense[row], keys[row], words
            )
            if after:
                faults[row, 0], faults[row, 1], faults[row, 2], faults[row, 3] = SOUND, 0, at, lines
                at, row, lines = after, row + 1, lines + 1
                continue
        cell = filled = last_width = 0
        labels[row] = 0
        for column in range(dense.shape[1]):
            dense[row, column] = empty_dense
        for column in range(keys.shape[1]):
            keys[row, column] = EMPTY_KEY
        while True:
            role = roles[cell] if cell < len(roles) else ignored
            first = at = _skip_null(text, _skip_padding(text, at), delimiter)
            is_sound = role != label
            if text[at] != delimiter and text[at] != _NEWLINE:
                filled += 1
                if role < first_id:
                    dense[row, role], at, is_sound = _read_count(text, at)
                elif role < label:
                    keys[row, role - first_id], at, is_sound = _read_key(text, at, modulo)
                elif role == label:
                    labels[row], at, is_sound = _read_count(text, at)
                else:
                    is_sound = cell < len(roles)
                last_width = at - first
                at = _skip_padding(text, at)
                while text[at] != delimiter and text[at] != _NEWLINE:
                    is_sound &= role == ignored
                    at += 1
            if not is_sound and fault == SOUND:
                fault, fault_cell = BAD_CELL if cell < len(roles) else TOO_MANY_CELLS, cell
            cell += 1
            at += 1
            if text[at - 1] == _NEWLINE:
                break
        is_cut = first_id <= role < label and id_digits != 0 and last_width != id_digits
        if cell < fewest_cells or (cell < len(roles) and is_cut):
            fault, fault_cell = TOO_FEW_CELLS, cell
        elif cell > most_cells:
            fault, fault_cell = TOO_MANY_CELLS, cell
        # Without labels, a full line of empty cells is a row whose every value is missing.
        if filled or (not has_label and cell == len(roles)):
            faults[row, 0], faults[row, 1] = fault, fault_cell
            faults[row, 2], faults[row, 3] = line_start, lines
            row += 1
        lines += 1
    return row, at, lines
