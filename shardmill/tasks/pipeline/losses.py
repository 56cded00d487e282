"""Notice that the newest version has lost files, when a publish would otherwise do nothing."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shardmill._spelling import option
from shardmill._words import count
from shardmill.store.listing import find_stored, worth_listing
from shardmill.store.packs import read_stored_files
from shardmill.store.versions import Version
from shardmill.tasks.pipeline.snapshot import SourceSnapshot


def find_lost(
    head: Version, snapshots: Sequence[SourceSnapshot]
) -> tuple[list[SourceSnapshot], list[str]]:
    """Return the sources that can restore files of `head`, and a warning for each partition."""
    names = [snapshot.name for snapshot in snapshots]
    manifest = read_stored_files(head, ["partition", "path", "size"])
    files, lost = worth_listing(manifest, names), defaultdict(list)
    stored = find_stored(head.storage, head.entry.build, files["path"])
    expected = (size for batch in files.to_batches(2**16) for size in batch["size"].to_pylist())
    for at in np.flatnonzero(np.fromiter(expected, np.int64, len(files)) != stored.sizes):
        lost[files["partition"][at].as_py()].append(files["path"][at].as_py())
    for path in (f"{head.folder}/{name}" for name in head.own_documents if names):
        if path not in stored.others:
            lost[names[0]].append(path)

    def warning(partition: str, paths: list[str]) -> str:
        remedy = (
            "This run makes a version that is whole."
            if partition in names
            else f"To restore that, publish its source again with {option('partition', partition)}."
        )
        return (
            f"Version {head.number} has {count(len(paths), 'file')} missing or of the wrong size, "
            f"such as {head.storage.url(paths[0])}. {remedy}"
        )

    return [s for s in snapshots if s.name in lost], [warning(*item) for item in lost.items()]
