"""Bring the rows that an earlier version stored up to date for the next one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.store.corrections import Corrections
from shardmill.store.images import identified
from shardmill.store.manifest import REMOVED, carried_in, with_carried, with_columns
from shardmill.tasks.images.carried import conformed
from shardmill.tasks.images.corrections import LABEL_COLUMNS, relabelled, removal
from shardmill.tasks.images.labels import source_labels
from shardmill.tasks.images.layouts.base import MANIFEST
from shardmill.tasks.model.parts import Earlier, PartRows, Rejection, Span


@dataclass(frozen=True)
class Revision:
    corrections: Corrections
    carried: pa.Schema
    is_multi_label: bool
    is_packed: bool  # Then the files hold labels and columns too.

    def of(self, span: Span, shard: PartRows, dropped: Sequence[Rejection]) -> Earlier | None:
        """Return None if a row that was dropped as leaked is wanted again."""
        before = shard.between(span.start, span.stop)
        if (rows := before.dropping(dropped)) is None:
            return None
        rows = self._without_removed(PartRows(identified(rows.files), rows.rejected))
        files = self._relabelled(rows.files)
        has_same_data = files is rows.files
        if not carried_in(files).schema.equals(self.carried):
            carried = conformed(carried_in(files), self.carried, span.shard)
            files, has_same_data = with_carried(files, carried), False
        has_same_files = len(files) == len(before.files) and (has_same_data or not self.is_packed)
        if not has_same_files:  # Its packs, if it has any, must be written again.
            files = with_columns(files, {"pack_sha256": pa.nulls(len(files), pa.string())})
        return Earlier(PartRows(files, rows.rejected), has_same_files)

    def lacks_images(self, rows: PartRows) -> bool:
        """Tell whether some image is left out that is no longer removed."""
        removed = self.corrections.removed
        return any(item.check == REMOVED and item.id not in removed for item in rows.rejected)

    def _without_removed(self, rows: PartRows) -> PartRows:
        files, removed = rows.files, self.corrections.removed
        ids = files["id"].to_pylist() if removed else []
        if not (gone := [at for at, id in enumerate(ids) if id in removed]):
            return rows
        labels, numbers = source_labels(files, self.is_multi_label), files["row"].to_numpy()
        more = [removal(int(numbers[at]), int(labels[at]), ids[at]) for at in gone]
        kept = files.take(np.delete(np.arange(len(files)), gone))
        return PartRows(kept, sorted([*rows.rejected, *more]))

    def _relabelled(self, files: pa.Table) -> pa.Table:
        wanted = self.corrections.labels
        ids = files["id"].to_pylist() if wanted else []
        if files["source_labels"].null_count == len(files) and wanted.keys().isdisjoint(ids):
            return files
        old = files.select(LABEL_COLUMNS).to_pylist()
        new = [
            relabelled(entry, wanted.get(id), self.is_multi_label)
            for entry, id in zip(old, files["id"].to_pylist(), strict=True)
        ]
        schema = pa.schema(map(MANIFEST.field, LABEL_COLUMNS))
        return files if new == old else with_columns(files, pa.Table.from_pylist(new, schema))
