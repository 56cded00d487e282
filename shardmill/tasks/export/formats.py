"""Choosing how a version is exported, from what it holds and what is asked for."""

from collections.abc import Callable
from functools import partial

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.storage.base import Storage
from shardmill.store.versions import Version
from shardmill.tasks.export.folder import export, holds_tfrecords

# Takes a callback for the bytes done, writes the export, and returns the count of data files.
Exporter = Callable[[Callable[[int], None]], int]


def check_format(format: str | None, dali_index: bool) -> None:
    if format not in (None, "tfrecord", "binary"):
        raise UsageError(f"{option('format')} is {format!r}. Give tfrecord or binary.")
    if dali_index and format == "binary":
        raise UsageError(
            f"{option('dali_index')} is for TFRecord, not for {option('format', 'binary')}. "
            "Leave one out."
        )


def exporter(version: Version, target: Storage, format: str | None, dali_index: bool) -> Exporter:
    if not holds_tfrecords(version):
        if format or dali_index:
            asked = option("format" if format else "dali_index")
            raise UsageError(f"{asked} is for Criteo, and {version.ref} is not. Leave it out.")
        return partial(export, version, target, documents={}, indexer=None)
    # These import Numba, which is slow, and which an export of images does not need.
    if format == "binary":
        from shardmill.tasks.export.binaries import export_binaries

        return partial(export_binaries, version, target)
    from shardmill.tasks.export.other_tools import DaliIndex, tfds_documents

    indexer = DaliIndex if dali_index else None
    return partial(export, version, target, documents=tfds_documents(version), indexer=indexer)
