"""Erase the keys that no row of the kept partitions has. Their ids are never given again."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._threads import for_each, usable_cores
from shardmill._words import count
from shardmill.features.id_columns import IdColumn
from shardmill.features.segments import read_keys
from shardmill.formats.key_tables import ERASED
from shardmill.store import filenames
from shardmill.store.records import digest
from shardmill.store.vocabularies import Segment, Vocabularies
from shardmill.tasks.clicks import vocabulary
from shardmill.tasks.clicks.counted.tally import store_segment
from shardmill.tasks.clicks.layouts.reader import read_file
from shardmill.tasks.model.plan import Plan

Used = NDArray[np.bool_]  # By id.


def erase_counted(
    known: Vocabularies, plan: Plan, columns: Sequence[IdColumn]
) -> tuple[Vocabularies, list[str]]:
    used = {name: np.zeros(size, bool) for name, size in known.sizes.items()}
    _mark(plan, [None if c.hash else used[c.vocabulary] for c in columns for _ in range(c.length)])
    erased = 0

    def without_unused(segment: Segment) -> Segment:
        nonlocal erased
        stays = np.concatenate([used[name][first:][:keys] for name, first, keys in segment.ranges])
        keys = read_keys(plan.dataset, segment)
        left = pc.if_else(stays, keys, pa.scalar(None, keys.type))
        if left.null_count == keys.null_count:
            return segment
        erased += left.null_count - keys.null_count
        name = digest(plan.build, segment.path)
        return segment.model_copy(update=store_segment(plan.dataset, name, segment.ranges, left))

    segments = [*map(without_unused, known.segments)]
    return known.model_copy(update={"segments": segments}), _notes(erased)


def erase_plain(parent: vocabulary.Vocabulary, plan: Plan) -> tuple[str, list[str]]:
    """Store the vocabulary, and return its hash."""
    used = [np.zeros(size, bool) for size in parent.sizes()]
    _mark(plan, used)
    columns, erased = [], 0
    for keys, stays in zip(parent.keys(), used, strict=True):
        erased += int(np.count_nonzero(~stays & (keys != ERASED)))
        columns.append(np.where(stays, keys, ERASED))
    return vocabulary.store(plan.dataset, plan.folder, columns), _notes(erased)


def _mark(plan: Plan, by_place: Sequence[Used | None]) -> None:
    """Mark each id that a kept record has, in the array for its place in the record."""
    head, kept = plan.head, {partition.name for partition in plan.partitions}
    assert head is not None, "Only a drop erases keys."

    def mark(file: dict[str, object]) -> None:
        for rows in read_file(head, file):
            for ids, used in zip(rows.ids.T, by_place, strict=True):
                if used is not None:
                    used[ids] = True

    files = [f for f in head.table(filenames.MANIFEST).to_pylist() if f["partition"] in kept]
    for_each(mark, files, usable_cores())


def _notes(erased: int) -> list[str]:
    return [f"Erased {count(erased, 'key')}. Earlier versions keep theirs until they are vacuumed."]
