"""Reading a Parquet shard of images: its footer and labels, then its rows in small batches."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.store.storage import FileInfo, PinnedFile, Storage
from shardmill.tasks.options import Options

UNLABELLED = -1

# A part is whole row groups, up to about this much.
PART_BYTES = 64 * 2**20
PART_ROWS = 8192

_BATCH_BYTES = 2 * 2**20
_BATCH_ROWS = 64
_READ_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ShardFile:
    """A shard, and the columns to read from it."""

    storage: Storage
    file: FileInfo
    image_column: str
    label_column: str


@dataclass(frozen=True)
class ShardSurvey:
    file: ShardFile
    class_names: tuple[str, ...] | None
    labels: NDArray[np.int64]
    bounds: list[int]


def survey_shard(storage: Storage, file: FileInfo, options: Options) -> ShardSurvey:
    url = storage.url(file.key)
    with _explained(storage, file, None):
        parquet = _open(storage, file)
        schema = parquet.schema_arrow
        features = _hugging_face_features(schema)
        image = _image_column(url, schema, options.image_column)
        label = _label_column(url, schema, features, options.label_column)
        labels = _labels(parquet.read([label], use_threads=False)[label])
    if len(labels) != parquet.metadata.num_rows:
        raise SourceError(
            f"{url} holds {len(labels):,} labels, but its footer counts "
            f"{parquet.metadata.num_rows:,} rows. The file is damaged: copy it again."
        )
    names = features.get(label, {}).get("names")
    return ShardSurvey(
        ShardFile(storage, file, image, label),
        tuple(map(str, names)) if isinstance(names, list) and names else None,
        labels,
        _part_bounds(parquet.metadata),
    )


def read_rows(shard: ShardFile, start: int, stop: int) -> Iterator[list[tuple[int, Any, int]]]:
    """Batches of (row, image bytes or None, label). The range must be whole row groups."""
    row = start
    with _explained(shard.storage, shard.file, lambda: row):
        parquet = _open(shard.storage, shard.file)
        first_row = 0
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            if start <= first_row < stop and group.num_rows:
                rows_that_fit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                for batch in parquet.iter_batches(
                    batch_size=min(max(rows_that_fit, 1), _BATCH_ROWS),
                    row_groups=[index],
                    columns=[shard.image_column, shard.label_column],
                    use_threads=False,
                ):
                    images = _image_bytes(shard, batch[shard.image_column], row)
                    cells = batch[shard.label_column].to_pylist()
                    labels = [UNLABELLED if cell is None else cell for cell in cells]
                    yield list(zip(range(row, row + len(batch)), images, labels, strict=True))
                    row += len(batch)
            first_row += group.num_rows


def reads_for(shard: ShardFile, start: int, stop: int) -> tuple[int, int]:
    """About how many requests and bytes `read_rows` takes."""
    with _explained(shard.storage, shard.file, None):
        metadata = _open(shard.storage, shard.file).metadata
    sizes, first_row = [], 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if start <= first_row < stop and group.num_rows:
            sizes += [
                column.total_compressed_size
                for column in map(group.column, range(group.num_columns))
                if column.path_in_schema.split(".")[0] in (shard.image_column, shard.label_column)
            ]
        first_row += group.num_rows
    return 1 + sum(-(-size // _READ_BYTES) for size in sizes), sum(sizes)


def _open(storage: Storage, file: FileInfo) -> pq.ParquetFile:
    # Without a buffer size, pyarrow reads a row group's whole column at once.
    return pq.ParquetFile(
        PinnedFile(storage, file),
        buffer_size=_READ_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


@contextmanager
def _explained(storage: Storage, file: FileInfo, row: Callable[[], int] | None) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError):
            raise
        url, reason = storage.url(file.key), str(error).strip().split("\n")[0].rstrip(".")
        if row is not None:
            problem = f"is damaged at or after row {row()} ({reason})"
        else:
            problem = _why_unreadable(storage, file) or f"is damaged ({reason})"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error


def _why_unreadable(storage: Storage, file: FileInfo) -> str | None:
    head = storage.read_range(file.key, 0, min(file.size, 64))
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data: `git lfs pull` fetches that"
    if head.lstrip().startswith(b"<"):
        return "is a web page, not Parquet: its download failed"
    if not head.startswith(b"PAR1"):
        return f"is not Parquet: it starts with {head[:12]!r}"
    if storage.read_range(file.key, file.size - 4, file.size) != b"PAR1":
        return f"is cut short: it ends after {file.size:,} bytes, without a Parquet footer"
    return None


def _hugging_face_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: value for name, value in features.items() if isinstance(value, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    )


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _is_bytes(kind.field("bytes").type)
    return _is_bytes(kind)


def _image_column(url: str, schema: pa.Schema, asked: str | None) -> str:
    fitting = [field.name for field in schema if _is_image(field.type)]
    likely = [name for name in fitting if name.lower() == "image"] or fitting
    return _choose(url, schema, "image", "bytes or {bytes, path}", asked, fitting, likely)


def _label_column(
    url: str, schema: pa.Schema, features: dict[str, dict[str, Any]], asked: str | None
) -> str:
    fitting = [field.name for field in schema if pa.types.is_integer(field.type)]
    # Never just any integer column: an id would pass for a label.
    likely = [name for name in fitting if name.lower() in ("label", "labels")] or [
        name for name in fitting if features.get(name, {}).get("_type") == "ClassLabel"
    ]
    return _choose(url, schema, "label", "integers", asked, fitting, likely)


def _choose(
    url: str,
    schema: pa.Schema,
    role: str,
    holding: str,
    asked: str | None,
    fitting: list[str],
    likely: list[str],
) -> str:
    chosen = likely if asked is None else [name for name in fitting if name == asked]
    if len(chosen) == 1 and schema.names.count(chosen[0]) == 1:
        return chosen[0]
    if chosen:
        problem = f"has several possible {role} columns"
    else:
        problem = f"has no {role} column{f' {asked!r}' if asked else ''} that holds {holding}"
    columns = ", ".join(f"{field.name} ({_type_name(field.type)})" for field in schema)
    raise SourceError(
        f"{url} {problem}. Its columns are: {columns}. "
        f"Name the right one with --{role}-column, or write the file with such a column."
    )


def _type_name(kind: pa.DataType) -> str:
    return (
        "{bytes, path}" if pa.types.is_struct(kind) and _is_image(kind) else str(kind).split("<")[0]
    )


def _labels(column: pa.ChunkedArray) -> NDArray[np.int64]:
    if pa.types.is_uint64(column.type):  # Capped, for the range check to name; a cast would wrap.
        column = pc.min_element_wise(column, pa.scalar(2**63 - 1, pa.uint64()), skip_nulls=False)
    values = pc.fill_null(column.cast(pa.int64()), UNLABELLED)
    return np.asarray(values, np.int64)


def _image_bytes(shard: ShardFile, column: pa.Array, first_row: int) -> list[bytes | None]:
    if not pa.types.is_struct(column.type):
        return list(column.to_pylist())
    cells = column.to_pylist()
    for row, cell in enumerate(cells, first_row):
        if cell and cell["bytes"] is None and cell.get("path"):
            raise SourceError(
                f"{shard.storage.url(shard.file.key)}, row {row}, holds only the path "
                f"{cell['path']!r}, not the image. Write the file with the images embedded."
            )
    return [cell and cell["bytes"] for cell in cells]


def _part_bounds(metadata: pq.FileMetaData) -> list[int]:
    bounds, row, size = [0], 0, 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        row, size = row + group.num_rows, size + group.total_byte_size
        if row > bounds[-1] and (size >= PART_BYTES or row - bounds[-1] >= PART_ROWS):
            bounds.append(row)
            size = 0
    return bounds if bounds[-1] == row else [*bounds, row]
