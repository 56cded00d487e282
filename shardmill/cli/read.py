"""The commands that look at a published dataset."""

import json
import sys
from dataclasses import asdict
from itertools import groupby, islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from shardmill._spelling import option
from shardmill._words import count, ranges, rows_text, size_text, some
from shardmill.cli.options import AsJson, Dataset, Ref
from shardmill.cli.text import TIME, one_line, print_fields, print_table, say

if TYPE_CHECKING:
    from shardmill.store.versions import Version

_SHOWN_DIFFERENCES = 40


def versions(dataset: Dataset, as_json: AsJson = False) -> None:
    """List the versions of DATASET, oldest first."""
    from shardmill.storage.locations import open_storage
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
            f"{e.created_at:{TIME}}",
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
    from shardmill.store import filenames
    from shardmill.store.corrections import Corrections

    version = _open(dataset)
    partitions, warnings = version.build.partitions, version.quality["warnings"]
    rejected = len(version.table(filenames.REJECTED, ["row"]))
    if as_json:
        sources = [p.model_dump(include={"name", "source", "settings"}) for p in partitions]
        more = {"layout": version.build.layout, "partitions": sources, "rejected": rejected}
        more |= {"warnings": warnings}
        print(json.dumps(_summary(version) | more | {"metadata": version.metadata}))
        return
    entry = version.entry
    fields = {
        "kind": version.build.kind,
        "created": f"{entry.created_at:{TIME}}",
        "change": entry.change,
        "path": version.url,
        "report": f"{version.url}/{filenames.REPORT}",
        "layout": version.build.layout,
        "rows": rows_text(entry.rows),
        "rejected": f"{rejected:,}",
        "bytes": size_text(entry.bytes),
    }
    if names := version.metadata.get("class_names"):
        fields["classes"] = f"{len(names):,}: {some(names)}"
    for role in (
        ("label", "dense", "categorical", "carried") if "schema" in version.metadata else ()
    ):
        if names := [column.name for column in version.build.columns if column.role == role]:
            fields[role] = some(names, shown=10)
    if carried := version.metadata.get("carried"):
        fields["carried"] = some([*carried], shown=10)
    if (corrections := Corrections.of(version)).ids:
        done = {"relabelled": corrections.labels, "removed": corrections.removed}
        fields["corrections"] = ", ".join(f"{len(v):,} {name}" for name, v in done.items() if v)
    for partition in partitions:
        label = f"partition {partition.name}" if partition.name else "source"
        fields[label] = f"{partition.source} ({count(len(partition.shards), 'shard')})"
    print_fields(f"Version {version.number} of {version.storage.root}", fields)
    for warning in warnings:
        print(one_line(f"Warning: {warning}"))


def path(dataset: Ref) -> None:
    """Print a version's folder."""
    from shardmill.tasks.export.folder import holds_tfrecords

    version = _open(dataset)
    print(version.url)
    if not holds_tfrecords(version) and _shares_files(version):
        say(f"Its images are {version.build.layout} elsewhere. `export` makes the tree.")


def files(
    dataset: Ref,
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split.")] = None,
) -> None:
    """Print a version's data files, one a line, in order."""
    from shardmill.store.packs import read_stored_files

    version = _open(dataset)
    if split is not None:
        version.check_split(split)
    manifest = read_stored_files(version, ["split", "path"]).to_pydict()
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
        print(one_line(f"{fault.kind}: {fault.url}"))
    say(
        f"Error: version {version.number} is not as it was published. Delete the extra files. "
        f"Restore the others from a backup, or publish their source again with {option('rebuild')}."
    )
    raise Exit(1)


def diff(
    old: Annotated[str, Argument(metavar="DATASET@REF")],
    new: Annotated[str, Argument(metavar="DATASET@REF")],
    as_json: AsJson = False,
) -> None:
    """Compare two versions: their rows, classes, partitions, shards, settings and images."""
    from shardmill.store.diff import change_text
    from shardmill.store.diff import diff as compare

    differences = compare(old, new)
    if as_json:
        print(json.dumps([asdict(difference) for difference in differences]))
        return
    if not differences:
        print("The two have the same rows, classes, shards and settings.")
    for topic, group in groupby(differences, lambda difference: difference.topic):
        lines = {d.name: change_text(d) for d in group}
        hidden = len(lines) - _SHOWN_DIFFERENCES
        more = {"...": f"{hidden:,} more, which {option('json')} lists"} if hidden > 0 else {}
        print_fields(topic, dict(islice(lines.items(), _SHOWN_DIFFERENCES)) | more)


def _open(dataset: str) -> "Version":
    from shardmill.store.versions import open_version

    return open_version(dataset)


def _summary(version: "Version") -> dict[str, object]:
    return version.entry.model_dump(mode="json", exclude={"build_sha256"}) | {"path": version.url}


def _shares_files(version: "Version") -> bool:
    from shardmill.tasks.kinds import kind_of

    layout = kind_of(version).info.layout(version.build.layout)
    return layout is None or layout.is_shared
