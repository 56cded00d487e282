"""Images in archives, with a metadata file or a CSV that lists them, inside or beside."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128

from shardmill.store.manifest import with_columns
from shardmill.tasks.images.links import folder_of, spellings, unlisted_notes
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.archives.contents import Contents
from shardmill.tasks.images.readers.archives.mounts import own_name
from shardmill.tasks.images.readers.archives.shard import MemberShard
from shardmill.tasks.images.readers.base import ImageShard
from shardmill.tasks.images.readers.listed_folders import (
    Listed,
    by_split_folder,
    with_class_folders,
)
from shardmill.tasks.images.readers.metadata import read_list
from shardmill.tasks.images.readers.tables import with_table_options
from shardmill.tasks.images.readers.text_table import Text, TextTable
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.unread import refuse_twins, split_if_any


def listed_shards(
    listing: FileListing,
    archives: Mapping[str, Contents],
    beside: Mapping[str, Text],
    options: ImageOptions,
    sizes: PartSizes,
) -> list[ShardFiles[ImageShard]]:
    """Make a shard of the rows that each list has in each archive."""
    lists = [
        ShardFiles(f"{key}/{name}", partial(read_list, text, options, sizes), [listing.files[key]])
        for key, contents in archives.items()
        for name, text in contents.lists.items()
    ]
    lists += [
        ShardFiles(key, partial(read_list, text, options, sizes), [listing.files[key]])
        for key, text in beside.items()
    ]
    refuse_twins(listing, [shard.name for shard in lists])
    pieces = [piece for shard in lists for piece in by_split_folder(shard, options)]
    found = [
        (shard, contents, rows, members)
        for shard in with_class_folders(pieces, options)
        for contents, rows, members in _locate(shard, archives)
    ]
    notes = _notes(archives, [(contents, members) for _, contents, _, members in found])
    shards = [
        _shard(shard, contents, rows.noting(notes), members)
        for shard, contents, rows, members in found
    ]
    return with_table_options(listing, shards, options)


def _locate(
    shard: Listed, archives: Mapping[str, Contents]
) -> Iterator[tuple[Contents, TextTable, NDArray[np.int64]]]:
    """Yield each archive with the list's rows in it, and their images' numbers, or -1 for none."""
    table, key = shard.open(), shard.files[0].key
    if key in archives:
        folder = posixpath.dirname(shard.name.removeprefix(f"{key}/"))
        members = _find(table.path_column, archives[key], [folder, ""])
        if (members < 0).all():
            names = (name.as_py() for name in archives[key].images["name"])
            first = table.path_column[:100].drop_null().to_pylist()
            if other := folder_of(first, shard.name.removeprefix(f"{key}/"), names):
                members = _find(table.path_column, archives[key], [other])
        yield archives[key], table, members
        return
    # train.zip and test.zip may each have a 1.jpg.
    split = split_if_any(shard.folder or shard.name)
    near = [k for k in archives if split is None or split_if_any(k) in (None, split)]
    paths, is_open = table.path_column, np.ones(len(table.table), bool)
    for at, other in enumerate(near := near or [*archives], 1):
        folders = ["", own_name(other), posixpath.basename(posixpath.dirname(key))]
        members = np.full(len(paths), -1)
        members[is_open] = _find(paths.filter(is_open), archives[other], folders)
        # The last archive takes the rows that none has, so that they are rejected.
        if len(rows := np.flatnonzero(is_open & ((members >= 0) | (at == len(near))))):
            yield archives[other], table.take(rows), members[rows]
        is_open[rows] = False


def _find(paths: pa.ChunkedArray, contents: Contents, folders: Sequence[str]) -> NDArray[np.int64]:
    names, own = contents.images["name"].combine_chunks(), own_name(contents.archive.file.key)

    def candidates(path: str) -> list[str]:  # A path may start with the archive's own name.
        return [*spellings(folders, path), *spellings([""], path.removeprefix(f"{own}/"))]

    prefix = pa.scalar(f"{folders[0]}/".lstrip("/"), pa.large_string())
    plain = pc.binary_join_element_wise(prefix, paths, pa.scalar("", pa.large_string()))
    members = np.array(pc.index_in(plain, names).fill_null(-1), np.int64)
    missing = np.flatnonzero(members < 0)
    others = pa.array(
        (candidates(path or "") for path in paths.take(missing).to_pylist()),
        pa.large_list(pa.large_string()),
    )
    found = np.asarray(pc.index_in(others.flatten(), names).fill_null(-1))
    rows, first = np.unique(
        np.asarray(others.value_parent_indices())[found >= 0], return_index=True
    )
    members[missing[rows]] = found[found >= 0][first]
    return members


def _notes(
    archives: Mapping[str, Contents], found: Sequence[tuple[Contents, NDArray[np.int64]]]
) -> list[str]:
    is_unlisted = {key: np.ones(len(own.images), bool) for key, own in archives.items()}
    for contents, members in found:
        is_unlisted[contents.archive.file.key][members[members >= 0]] = False
    unlisted = []
    for key, contents in archives.items():
        contents.passed_over()
        unlisted += [
            f"{key}/{n}" for n in contents.images["name"].filter(is_unlisted[key]).to_pylist()
        ]
    return [*unlisted_notes(unlisted), *(note for own in archives.values() for note in own.notes)]


def _shard(
    shard: Listed, contents: Contents, rows: TextTable, members: NDArray[np.int64]
) -> ShardFiles[ImageShard]:
    order = np.argsort(members, kind="stable")  # The stored order is the cheapest to read.
    rows, file = rows.take(order), contents.archive.file
    images = contents.images.take(pa.array(members[order], mask=members[order] < 0))
    # A row that is rejected is named by its path, and a URL may be signed.
    listed = pc.replace_substring_regex(rows.path_column, r"(?s)://.*", "://...")
    paths = pc.coalesce(images["name"], listed)
    rows = replace(rows, table=with_columns(rows.table, {"path": paths}))
    is_inside = file == shard.files[0]
    # Which rows it has can depend on the other archives, and on the list's folder.
    rows_digest = xxh3_128(members.tobytes() + "\0".join(paths.fill_null("").to_pylist()).encode())
    return ShardFiles(
        shard.name if is_inside else f"{shard.name}[{file.key}]",
        partial(MemberShard.of, contents.archive, rows, images),
        [file, *shard.files[is_inside:]],
        folder=shard.folder if is_inside or shard.folder else _split_folder(shard.name, file.key),
        context=f"{shard.name}{shard.context} {rows_digest.hexdigest()}",
        is_self_contained=True,
    )


def _split_folder(list_key: str, archive_key: str) -> str:
    """The list names its rows' split, or else the archive does."""
    return split_if_any(list_key) or split_if_any(archive_key) or ""
