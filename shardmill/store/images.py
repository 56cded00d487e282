"""What a version knows of each of its images, whichever release made it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store import filenames
from shardmill.store.manifest import read_split, split_range, with_columns, with_schema
from shardmill.store.schema import Schema
from shardmill.store.streaming import stream_split
from shardmill.store.versions import Version

ID_DIGITS = 24  # An id that is made from bytes is this much of their SHA-256.

# The manifest's columns that identify an image, and tell how it was in the source.
SOURCE_FIELDS = [
    pa.field("id", pa.string()),
    pa.field("source_name", pa.string()),
    pa.field("source_width", pa.int32()),  # As its pixels were stored, before any rotation.
    pa.field("source_height", pa.int32()),
    pa.field("orientation", pa.int8()),  # EXIF's, from 1 for upright to 8.
]
_STORED_FIELDS = [
    *(("sha256", "string"), ("changed", "string"), ("width", "int32"), ("height", "int32")),
]
LISTED = ("width", "height", "partition", *(field.name for field in SOURCE_FIELDS[1:]))
_TAKEN = {"image", "label", "caption", "id", *LISTED, "split", "name", "file_name"}


def carried_name(name: str) -> str:
    """Return the name that a source's column is carried under, which is none of our own."""
    return f"carried_{name}" if name in _TAKEN else name


def identified(manifest: pa.Table) -> pa.Table:
    """Fill in `SOURCE_FIELDS` for the images that release 0.1.0 stored, as far as they are known.

    An image that it changed has lost its source's bytes, so its id comes from the stored bytes.
    """
    if not manifest["id"].null_count:
        return manifest
    is_source = pc.is_null(manifest["changed"])
    known = {
        "id": pc.utf8_slice_codeunits(manifest["sha256"], 0, ID_DIGITS),
        "source_width": pc.if_else(is_source, manifest["width"], None),
        "source_height": pc.if_else(is_source, manifest["height"], None),
        "orientation": pc.if_else(is_source, 1, None).cast(pa.int8()),
    }
    for name, values in known.items():
        at = manifest.schema.get_field_index(name)
        manifest = manifest.set_column(at, name, pc.coalesce(manifest[name], values))
    return manifest


def targets_of(version: Version) -> dict[str, str]:
    """Map `label`, `caption` or both to the manifest's column that holds it."""
    if version.metadata["captioned"]:
        return {"caption": "text"}
    label = {"label": "labels" if version.metadata.get("multi_label") else "label"}
    has_both = Schema(columns=tuple(version.build.columns)).names("caption")
    return label | {"caption": "text"} if has_both else label


def carried_names(version: Version) -> list[str]:
    return Schema(columns=tuple(version.build.columns)).names("carried")


def table_names(version: Version) -> list[str]:
    """Return the columns of `image_table`."""
    return ["id", *targets_of(version), *LISTED, *carried_names(version)]


def image_table(
    version: Version, split: str | None = None, columns: Sequence[str] | None = None
) -> pa.Table:
    """Return a row for each image of a split, or of the version, in the manifest's order."""
    wanted = table_names(version) if columns is None else columns
    carried = [name for name in carried_names(version) if name in wanted]
    stored = {name: targets_of(version).get(name, name) for name in wanted if name not in carried}
    rows = _manifest(version, split, [*stored.values()])
    found = {name: rows[column] for name, column in stored.items()}
    if carried:
        table = version.table(filenames.COLUMNS, carried)
        table = table if split is None else table.slice(*split_range(version, split))
        found |= {name: table[name] for name in carried}
    return pa.table({name: found[name] for name in wanted})


def stream_listed(
    version: Version, split: str, columns: Sequence[str], scratch: Path | None
) -> Iterator[pa.Table]:
    """Yield, in pieces, columns of `image_table` that are not carried."""
    stored = {name: targets_of(version).get(name, name) for name in columns}
    schema = pa.schema([*SOURCE_FIELDS, *_STORED_FIELDS])
    may_lack = bool({*columns} & {field.name for field in SOURCE_FIELDS})
    names = [*dict.fromkeys([*stored.values(), *(schema.names if may_lack else ())])]
    for read in stream_split(version, filenames.MANIFEST, split, names, scratch):
        rows = with_columns(read, identified(with_schema(read, schema))) if may_lack else read
        yield pa.table({name: rows[column] for name, column in stored.items()})


def stream_carried(
    version: Version, split: str, columns: Sequence[str], scratch: Path | None
) -> Iterator[pa.Table]:
    """Yield, in pieces, carried columns of `image_table`."""
    return stream_split(version, filenames.COLUMNS, split, columns, scratch)


def _manifest(version: Version, split: str | None, columns: list[str]) -> pa.Table:
    def read(names: list[str]) -> pa.Table:
        if split is None:
            return version.table(filenames.MANIFEST, names)
        return read_split(version, split, names)

    if not {*columns} & {field.name for field in SOURCE_FIELDS}:
        return read(columns)
    rows = read([*dict.fromkeys(["id", *columns])])
    if "id" in rows.column_names and not rows["id"].null_count:
        return rows
    schema = pa.schema([*SOURCE_FIELDS, *_STORED_FIELDS])
    filled = identified(with_schema(read(schema.names), schema))
    return pa.table({n: (filled if n in schema.names else rows)[n] for n in columns})
