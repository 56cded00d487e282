"""Make a version that has other corrections than the newest one. No source is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import UsageError
from shardmill._words import count, some
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries
from shardmill.store.corrections import Corrections
from shardmill.store.images import image_table, targets_of
from shardmill.store.records import DatasetState
from shardmill.store.versions import Version, find_version, open_for_writing, read_state
from shardmill.tasks.correct.holders import copies_left, versions_holding
from shardmill.tasks.correct.labels import wanted_labels
from shardmill.tasks.correct.requests import Request, read_requests
from shardmill.tasks.images.corrections import Correction
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.images.layouts.base import MANIFEST
from shardmill.tasks.kinds import KINDS
from shardmill.tasks.model.parts import PartRows
from shardmill.tasks.model.plan import PlacedShard
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.executors import Executor
from shardmill.tasks.pipeline.history import History
from shardmill.tasks.pipeline.results import CorrectionResult
from shardmill.tasks.pipeline.run import Run
from shardmill.tasks.pipeline.snapshot import check_options


def correct(
    dataset: Location,
    given: Any,
    options: Options,
    executor: Executor,
    progress: Progress,
    *,
    removes: bool,
    undo: bool,
) -> CorrectionResult:
    check_options(options, [KINDS["images"]])
    if removes and isinstance(given, Mapping):  # {id: False} must not remove the image.
        raise UsageError("A dict cannot be read as the images to remove. Give a list of ids.")
    task = _Task(read_requests(given, with_labels=not (removes or undo)), removes, undo)
    # Naming the images is the permission to lose them.
    options = replace(options, allow_shrink=True)
    result = Run(dataset, options, executor, progress, lambda _: [], find_edit=task.edit).finish()
    result = CorrectionResult(**vars(result), ids=tuple(task.changed))
    if undo or not removes or options.dry_run:
        return result
    return with_retries(partial(_with_holders, result, dataset, task.named))


def _with_holders(result: CorrectionResult, dataset: Location, ids: set[str]) -> CorrectionResult:
    storage = open_for_writing(dataset)
    state = read_state(storage)
    version = find_version(storage, state, str(result.version))
    numbers = tuple(entry.version for entry in versions_holding(version, state, ids))
    return replace(
        result,
        still_in=numbers,
        tags=tuple(tag for tag, number in state.tags.items() if number in numbers),
        warnings=(*result.warnings, *copies_left(version, ids)),
    )


@dataclass
class _Task:
    requests: Sequence[Request]
    removes: bool
    undo: bool
    named: set[str] = field(default_factory=set)  # The ids, as the dataset spells them.
    changed: list[str] = field(default_factory=list)  # Those whose corrections change.

    def edit(self, head: Version, state: DatasetState) -> Correction | None:
        if head.build.kind != "images":
            raise UsageError(f"{head.ref} has no images. To take out rows, use `shardmill drop`.")
        old, columns = Corrections.of(head), ["id", "split", *targets_of(head).keys() - {"caption"}]
        images = image_table(head, columns=columns)
        requests = _with_known_ids(head, images["id"], old, self.requests)
        self.named = ids = {request.id for request in requests}
        if self.removes:
            new = replace(old, removed=old.removed - ids if self.undo else old.removed | ids)
            _check_no_split_empties(head, images, new)
        elif self.undo:
            new = replace(old, labels={id: own for id, own in old.labels.items() if id not in ids})
        else:
            wanted = wanted_labels(head, requests)
            right = _have_their_labels(images, {id: [n for n, _ in v] for id, v in wanted.items()})
            new = replace(old, labels={**old.labels, **{i: wanted[i] for i in ids - right}})
        self.changed = sorted(old.missing_from(new) | new.missing_from(old))
        verbs = ("remove", "restore") if self.removes else ("relabel", "undo the relabelling of")
        change = f"{verbs[self.undo]} {count(len(self.changed), 'image')}"
        return Correction(change, new, _older_rows(head, state)) if self.changed else None


def _with_known_ids(
    head: Version, ids: pa.ChunkedArray, old: Corrections, requests: Sequence[Request]
) -> list[Request]:
    """An id in capitals counts as the same in small letters, if only that one exists."""
    asked = pa.array({id for r in requests for id in (r.id, r.id.lower())}, pa.string())
    known = old.ids.union(ids.filter(pc.is_in(ids, asked)).to_pylist())
    if unknown := [r for r in requests if r.id not in known and r.id.lower() not in known]:
        others = [*dict.fromkeys(repr(request.id) for request in unknown)][1:]
        raise UsageError(
            f"{unknown[0].where} has the id {unknown[0].id!r}, which no image of {head.ref} has. "
            + (f"The same goes for {some(others, shown=3)}. " if others else "")
            + f"Nothing was changed. Its ids are like {ids[0].as_py()!r}: open_dataset(...).table "
            "and the report list them."
        )
    return [r if r.id in known else r._replace(id=r.id.lower()) for r in requests]


def _have_their_labels(images: pa.Table, wanted: dict[str, list[int]]) -> set[str]:
    """Return the ids that need no change. Identical images share an id, but maybe no label."""
    rows = images.filter(pc.field("id").isin(pa.array(wanted, pa.string()))).to_pylist()

    def is_right(id: str, label: int | list[int] | None) -> bool:
        return wanted[id] == (
            label if isinstance(label, list) else [UNLABELLED if label is None else label]
        )

    return {r["id"] for r in rows} - {r["id"] for r in rows if not is_right(r["id"], r["label"])}


def _check_no_split_empties(head: Version, images: pa.Table, new: Corrections) -> None:
    is_gone = pc.is_in(images["id"], pa.array(new.removed, pa.string()))
    left = pc.unique(images["split"].filter(pc.invert(is_gone))).to_pylist()
    for split in (name for name, rows in head.entry.rows.items() if rows and name not in left):
        raise UsageError(
            f"That would leave the {split} split of {head.storage.root} empty. Keep an image, or "
            "publish a source without that split."
        )


def _older_rows(head: Version, state: DatasetState) -> Callable[[PlacedShard], Iterator[PartRows]]:
    entries = sorted([*state.versions, *state.expired], key=lambda entry: -entry.version)
    builds = {entry.build: entry for entry in entries if entry.build != head.entry.build}

    @cache
    def history(build: str) -> History:
        return History(Version(head.storage, builds[build]), MANIFEST)

    return lambda placed: filter(None, (history(build)(placed) for build in builds))
