"""The columns that are carried beside the images, and the one type that each has in a version."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.formats.arrow_types import BYTES, is_text, plain_type
from shardmill.store.images import carried_name

_WHOLE = r"^(0|-?[1-9][0-9]*)$"  # Not 007, which is a name.
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?$"
_NO_VALUE = ["", "na", "n/a", "nan", "null", "\\n"]  # Only among numbers: NA may be Namibia.
_FEATURE = b"feature"


def typed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Type a column of a CSV: as numbers or booleans if every cell is one, and else as its text."""
    trimmed = pc.utf8_trim_whitespace(cells)
    if not pc.any(pc.not_equal(trimmed, "")).as_py():
        return pa.chunked_array([pa.nulls(len(cells))])
    filled = pc.if_else(pc.is_in(pc.utf8_lower(trimmed), pa.array(_NO_VALUE)), None, trimmed)
    for pattern, kind in ((_WHOLE, "int64"), (_DECIMAL, "float64"), ("(?i)^(true|false)$", "bool")):
        if pc.all(pc.match_substring_regex(filled, pattern)).as_py():
            with suppress(pa.ArrowInvalid):  # Too many digits, as in a long id.
                return filled.cast(kind)
    return cells.cast(pa.string())


def stored_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    """Give a shard's columns the names and the types that they are stored with."""
    return pa.schema(
        f.with_name(carried_name(f.name)).with_type(_stored_type(f.type)) for f in fields
    )


def _stored_type(kind: pa.DataType) -> pa.DataType:
    kind = plain_type(kind)
    return pa.large_string() if is_text(kind) else pa.large_binary() if kind in BYTES else kind


def unified(schemas: Mapping[str, pa.Schema]) -> pa.Schema:
    """Return every column of these places, with a type that holds all its values."""
    found: dict[str, tuple[str, pa.DataType]] = {}
    features: dict[str, Any] = {}
    for where, schema in schemas.items():
        if len({*schema.names}) < len(schema):
            twice = next(name for name in schema.names if schema.names.count(name) > 1)
            raise SourceError(f"Two columns of {where} would be carried as {twice}. Rename one.")
        for field in schema:
            first, kind = found.get(field.name, (where, field.type))
            if (both := _wider(kind, field.type)) is None:
                raise SourceError(
                    f"The column {field.name} is {kind} in {first}, but {field.type} in {where}. "
                    f"Write it with one type, or leave it out of {option('columns')}."
                )
            found[field.name] = (first if both == kind else where, both)
        for name, feature in features_of(schema).items():
            if features.setdefault(name, feature) != feature:
                features[name] = None  # No one list of classes is true of every row.
    fields = (pa.field(name, kind) for name, (_, kind) in found.items())
    return pa.schema(with_feature(field, features.get(field.name)) for field in fields)


def turned_to_text(schemas: Mapping[str, pa.Schema], carried: pa.Schema) -> list[str]:
    """Say which columns are text although some place has numbers in them."""
    places = {
        field.name: where
        for where, schema in schemas.items()
        for field in schema
        if is_text(carried.field(field.name).type)
        and not (is_text(field.type) or pa.types.is_null(field.type))
    }
    return [
        f"The column {name} has numbers in {where} and text elsewhere, so all of it is carried "
        "as text, in which 7 and 7.0 differ."
        for name, where in places.items()
    ]


def with_feature(field: pa.Field, feature: Any) -> pa.Field:
    """Attach Hugging Face's description of a column, if that names classes, as for boxes."""
    described = json.dumps(feature)
    return field.with_metadata({_FEATURE: described} if '"ClassLabel"' in described else {})


def features_of(schema: pa.Schema) -> dict[str, Any]:
    described = (field for field in schema if _FEATURE in (field.metadata or ()))
    return {field.name: json.loads(field.metadata[_FEATURE]) for field in described}


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"column": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    # One CSV may have only numbers in a column that holds words in another.
    is_plain = all(pa.types.is_primitive(kind) or is_text(kind) for kind in (first, second))
    return pa.large_string() if is_plain and (is_text(first) or is_text(second)) else None


def conformed(rows: pa.Table, schema: pa.Schema, where: str) -> pa.Table:
    """Return the columns of `schema`, with nulls for those that `rows` lacks."""

    def column(field: pa.Field) -> pa.ChunkedArray | pa.Array:
        if field.name not in rows.column_names or rows[field.name].null_count == len(rows):
            return pa.nulls(len(rows), field.type)
        try:
            return rows[field.name].cast(field.type)
        except pa.ArrowException as error:
            raise SourceError(
                f"The column {field.name} of {where} does not fit {field.type}, which it has "
                f"elsewhere in the dataset: {error}. Write it with one type."
            ) from error

    return pa.Table.from_arrays([*map(column, schema)], schema=schema)


def encode_schema(schema: pa.Schema) -> str:
    return b64encode(schema.serialize()).decode() if len(schema) else ""


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text))) if text else pa.schema([])
