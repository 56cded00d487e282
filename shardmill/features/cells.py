"""One column's cells as numbers, keys or carried values, whatever Arrow type they come in.

Each function also returns which cells cannot be read, or None if all can. It raises
`WrongTypeError` if no cell of that type could be.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.features.criteo import NUMBER
from shardmill.formats.arrow_types import BYTES, decoded, is_list, is_text, plain_type

Bad = NDArray[np.bool_] | None

MAX_TEXT_BYTES = 2**16 - 1
NO_VALUE = ["", "na", "n/a", "#n/a", "nan", "-nan", "nat", "null", "none", "<na>", "\\n"]
TRUE, FALSE = ["true", "yes"], ["false", "no"]

_STRING, _FLOAT64, _INT64 = pa.string(), pa.float64(), pa.int64()
_UUIDS = (pa.uuid(), pa.binary(16))
_BRACKETED = r"^\s*\[(.*)\]\s*$"  # As Python, NumPy and JSON write a list.
_ZONED = r"[0-9]:[0-9.:]+ ?(Z|[-+][0-9:]{2,5})$"
_NOT_A_TIME = -(2**63)


class WrongTypeError(TypeError):
    """Its text is the remedy."""


def family(kind: pa.DataType) -> str | None:
    """Name the sort of values that a type holds. None is a column whose every cell is empty."""
    kind = plain_type(kind)
    if is_list(kind):
        return (items := family(kind.value_type)) and f"lists of {items}"
    if is_text(kind) or kind in BYTES or kind in _UUIDS:
        return "text"
    if pa.types.is_temporal(kind):
        return "times"
    if pa.types.is_null(kind):
        return None
    return "numbers" if _is_number(kind) else str(kind)


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(
        types.is_integer(kind)
        or types.is_floating(kind)
        or types.is_boolean(kind)
        or types.is_decimal(kind)
        or types.is_null(kind)
    )


def plain(cells: pa.Array) -> pa.Array:
    """Undo a dictionary, and give all text one type."""
    if cells.type == _STRING:
        return cells
    cells = decoded(cells)
    if cells.type in _UUIDS:
        return _spelled_uuids(cells.storage if cells.type == pa.uuid() else cells)
    return cells.cast(_STRING, safe=False) if family(cells.type) == "text" else cells


def _spelled_uuids(cells: pa.Array) -> pa.Array:
    start, rows = 16 * cells.offset, len(cells)
    digits = memoryview(cells.buffers()[1] or b"")[start : start + 16 * rows].hex().encode()
    dashed = np.insert(np.frombuffer(digits, "S1").reshape(rows, 32), [8, 12, 16, 20], b"-", axis=1)
    return pa.array(dashed.view("S36")[:, 0], _STRING, mask=np.asarray(cells.is_null()))


def numbers(cells: pa.Array, *, decimal_comma: bool = False) -> tuple[NDArray[Any], Bad]:
    """Return integers or floats, with NaN for an empty cell."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return cells.to_numpy(zero_copy_only=False), None
    cells = plain(cells)
    if pa.types.is_decimal(cells.type):  # Arrow's own cast does not give the nearest float.
        cells, decimal_comma = cells.cast(_STRING), False
    if cells.type != _STRING:
        if not _is_number(cells.type):
            raise WrongTypeError("Write it as numbers")
        return cells.cast(_FLOAT64, safe=False).to_numpy(zero_copy_only=False), None
    if decimal_comma:  # A point then groups thousands, or is a mistake.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return cells.cast(_FLOAT64).to_numpy(zero_copy_only=False), None
    cells = _without_words(cells)
    sound = pc.match_substring_regex(cells, f"^({NUMBER.pattern})$")
    values = pc.if_else(sound, cells, None).cast(_FLOAT64).to_numpy(zero_copy_only=False)
    return values, ~np.asarray(sound.fill_null(True))


