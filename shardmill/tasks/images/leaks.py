"""--drop-leaked: choosing the train rows to leave out.

A file at its final key may be in a racing run's version at any moment, so it cannot be taken back.
The rows are therefore chosen first, from a pass that decodes the new images and stores nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import count
from shardmill.storage.base import FileInfo, Storage
from shardmill.store import filenames
from shardmill.store.manifest import DROPPED
from shardmill.store.versions import Version
from shardmill.tasks.images.duplicates import LEAK, Copies
from shardmill.tasks.images.part import SCHEMA, ImagePart
from shardmill.tasks.model.checks import Check, Table, between, place
from shardmill.tasks.model.kind import Dropped, Earlier, Output, Plan, Rejection, RunTasks

WARNINGS = ("no_dropped_rows",)

_COLUMNS = ["row", "label", "sha256", "likeness"]


@dataclass(frozen=True)
class _Look:
    part: ImagePart
    verb = "scan"

    @property
    def name(self) -> str:
        return self.part.span.task_name(self.verb)

    @property
    def dataset(self) -> Storage:
        return self.part.dataset

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return self.part.source_file

    def run(self) -> pa.Table:
        return self.part.look().files.select(_COLUMNS)


def has_leaks_to_drop(head: Version) -> bool:
    """Another partition may have brought them, in a run without the option."""
    if filenames.DUPLICATES not in head.own_documents or head.quality["options"]["drop_leaked"]:
        return False
    from_train = (pc.field("problem") == LEAK) & (pc.field("other_split") == "train")
    return bool(
        len(head.table(filenames.DUPLICATES, ["problem", "other_split"]).filter(from_train))
    )


def dropped_before(plan: Plan, earlier: Earlier) -> Dropped:
    """From the partitions that are kept, whose sources are not at hand to bring a row back."""
    kept = ((p.place, earlier(p)) for p in plan.shards if not plan.is_from_source(p))
    return {where: rows.dropped for where, rows in kept if rows and rows.dropped}


def to_drop(plan: Plan, parts: Sequence[ImagePart], earlier: Earlier, run: RunTasks) -> Dropped:
    dropped = defaultdict(list, {at: [*rows] for at, rows in dropped_before(plan, earlier).items()})
    if "train" not in plan.splits or len(plan.splits) == 1:
        return dict(dropped)
    files = _every_file(plan, parts, earlier, run)
    rows, others, exact = Copies(files).leaked_from()
    origins = files.select(["split", "partition", "shard", "row", "label"])
    pairs = zip(
        origins.take(rows).to_pylist(), origins.take(others).to_pylist(), exact, strict=True
    )
    for own, other, is_exact in pairs:
        if own["split"] == "train":
            same = "is the same file as" if is_exact else "looks the same as"
            twin = f"row {other['row']} of {place(other['partition'], other['shard'])}"
            reason = f"it {same} {twin}, in {other['split']}"
            dropped[own["partition"], own["shard"]].append(
                Rejection(own["row"], own["label"], DROPPED, reason)
            )
    return {where: sorted(found) for where, found in dropped.items()}


def _every_file(
    plan: Plan, parts: Sequence[ImagePart], earlier: Earlier, run: RunTasks
) -> pa.Table:
    before, known = {placed.place: earlier(placed) for placed in plan.shards}, {}
    for span in (part.span for part in parts):
        if shard := before[span.partition, span.shard]:
            rows = shard.between(span.start, span.stop)
            if not (plan.is_from_source(span) and (rows.dropped or plan.options.rebuild)):
                known[span] = rows.files.select(_COLUMNS)
    unknown = [part for part in parts if part.span not in known]
    known |= zip((p.span for p in unknown), run([*map(_Look, unknown)]), strict=True)

    tables = []
    for span in (part.span for part in parts):
        table = known[span].cast(pa.schema(map(SCHEMA.field, _COLUMNS)))
        for name in ("split", "partition", "shard"):
            table = table.append_column(name, pa.repeat(getattr(span, name), len(table)))
        tables.append(table)
    return pa.concat_tables(tables)


def dropped_check(plan: Plan, output: Output) -> list[Check]:
    rows = len(output.rejected.filter(pc.field("check") == DROPPED))
    check = Check(
        "no_dropped_rows",
        Table.of("dropped", [{"rows": rows}]),
        between("rows", 0, 0),
        lambda _: f"--drop-leaked keeps {count(rows, 'row')} out of this version.",
        f"{filenames.REJECTED} lists each, with its copy in another split.",
        warning=True,
    )
    return [check] if plan.options.drop_leaked else []
