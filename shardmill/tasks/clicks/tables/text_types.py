"""The type that a column of text seems to have."""

import re

import pyarrow as pa
import pyarrow.compute as pc

NAMED_FOR_TIMES = re.compile(r"(.*_)?(time|timestamp|date|datetime|ts|at)(_.*)?")

_TYPES = {
    # With a zero in front it is a code, which must stay text.
    r"-?(0|[1-9][0-9]{0,17})": pa.int64(),
    r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]{1,3})?": pa.float64(),
    r"true|false": pa.bool_(),
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ t][0-9]{2}:[0-9:.]+ ?(z|utc|[-+][0-9:]+)?)?": pa.timestamp("ns"),
}


def apparent_type(cells: pa.Array, *, decimal_comma: bool, share: float = 1) -> pa.DataType:
    """Return the narrowest type that fits this share of the cells that are not empty."""
    from shardmill.features.cells import NO_VALUE

    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells.drop_null()))
    cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(NO_VALUE))))
    cells = pc.replace_substring(cells, ",", ".") if decimal_comma else cells
    for pattern, kind in _TYPES.items():
        if (pc.mean(pc.match_substring_regex(cells, f"^({pattern})$")).as_py() or 0) >= share:
            return kind
    return pa.string()