def _without_words(cells: pa.Array) -> pa.Array:
    """Trim text, and respell the words for nothing, true and false."""
    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
    for words, value in ((NO_VALUE, None), (TRUE, "1"), (FALSE, "0")):
        cells = pc.if_else(pc.is_in(cells, pa.array(words)), pa.scalar(value, _STRING), cells)
    return cells


def keys(cells: pa.Array) -> tuple[pa.Array, Bad]:
    """Return the cells as text, so that 7 is one key whichever integer type it has."""
    bad = None
    if plain_type(cells.type) in BYTES:
        cells, bad = _cast(decoded(cells), _STRING)
    cells = plain(cells)
    kind = cells.type
    if pa.types.is_floating(kind):  # What pandas makes of integers with gaps.
        values = cells.to_numpy(zero_copy_only=False)
        limit = 2 ** (np.finfo(values.dtype).nmant + 1)  # From here on, it may have been rounded.
        is_exact = (values == np.floor(values)) & (abs(values) < limit)
        bad = ~is_exact & ~np.isnan(values)
        cells = pa.array(np.where(is_exact, values, 0).astype(np.int64), mask=~is_exact)
    elif pa.types.is_decimal(kind):  # 7.00 is 7, whatever its scale.
        return without_point_zero(cells.cast(_STRING)), None
    elif is_list(kind):
        raise WrongTypeError("Add `length` to it in the schema")
    elif not (kind == _STRING or _is_number(kind) or pa.types.is_date(kind)):
        raise WrongTypeError("Write it as text or as integers")
    if kind != _STRING:
        return cells.cast(_STRING), bad
    if cells.get_total_buffer_size() > MAX_TEXT_BYTES:
        sizes = pc.binary_length(cells)
        if (pc.max(sizes).as_py() or 0) > MAX_TEXT_BYTES:
            bad = (np.asarray(sizes.fill_null(0)) > MAX_TEXT_BYTES) | (
                False if bad is None else bad
            )
            cells = pc.if_else(bad, None, cells)
    return cells, bad


def without_point_zero(cells: pa.Array) -> pa.Array:
    """Drop the zeros that end a number's fraction, and then a point that is left."""
    pattern = r"^(-?[0-9]+)(?:(\.[0-9]*[1-9])0*|\.0*)$|^(0)E-[0-9]+$"
    return pc.replace_substring_regex(cells, pattern, r"\1\2\3")


def last_keys(cells: pa.Array, length: int, separator: str | None) -> tuple[pa.Array, Bad]:
    """Return `length` keys for each row: the last of its list, and then nulls."""
    cells = plain(cells)
    if pa.types.is_null(cells.type):
        return pa.nulls(len(cells) * length, _STRING), None
    bad = None
    if is_list(cells.type):
        sizes = np.asarray(pc.list_value_length(cells).fill_null(0))
        items = decoded(cells.flatten())
    elif separator:
        cells, bad = (cells, None) if cells.type == _STRING else keys(cells)
        lists = pc.split_pattern(pc.replace_substring_regex(cells, _BRACKETED, r"\1"), separator)
        items, owners = pc.ascii_trim_whitespace(lists.flatten()), pc.list_parent_indices(lists)
        if pc.any(is_bracketed := pc.match_substring_regex(cells, _BRACKETED)).as_py():
            unquoted = pc.replace_substring_regex(items, "^'(.*)'$|^\"(.*)\"$", r"\1\2")
            items = pc.if_else(is_bracketed.take(owners), unquoted, items)
        is_filled = np.asarray(pc.binary_length(items)) > 0
        owners = np.asarray(owners)[is_filled]
        items, sizes = items.filter(is_filled), np.bincount(owners, minlength=len(cells))
    else:
        raise WrongTypeError("Add `separator` to it in the schema, or remove its `length`")
    if is_list(items.type):
        raise WrongTypeError("Write it as one list a row")
    ends, kept = sizes.cumsum()[:, None], np.minimum(sizes, length)[:, None]
    places = ends - kept + np.arange(length)
    found, bad_items = keys(items.take(pa.array(places.ravel(), mask=(places >= ends).ravel())))
    return found, bad if bad_items is None else np.any(bad_items.reshape(-1, length), axis=1)


