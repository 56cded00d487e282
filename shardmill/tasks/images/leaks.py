"""Choose the train rows that `drop_leaked` leaves out.

A file at its final key may be in a racing run's version at any moment, so it cannot be taken back.
The rows are therefore chosen first, from a pass that decodes the new images and stores nothing.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._threads import for_each, usable_cores
from shardmill._words import count
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.local import LocalStorage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.manifest import DROPPED
from shardmill.store.packs import read_image
from shardmill.store.versions import Version
from shardmill.tasks.images.copies import Candidates, Pairs, confirmed, need_pixels
from shardmill.tasks.images.copy_sorts import EARLIER, LATER
from shardmill.tasks.images.duplicates import LEAK
from shardmill.tasks.images.labels import source_labels
from shardmill.tasks.images.layouts.base import MANIFEST
from shardmill.tasks.images.part import ImageConversion
from shardmill.tasks.images.revision import Revision
from shardmill.tasks.model.checks import Check, Table, none_of, place
from shardmill.tasks.model.kind import EarlierRows
from shardmill.tasks.model.parts import Rejection, RunTasks, Span
from shardmill.tasks.model.plan import Output, Plan

WARNINGS = {
    "no_dropped_rows": "No train row was dropped as leaked",
}

Dropped = Mapping[tuple[str, str], Sequence[Rejection]]  # By partition and shard.

_HASHED_NAMES = "row label source_labels sha256 likeness scan_hash path offset size"
_HASHED = pa.schema(map(MANIFEST.field, _HASHED_NAMES.split()))


@dataclass(frozen=True)
class _Hashing:
    """The task that decodes and hashes one part's images, and stores none."""

    conversion: ImageConversion
    dataset: Storage
    verb = "scan"

    @property
    def name(self) -> str:
        return self.conversion.reading.span.task_name(self.verb)

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.conversion.source_file

    def run(self) -> pa.Table:
        samples = self.conversion.samples(lambda _: None)
        return pa.Table.from_pylist([sample.entry for sample in samples], _HASHED)


def is_exact_only(plan: Plan) -> bool:
    return plan.reference.settings.get("copies") == "exact"


def has_leaks_to_drop(head: Version) -> bool:
    """Tell whether train has leaks, which a run without the option may have brought in."""
    if filenames.DUPLICATES not in head.own_documents or head.quality["options"]["drop_leaked"]:
        return False
    from_train = (pc.field("problem") == LEAK) & (pc.field("other_split") == "train")
    return bool(
        len(head.table(filenames.DUPLICATES, ["problem", "other_split"]).filter(from_train))
    )


def dropped_before(plan: Plan, earlier: EarlierRows) -> Dropped:
    """Return the kept partitions' dropped rows. Their sources are not at hand to bring one back."""
    kept = ((p.place, earlier(p)) for p in plan.shards if not plan.is_from_source(p))
    return {where: rows.dropped for where, rows in kept if rows and rows.dropped}


def to_drop(
    plan: Plan,
    conversions: Mapping[Span, ImageConversion],
    earlier: EarlierRows,
    revision: Revision,
    run: RunTasks,
) -> Dropped:
    dropped = defaultdict(list, {at: [*rows] for at, rows in dropped_before(plan, earlier).items()})
    if "train" not in plan.splits or len(plan.splits) == 1:
        return dict(dropped)
    files = _every_file(plan, conversions, earlier, revision, run)
    search = Candidates(files, exact_only=is_exact_only(plan))
    # A picture need not be the nearest of its nearest, so the gate's own pairs are tried too.
    forward, back = search.pairs(LATER), search.pairs(EARLIER)
    found = Pairs(
        np.concatenate([forward.rows, back.others]),
        np.concatenate([forward.others, back.rows]),
        np.concatenate([forward.exact, back.exact]),
    )
    found = found.where(pc.equal(files["split"], "train").to_numpy()[found.rows])
    found = _confirmed(plan, conversions, files, found)
    rows, others, exact = found.where(np.unique(found.rows, return_index=True)[1])
    labels = pa.array(source_labels(files, revision.is_multi_label))
    origins = files.select(["split", "partition", "shard", "row"]).append_column("label", labels)
    pairs = zip(
        origins.take(rows).to_pylist(), origins.take(others).to_pylist(), exact, strict=True
    )
    for own, other, is_exact in pairs:
        same = "is the same file as" if is_exact else "looks the same as"
        twin = f"row {other['row']} of {place(other['partition'], other['shard'])}"
        reason = f"it {same} {twin}, in {other['split']}"
        dropped[own["partition"], own["shard"]].append(
            Rejection(own["row"], own["label"], DROPPED, reason)
        )
    return {where: sorted(found) for where, found in dropped.items()}


def _confirmed(
    plan: Plan, conversions: Mapping[Span, ImageConversion], files: pa.Table, found: Pairs
) -> Pairs:
    """Compare the candidates' pixels. Those of the source are read again, and wait on disk."""
    alike = found.where(need_pixels(found, files))
    spans = [span for placed in plan.shards for span in placed.spans()]
    wanted: dict[Span, dict[int, int]] = defaultdict(dict)
    for file in np.union1d(alike.rows, alike.others).tolist():
        if (span := spans[files["span"][file].as_py()]) in conversions:
            wanted[span][files["row"][file].as_py()] = file

    with TemporaryDirectory(prefix="shardmill-") as folder:
        scratch = LocalStorage(folder)

        def fetch(span: Span) -> None:
            for sample in conversions[span].samples_of(wanted[span]):
                scratch.write(str(wanted[span][sample.entry["row"]]), sample.data)

        def read(file: int) -> bytes:
            if scratch.stat(str(file)):
                return scratch.read(str(file))
            return read_image(plan.dataset, files, file)

        for_each(lambda span: with_retries(partial(fetch, span)), wanted, usable_cores())
        return confirmed([found], files, read, plan.dataset.concurrency)[0]


def _every_file(
    plan: Plan,
    conversions: Mapping[Span, ImageConversion],
    earlier: EarlierRows,
    revision: Revision,
    run: RunTasks,
) -> pa.Table:
    spans, known = [], {}
    for placed in plan.shards:
        shard = earlier(placed)
        spans += (own := placed.spans())
        for span in own:
            rows = shard and shard.between(span.start, span.stop)
            is_partial = rows and (rows.dropped or revision.lacks_images(rows))
            if rows and not (span in conversions and (is_partial or plan.options.rebuild)):
                known[span] = rows.files.select(_HASHED.names)
    unknown = [span for span in spans if span not in known]
    tasks = [_Hashing(conversions[span], plan.dataset) for span in unknown]
    known |= zip(unknown, run(tasks, "Looking for leaks"), strict=True)
    tables = []
    for number, span in enumerate(spans):
        table = known[span].cast(_HASHED)
        table = table.append_column("span", pa.repeat(number, len(table)))
        for name in ("split", "partition", "shard"):
            table = table.append_column(name, pa.repeat(getattr(span, name), len(table)))
        tables.append(table)
    return pa.concat_tables(tables)


def dropped_check(output: Output) -> Check:
    rows = len(output.rejected.filter(pc.field("check") == DROPPED))
    return Check(
        "no_dropped_rows",
        Table.of("dropped", [{"rows": rows}]),
        none_of("rows", "dropped row(s)"),
        lambda _: f"{option('drop_leaked')} keeps {count(rows, 'row')} out of this version.",
        f"{filenames.REJECTED} lists each, with its copy in another split.",
        warning=True,
    )
