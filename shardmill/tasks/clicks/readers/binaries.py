"""Criteo in binary files: split binaries, `dlrm_raw`'s records, and torchrec's NumPy arrays."""

import io
import posixpath
import re
import warnings
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.features.criteo_names import CRITEO_DENSE, CRITEO_IDS
from shardmill.storage.base import FileInfo, Storage
from shardmill.store import filenames
from shardmill.tasks.clicks.days import is_named_like_data
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import ClickReader, ClickShard
from shardmill.tasks.clicks.readers.binary_metadata import REQUIRED_KEYS, read_declared
from shardmill.tasks.clicks.readers.fixed_width import Field, FixedWidth, agreed_rows
from shardmill.tasks.clicks.readers.fixed_width_checks import declaration_checks
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.schema import CRITEO
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, ShardFiles
from shardmill.tasks.sources.documents import what_it_is
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.unread import split_if_any

SPLIT_FILES = ("label.bin", "dense.bin", "category.bin")
_ARRAYS = ("labels", "dense", "sparse")
_ARRAY = re.compile(rf"(.*[^/])_({'|'.join(_ARRAYS)})\.npy")
_MULTI_HOT = "_sparse_multi_hot.npz"
_ARRAY_HEADER_BYTES = 2**16


class _BinaryReader(ClickReader):
    refuses: Sequence[str] = (
        *("ids", "modulo", "dense_missing", "dense_add"),
        *("schema", "min_count", "vocabulary_from", "vocabulary"),
    )

    def checks(self, shards: Sequence[ClickShard]) -> list[Check]:
        return declaration_checks(shards)


class SplitBinaries(_BinaryReader):
    name = "split binaries"
    description = "Criteo's label.bin, dense.bin and category.bin, with a metadata.json"

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        return Claim(_split_keys(listing))

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        """They are often left beside what they were made from, so only a new split counts."""
        splits = {None, "train", *map(split_if_any, read)}
        return [k for k in super().unread_data(listing, read) if split_if_any(k) not in splits]

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        def shard(folder: str) -> ShardFiles[ClickShard]:
            names = [posixpath.join(folder, name) for name in SPLIT_FILES]
            files = (*_required(listing, names), _required_metadata(listing, folder))
            opener = partial(_open_split, listing.storage, files, options, sizes)
            return ShardFiles(folder or ".", opener, files, folder=folder)

        return [*map(shard, dict.fromkeys(map(posixpath.dirname, keys)))]


class Records(_BinaryReader):
    name = "160-byte records"
    description = "Criteo's train_data.bin and test_data.bin, as dlrm_raw writes them"

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        if _split_keys(listing):  # The script that splits them leaves the records beside those.
            return Claim([])
        keys = (key for key in listing.files if key.endswith(".bin"))
        return Claim(
            [k for k in keys if listing.is_one_file or is_named_like_data(posixpath.basename(k))]
        )

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        def shard(key: str) -> ShardFiles[ClickShard]:
            files = (
                listing.files[key],
                *filter(None, [_metadata(listing, posixpath.dirname(key))]),
            )
            return ShardFiles(
                key, partial(_open_records, listing.storage, files, options, sizes), files
            )

        return [*map(shard, keys)]


class Arrays(_BinaryReader):
    name = ".npy days"
    description = "Criteo's day_N_dense.npy, day_N_sparse.npy and day_N_labels.npy, from torchrec"
    refuses = ("dense_missing", "dense_add", "clip_dense", "schema")

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        keys = (key for key in listing.files if key.endswith((".npy", ".npz")))
        return Claim([key for key in keys if _ARRAY.fullmatch(key) or key.endswith(_MULTI_HOT)])

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        for key in (key for key in keys if key.endswith(_MULTI_HOT)):
            raise SourceError(
                f"{listing.url(key)} is a day of MLPerf's multi-hot Criteo, a form that is not "
                "read. Give the day_N_sparse.npy that it was made from, with "
                f"{option('exclude', ['*.npz'])}, or write it as split binaries whose "
                "metadata.json has hotness_per_table."
            )

        def shard(day: str) -> ShardFiles[ClickShard]:
            files = _required(listing, [f"{day}_{name}.npy" for name in _ARRAYS])
            return ShardFiles(
                day, partial(_open_arrays, listing.storage, files, options, sizes), files
            )

        return [*map(shard, dict.fromkeys(key.rpartition("_")[0] for key in keys))]


def _split_keys(listing: FileListing) -> list[str]:
    keys = (key for key in listing.files if key.endswith(".bin"))
    return [key for key in keys if posixpath.basename(key) in SPLIT_FILES]


def _open_split(
    storage: Storage, files: Sequence[FileInfo], options: ClickOptions, sizes: PartSizes
) -> FixedWidth:
    label, dense, category, metadata = files
    declared = read_declared(storage, metadata)
    rules = declared.rules(options)
    fields = (
        Field.alone(label, declared.label_raw_type, 1),
        Field.alone(dense, declared.dense_raw_type, CRITEO_DENSE),
        Field.alone(category, declared.category_raw_type, rules.id_width),
    )
    rows, url = agreed_rows(field.rows for field in fields), storage.url(metadata.key)
    return FixedWidth(storage, fields, declared.columns, rules, rows, sizes.records, url, declared)


