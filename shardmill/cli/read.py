"""The commands that look at a published dataset."""

import json
import sys
from dataclasses import asdict
from itertools import groupby, islice
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Exit, Option

from shardmill._errors import UsageError
from shardmill._words import count, ranges, rows_text, size_text, some
from shardmill.cli.options import AsJson, Dataset, Ref
from shardmill.cli.text import plain, print_fields, print_table, say

if TYPE_CHECKING:
    from shardmill.store.versions import Version

_TIME = "%Y-%m-%d %H:%M:%S UTC"
_SHOWN_DIFFERENCES = 40


def versions(dataset: Dataset, as_json: AsJson = False) -> None:
    """List the versions of DATASET, oldest first."""
    from shardmill.store.locations import open_storage
    from shardmill.store.versions import Version, read_state, split_ref

    storage = open_storage(split_ref(dataset)[0])
    state = read_state(storage)
    tags = {e.version: [n for n, v in state.tags.items() if v == e.version] for e in state.versions}
    if as_json:
        found = (_summary(Version(storage, e)) | {"tags": tags[e.version]} for e in state.versions)
        print(json.dumps(list(found)))
        return
    table = [("version", "created", "change", "bytes", "rows", "tags")]
    table += [
        (
            str(e.version),
            f"{e.created_at:{_TIME}}",
            e.change,
            size_text(e.bytes),
            rows_text(e.rows),
            ", ".join(tags[e.version]),
        )
        for e in state.versions
    ]
    print_table(table)
    if state.expired:
        say(f"Expired, and readable until vacuumed: {ranges(e.version for e in state.expired)}")
    if held := sorted({hold.partition or "the source" for hold in state.holds}):
        say(f"Held back by a rollback, until it changes: {some(held)}")


def show(dataset: Ref, as_json: AsJson = False) -> None:
    """Describe a version: its rows, partitions, sources and warnings."""
    from shardmill.store import layout

    version = _open(dataset)
    partitions, warnings = version.build.partitions, version.quality["warnings"]
    rejected = len(version.table(layout.REJECTED, ["row"]))
    if as_json:
        sources = [p.model_dump(include={"name", "source", "settings"}) for p in partitions]
        more = {"layout": version.build.layout, "partitions": sources, "rejected": rejected}
        more |= {"warnings": warnings}
        print(json.dumps(_summary(version) | more | {"metadata": version.metadata}))
        return
    entry = version.entry
    fields = {
        "kind": version.build.kind,
        "created": f"{entry.created_at:{_TIME}}",
        "change": entry.change,
        "path": version.url,
        "layout": version.build.layout,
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
    version = _open(dataset)
    print(version.url)
    if (version.build.kind, version.build.layout) == ("images", "shared"):
        say("Its images are shared, so they are not in this folder. `export` makes the tree.")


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
    format: Annotated[
        str | None,
        Option(metavar="tfrecord|binary", help="Criteo: binary writes the three .bin files."),
    ] = None,
) -> None:
    """Copy a version out as a plain folder, checking every file."""
    from shardmill.cli.progress import shown_progress
    from shardmill.store.export import export as copy_out
    from shardmill.store.locations import open_storage

    if format not in (None, "tfrecord", "binary"):
        raise UsageError(f"--format is {format!r}. Give tfrecord or binary.")
    version, target = _open(dataset), open_storage(directory)
    if format and version.build.kind != "criteo":
        raise UsageError(f"--format is for Criteo, and {version.ref} is not. Leave it out.")
    write = copy_out
    if format == "binary":
        from shardmill.tasks.criteo.export import export_binaries

        write = export_binaries
    with shown_progress() as progress:
        progress.stage("Exporting", version.entry.bytes, "bytes")
        copied = write(version, target, progress.advance)
    fields = {"path": target.root, "files": f"{copied:,}", "rows": rows_text(version.entry.rows)}
    print_fields(f"Exported version {version.number}", fields)


def diff(
    old: Annotated[str, Argument(metavar="DATASET@REF")],
    new: Annotated[str, Argument(metavar="DATASET@REF")],
    as_json: AsJson = False,
) -> None:
    """Compare two versions: their rows, classes, partitions, shards and settings."""
    from shardmill.store.diff import diff as compare

    differences = compare(old, new)
    if as_json:
        print(json.dumps([asdict(difference) for difference in differences]))
        return
    if not differences:
        print("The two have the same rows, classes, shards and settings.")
    for topic, group in groupby(differences, lambda difference: difference.topic):
        lines = {d.name: _change_text(d.old, d.new, counted=topic != "settings") for d in group}
        hidden = len(lines) - _SHOWN_DIFFERENCES
        more = {"...": f"{hidden:,} more, which --json lists"} if hidden > 0 else {}
        print_fields(topic, dict(islice(lines.items(), _SHOWN_DIFFERENCES)) | more)


def _change_text(old: object, new: object, *, counted: bool) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(item)}" for name, item in value.items())
        return f"{value:,}" if type(value) is int else "none" if value is None else str(value)

    if counted and type(old or 0) is type(new or 0) is int:
        before, after = cast(int, old or 0), cast(int, new or 0)
        return f"{before:,} -> {after:,} ({after - before:+,})"
    if counted and None in (old, new):
        return f"added: {text(new)}" if old is None else f"removed: {text(old)}"
    return f"{text(old)} -> {text(new)}"


def _open(dataset: str) -> "Version":
    from shardmill.store.versions import open_version

    return open_version(dataset)


def _summary(version: "Version") -> dict[str, object]:
    return version.entry.model_dump(mode="json", exclude={"build_sha256"}) | {"path": version.url}
