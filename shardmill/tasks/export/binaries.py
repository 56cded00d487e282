"""A Criteo version as split binaries."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter

import numpy as np

from shardmill._errors import DatasetError, UsageError
from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.features.criteo_names import CRITEO_DENSE, CRITEO_IDS
from shardmill.formats.click_records import Rows
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.records import encode_json
from shardmill.store.versions import Version
from shardmill.tasks.clicks.layouts.reader import read_file
from shardmill.tasks.clicks.readers.binaries import SPLIT_FILES
from shardmill.tasks.clicks.rules import UNLABELLED, unlabelled_splits
from shardmill.tasks.clicks.schema import schema_of
from shardmill.tasks.export.folder import check_target, copy_documents


def export_binaries(version: Version, target: Storage, advance: Callable[[int], None]) -> int:
    """Return the count of data files. Dense values are written as the version has them."""
    _check_columns(version)
    check_target(version, target)
    for file in target.walk():
        if not file.key.startswith(f"{filenames.TEMPORARY}/"):
            raise DatasetError(
                f"{target.url(file.key)} is in the way, and an export never overwrites or mixes. "
                "Export to an empty folder."
            )
    metadata = version.metadata
    id_type = "int32" if max(metadata["vocab_sizes"]) <= 2**31 else "int64"
    declared = {
        "vocab_sizes": metadata["vocab_sizes"],
        "label_raw_type": "int32",
        "dense_raw_type": "float32",
        "category_raw_type": id_type,
        "dense_log": False,
        "hotness_per_table": metadata["hotness_per_table"],
    }
    id_bytes = np.dtype(id_type).itemsize * sum(metadata["hotness_per_table"])
    row_bytes = (4, 4 * CRITEO_DENSE, id_bytes)
    unlabelled = unlabelled_splits(version.build.partitions, version.build.split_map)
    for split, files in groupby(version.table(filenames.MANIFEST).to_pylist(), itemgetter("split")):
        with ExitStack() as stack:
            writers = [
                stack.enter_context(target.writer(f"{split}/{n}", version.entry.rows[split] * size))
                for n, size in zip(SPLIT_FILES, row_bytes, strict=True)
            ]
            for rows in (rows for file in files for rows in read_file(version, file, advance)):
                _check_labels(version, split, rows, [UNLABELLED] if split in unlabelled else [])
                arrays = rows.labels.astype("int32"), rows.dense, rows.ids.astype(id_type)
                for append, array in zip(writers, arrays, strict=True):
                    append(array.reshape(-1).view(np.uint8).data)
        own = {"labelled": False} if split in unlabelled else {}
        target.write(f"{split}/{filenames.METADATA}", encode_json(declared | own))
    copy_documents(version, target)
    target.sync()
    target.delete_folder(filenames.TEMPORARY)
    return len(SPLIT_FILES) * len(version.entry.rows)


def _check_columns(version: Version) -> None:
    schema = schema_of(version)
    if carried := schema.names("carried"):
        raise _no_place(version, f"has carried columns ({some(carried)})", "have no place for them")
    dense, tables = schema.width("dense"), len(schema.names("categorical"))
    if (dense, tables) != (CRITEO_DENSE, CRITEO_IDS):
        found = f"has {dense:,} dense and {count(tables, 'categorical column')}"
        raise _no_place(version, found, f"have {CRITEO_DENSE} and {CRITEO_IDS}")


def _check_labels(version: Version, split: str, rows: Rows, also_allowed: list[int]) -> None:
    """Only the records tell, since no document counts the labels that are 0."""
    if len(others := rows.labels[~np.isin(rows.labels, [0, 1, *also_allowed])]):
        raise _no_place(version, f"has the label {others[0]:g} in {split}", "have only 0 and 1")


def _no_place(version: Version, found: str, expected: str) -> UsageError:
    return UsageError(
        f"{version.ref} {found}, but Criteo's binaries {expected}. "
        f"Leave out {option('format', 'binary')} to export TFRecord."
    )
