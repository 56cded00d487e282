"""Find what still holds the images that were removed."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import count, some
from shardmill.store.copy_groups import groups_of
from shardmill.store.images import image_table
from shardmill.store.records import DatasetState, VersionEntry
from shardmill.store.versions import Version


def versions_holding(
    newest: Version, state: DatasetState, ids: Collection[str]
) -> list[VersionEntry]:
    """Go by the bytes too, since an older version may have given the images other ids."""
    wanted, hashes = pa.array(ids, pa.string()), pa.array([], pa.string())
    holds = {newest.entry.build: False}
    entries = sorted([*state.versions, *state.expired], key=lambda entry: -entry.version)
    for entry in entries:
        if entry.build not in holds:
            rows = image_table(Version(newest.storage, entry), columns=["id", "sha256"])
            rows = rows.filter(pc.field("id").isin(wanted) | pc.field("sha256").isin(hashes))
            hashes = pc.unique(pa.chunked_array([hashes, *rows["sha256"].chunks]))
            holds[entry.build] = len(rows) > 0
    return [entry for entry in reversed(entries) if holds[entry.build]]


def copies_left(version: Version, ids: Collection[str]) -> list[str]:
    """Warn of the version's images that are copies of the removed ones."""
    groups = groups_of(version, pa.chunked_array([[*ids]], pa.string()))
    own = image_table(version, columns=["id"])["id"]
    left = pc.unique(own.filter(pc.is_in(groups_of(version, own), groups))).to_pylist()
    warning = (
        f"Version {version.number} still has {count(len(left), 'copy', 'copies')} of the removed "
        f"images, under other ids: {some(left)}. Remove those too if that is not meant."
    )
    return [warning] if left else []