def carried_type(kind: pa.DataType) -> str:
    """Return the type in which cells of this Arrow type are carried."""
    kind, types = plain_type(kind), pa.types
    if types.is_timestamp(kind) or types.is_date(kind):
        return "timestamp"
    if types.is_integer(kind):
        return "uint64" if kind == pa.uint64() else "int64"
    if types.is_floating(kind) or types.is_decimal(kind):
        return "float32" if types.is_floating(kind) and kind != _FLOAT64 else "float64"
    if types.is_boolean(kind):
        return "bool"
    if family(kind) == "text":
        return "text"
    raise WrongTypeError("Give it a `type` in the schema, or take it out of `columns`")


def carried(cells: pa.Array, dtype: str, *, decimal_comma: bool = False) -> tuple[pa.Array, Bad]:
    """An empty cell becomes NaN, NumPy's NaT, empty text, 0 or false."""
    if dtype == "text":
        is_spelled = pa.types.is_floating(cells.type) or pa.types.is_temporal(cells.type)
        if is_list(cells.type):
            raise WrongTypeError("Take it out of `columns`")
        found, bad = keys(cells.cast(_STRING) if is_spelled else cells)
        return found.fill_null(""), bad
    cells = plain(cells)
    if dtype == "timestamp":
        found, bad = _times(cells)
        return found.view(_INT64).fill_null(_NOT_A_TIME).view(found.type), bad
    if dtype in ("int64", "uint64"):
        if cells.type == _STRING:
            cells = pc.replace_substring_regex(_without_words(cells), r"^\+|[.,]0*$", "")
        elif not _is_number(cells.type):
            raise WrongTypeError("Write it as integers")
        elif pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        found, bad = _cast(cells, pa.type_for_alias(dtype))
        return found.fill_null(0), bad
    values, bad = numbers(cells, decimal_comma=decimal_comma)
    if dtype == "bool":
        other = (values != 0) & (values != 1) & ~np.isnan(values)
        return pa.array(values == 1), other if bad is None else bad | other
    with np.errstate(over="ignore"):
        return pa.array(values.astype(dtype)), bad


def _times(cells: pa.Array) -> tuple[pa.Array, Bad]:
    naive, utc = pa.timestamp("ns"), pa.timestamp("ns", "UTC")
    if cells.type != _STRING:
        if not (pa.types.is_null(cells.type) or carried_type(cells.type) == "timestamp"):
            raise WrongTypeError("Write it as times, or give it another `type` in the schema")
        return _cast(cells, naive)
    cells = pc.if_else(_without_words(cells).is_null(), None, pc.ascii_trim_whitespace(cells))
    cells = pc.replace_substring_regex(cells, " ?(UTC|Z)$", "")
    has_zone = pc.match_substring_regex(cells, _ZONED)
    zoned, bad = _cast(pc.if_else(has_zone, cells, None), utc)
    found, others = _cast(pc.if_else(has_zone, None, cells), naive)
    return pc.coalesce(found, zoned.cast(naive)), np.logical_or(bad, others)


def _cast(cells: pa.Array, kind: pa.DataType) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Cast what can be cast. Arrow does not say which cell fails, so halves are tried."""
    try:
        return cells.cast(kind), np.zeros(len(cells), bool)
    except pa.ArrowInvalid:
        if len(cells) == 1:
            return pa.nulls(1, kind), np.ones(1, bool)
    halves = _cast(cells[: len(cells) // 2], kind), _cast(cells[len(cells) // 2 :], kind)
    return pa.concat_arrays([h[0] for h in halves]), np.concatenate([h[1] for h in halves])
