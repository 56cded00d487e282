"""The groups of images that are copies of one picture. A group keeps its name in later versions.

A view holds images out by their group's name. So a copy that arrives later joins the side of the
image that was there first, and removing an image moves none of its copies.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store import filenames
from shardmill.store.images import image_table
from shardmill.store.versions import Version

_SCHEMA = pa.schema({"id": "string", "group": "string"})


def groups_of(version: Version, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the group of each of these images. An image with no copy is its own group."""
    table = _stored(version)
    if not len(table):
        return ids
    return pc.coalesce(table["group"].take(pc.index_in(ids, table["id"])), ids)


def next_groups(head: Version | None, ids: pa.ChunkedArray, duplicates: pa.Table) -> pa.Table:
    """Return copy_groups.parquet for the version after `head`."""
    before = _stored(head) if head else _SCHEMA.empty_table()
    known = dict(zip(*before.to_pydict().values(), strict=True))
    pairs = _pairs(ids, duplicates)
    if head and pairs:
        old = image_table(head, columns=["id"])["id"]
        paired = pa.array({id for pair in pairs for id in pair})
        known = {id: id for id in old.filter(pc.is_in(old, paired)).to_pylist()} | known
    return _grouped(pairs, known)


def _stored(version: Version) -> pa.Table:
    if filenames.COPY_GROUPS in version.own_documents:
        return version.table(filenames.COPY_GROUPS)
    if filenames.DUPLICATES not in version.own_documents:
        return _SCHEMA.empty_table()
    duplicates = version.table(filenames.DUPLICATES, ["file", "other_file"])
    return _grouped(_pairs(image_table(version, columns=["id"])["id"], duplicates), {})


def _pairs(ids: pa.ChunkedArray, duplicates: pa.Table) -> list[tuple[str, str]]:
    if not len(duplicates):
        return []
    firsts, seconds = (ids.take(duplicates[name]) for name in ("file", "other_file"))
    differ = pc.not_equal(firsts, seconds)
    return [
        *zip(firsts.filter(differ).to_pylist(), seconds.filter(differ).to_pylist(), strict=True)
    ]


def _grouped(pairs: list[tuple[str, str]], known: Mapping[str, str]) -> pa.Table:
    """Give each new image the least known group among its copies, or else their least id."""
    copies: dict[str, set[str]] = {}
    for pair in pairs:
        fewer, more = sorted((copies.setdefault(id, {id}) for id in pair), key=len)
        if fewer is not more:
            more |= fewer
            copies |= dict.fromkeys(fewer, more)
    groups = dict(known)
    for id, members in copies.items():
        if id not in groups:
            name = min((known[other] for other in members if other in known), default=min(members))
            groups |= {other: name for other in members if other not in known}
    ids = sorted(groups)
    return pa.table([ids, [groups[id] for id in ids]], _SCHEMA)
