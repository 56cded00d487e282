"""Notice that the newest version has lost files, when a publish would otherwise do nothing."""

from collections import defaultdict
from collections.abc import Sequence

from shardmill._spelling import option
from shardmill._words import count
from shardmill.store.packs import read_stored_files
from shardmill.store.verify import stored_sizes, worth_listing
from shardmill.store.versions import Version
from shardmill.tasks.pipeline.snapshot import SourceSnapshot


def find_lost(
    head: Version, snapshots: Sequence[SourceSnapshot]
) -> tuple[list[SourceSnapshot], list[str]]:
    """Return the sources that can restore files of `head`, and a warning for each partition."""
    names = [snapshot.name for snapshot in snapshots]
    manifest = read_stored_files(head, ["partition", "path", "size"])
    files = worth_listing(manifest, names).to_pydict()
    stored, lost = stored_sizes(head.storage, head.entry.build, files["path"]), defaultdict(list)
    for partition, path, size in zip(files["partition"], files["path"], files["size"], strict=True):
        if stored.get(path) != size:
            lost[partition].append(path)
    for path in (f"{head.folder}/{name}" for name in head.own_documents if names):
        if path not in stored:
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