def _open_records(
    storage: Storage, files: Sequence[FileInfo], options: ClickOptions, sizes: PartSizes
) -> FixedWidth:
    """A row is 40 int32. A metadata.json may give the vocabularies' sizes."""
    file, *metadata = files
    if found := what_it_is(storage, file):
        raise SourceError(f"{storage.url(file.key)} {found}. Copy or download it again.")
    hotness, declared, url = CRITEO.lengths("categorical"), None, None
    rules = Rules(dense_log=True, hotness_per_table=hotness, clip_dense=options.clip_dense)
    if metadata:
        defaults = {f"{name}_raw_type": "int32" for name in ("label", "dense", "category")}
        declared = read_declared(storage, metadata[0], dense_log=True, **defaults)
        rules, url = declared.rules(options), storage.url(metadata[0].key)
        if set(declared.raw_types) != {"int32"} or declared.hotness_per_table != hotness:
            raise SourceError(
                f"{url} does not describe rows of 40 int32, as {file.key} "
                "should have. It may belong to split binaries: correct or remove it."
            )
    int32, size = np.dtype("<i4"), 4 * (1 + CRITEO_DENSE + CRITEO_IDS)
    fields = (
        Field(file, int32, 1, size),
        Field(file, int32, CRITEO_DENSE, size, 1),
        Field(file, int32, CRITEO_IDS, size, 1 + CRITEO_DENSE),
    )
    return FixedWidth(
        storage, fields, CRITEO, rules, file.size // size, sizes.records, url, declared
    )


def _open_arrays(
    storage: Storage, files: Sequence[FileInfo], options: ClickOptions, sizes: PartSizes
) -> FixedWidth:
    """torchrec's dense values are already logged."""
    found = [
        _array(storage, *pair) for pair in zip(files, (1, CRITEO_DENSE, CRITEO_IDS), strict=True)
    ]
    (labels, _), (dense, _), (ids, _) = found
    if dense.dtype.kind != "f" or ids.dtype.kind == "f":
        wrong, wanted = (ids, "integers") if ids.dtype.kind == "f" else (dense, "logged floats")
        raise SourceError(
            f"{storage.url(wrong.file.key)} holds {wrong.dtype.name}, but torchrec writes {wanted} "
            "there. Write the day as split binaries, whose metadata.json says what they hold."
        )
    rules, rows = Rules.for_keys(CRITEO, options, dense_log=False), agreed_rows(n for _, n in found)
    return FixedWidth(storage, (labels, dense, ids), CRITEO, rules, rows, sizes.records)


def _array(storage: Storage, file: FileInfo, width: int) -> tuple[Field, int]:
    url, formats = storage.url(file.key), np.lib.format
    head = io.BytesIO(
        storage.read_range(file.key, 0, min(file.size, _ARRAY_HEADER_BYTES), file.stamp)
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first = formats.read_magic(head)[0] == 1
            read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            shape, by_column, dtype = read(head)
    except Exception as error:  # It evaluates a literal, which fails in many ways.
        problem = what_it_is(storage, file) or "is not a NumPy array"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error
    if not shape or shape[0] < 0 or (shape[1:] or (1,)) != (width,) or dtype.kind not in "biuf":
        raise SourceError(
            f"{url} holds {dtype} of shape {shape}, not rows of {width} numbers. Check the file."
        )
    if by_column and width > 1:
        raise SourceError(f"{url} is stored by column. Save np.ascontiguousarray of it instead.")
    return Field.alone(file, dtype, width, head.tell()), shape[0]


def _required(listing: FileListing, keys: list[str]) -> tuple[FileInfo, ...]:
    if listing.is_one_file:
        raise SourceError(f"Three files belong together here. Give their folder: {listing.url()}")
    for key in keys:
        if key not in listing.files:
            names = ", ".join(map(posixpath.basename, keys))
            raise SourceError(f"{listing.url(key)} is missing. It takes {names}: copy it again.")
    return tuple(listing.files[key] for key in keys)


def _metadata(listing: FileListing, folder: str) -> FileInfo | None:
    parent = posixpath.dirname(folder)
    places = (folder, posixpath.join(parent, "train"), parent)
    return next(
        filter(None, (listing.find(posixpath.join(p, filenames.METADATA)) for p in places)), None
    )


def _required_metadata(listing: FileListing, folder: str) -> FileInfo:
    if file := _metadata(listing, folder):
        return file
    raise SourceError(
        f"{listing.url(posixpath.join(folder, filenames.METADATA))} is missing, so the binaries' "
        f"types are unknown. Copy it again, or write one with: {', '.join(REQUIRED_KEYS)}."
    )
