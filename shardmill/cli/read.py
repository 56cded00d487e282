"""The commands that look at a published dataset."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from shardmill.cli.text import plain, print_fields, rows_text, say, size_text
from shardmill.cli.write import AsJson

if TYPE_CHECKING:
    from shardmill.store.versions import Version

Ref = Annotated[
    str, Argument(metavar="DATASET[@REF]", help="REF is a version number or latest (the default).")
]
_TIME = "%Y-%m-%d %H:%M:%S UTC"


def versions(dataset: str, as_json: AsJson = False) -> None:
    """List the versions of DATASET, oldest first."""
    from shardmill.store.locations import open_storage
    from shardmill.store.versions import Version, read_state, split_ref

    storage = open_storage(split_ref(dataset)[0])
    found = [Version(storage, entry) for entry in read_state(storage).versions]
    if as_json:
        print(json.dumps([_summary(version) for version in found]))
        return
    table = [("version", "created", "partition", "bytes", "rows")]
    table += [
        (
            str(e.version),
            f"{e.created_at:{_TIME}}",
            e.partition or "-",
            size_text(e.bytes),
            rows_text(e.rows),
        )
        for e in (version.entry for version in found)
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print(plain("  ".join(map(str.ljust, row, widths)).rstrip()))


def show(dataset: Ref, as_json: AsJson = False) -> None:
    """Describe a version: its rows, partitions, sources and warnings."""
    from shardmill.store import layout
    from shardmill.tasks.quality.checks import count, some

    version = _open(dataset)
    partitions, warnings = version.build.partitions, version.quality["warnings"]
    rejected = len(version.table(layout.REJECTED, ["row"]))
    if as_json:
        sources = [p.model_dump(include={"name", "source", "settings"}) for p in partitions]
        more = {"partitions": sources, "rejected": rejected, "warnings": warnings}
        print(json.dumps(_summary(version) | more | {"metadata": version.metadata}))
        return
    entry = version.entry
    fields = {
        "kind": version.build.kind,
        "created": f"{entry.created_at:{_TIME}}",
        "path": version.url,
        "rows": rows_text(entry.rows),
        "rejected": f"{rejected:,}",
        "bytes": size_text(entry.bytes),
    }
    if names := version.metadata.get("class_names"):
        fields["classes"] = f"{len(names):,}: {some(names)}"
    for partition in partitions:
        label = f"partition {partition.name}" if partition.name else "source"
        fields[label] = f"{partition.source} ({count(len(partition.shards), 'shard')})"
    print_fields(f"Version {version.number} of {version.storage.root}", fields)
    for warning in warnings:
        print(plain(f"Warning: {warning}"))


def path(dataset: Ref) -> None:
    """Print a version's folder."""
    print(_open(dataset).url)


def files(
    dataset: Ref,
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split.")] = None,
) -> None:
    """Print a version's data files, one a line, in order."""
    from shardmill.store import layout

    version = _open(dataset)
    if split is not None:
        version.check_split(split)
    manifest = version.table(layout.MANIFEST, ["split", "path"]).to_pydict()
    sys.stdout.writelines(
        version.storage.url(key) + "\n"
        for name, key in zip(manifest["split"], manifest["path"], strict=True)
        if split in (None, name)
    )


def verify(dataset: Ref) -> None:
    """Reread a version, and name each missing, altered or extra file."""
    from shardmill.cli.progress import shown_progress
    from shardmill.store.verify import verify as find_faults

    version = _open(dataset)
    with shown_progress() as progress:
        progress.stage("Verifying", version.entry.bytes, "bytes")
        faults = find_faults(version, progress.advance)
    if not faults:
        print(f"Version {version.number} is whole: every file matches its SHA-256.")
        return
    for fault in faults:
        print(plain(f"{fault.kind}: {fault.url}"))
    say(
        f"Error: version {version.number} is not as it was published. Delete the extra files. "
        "Restore the others from a backup, or publish their source again with --rebuild."
    )
    raise Exit(1)


def export(
    dataset: Ref,
    directory: Annotated[str, Argument(metavar="DIR", help="A new or empty folder, or a URL.")],
) -> None:
    """Copy a version out as a plain folder, checking every file."""
    from shardmill.cli.progress import shown_progress
    from shardmill.store.export import export as copy_out
    from shardmill.store.locations import open_storage

    version, target = _open(dataset), open_storage(directory)
    with shown_progress() as progress:
        progress.stage("Exporting", version.entry.bytes, "bytes")
        copied = copy_out(version, target, progress.advance)
    fields = {"path": target.root, "files": f"{copied:,}", "bytes": size_text(version.entry.bytes)}
    print_fields(f"Exported version {version.number}", fields)


def _open(dataset: str) -> "Version":
    from shardmill.store.versions import open_version

    return open_version(dataset)


def _summary(version: "Version") -> dict[str, object]:
    return version.entry.model_dump(mode="json", exclude={"build_sha256"}) | {"path": version.url}
