"""Views of click logs, which store a count for each block and nothing for a row.

Which rows a view has in a block is worked out again whenever the block is read. The counts give the
view its length, and lead from an index to its block. They come from one pass over the files, which
a host's ranks share and cache by file, so a later version costs only its new files.
"""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill._threads import for_each, usable_cores
from shardmill.loaders.datasets.views.columns import exact_key, lots, matches, names_in
from shardmill.loaders.datasets.views.kind import Kind
from shardmill.loaders.datasets.views.selections import (
    ByBlock,
    Mask,
    Selection,
    edges_of,
    run_of,
)
from shardmill.loaders.datasets.views.weights import RowWeights, RunWeights, Weights
from shardmill.loaders.order.draws import Floats, uniform
from shardmill.loaders.order.permutation import Indices, key_of
from shardmill.loaders.ranks import ranks_on_this_host
from shardmill.storage.retries import with_retries
from shardmill.store.manifest import read_split
from shardmill.store.records import digest
from shardmill.store.schema import Schema

Test = Callable[[Indices], Mask]  # Says which of some rows of the split to keep.

_BLOCKS_AT_ONCE = 16
_REMOTE_THREADS = 8
_ANNOUNCED_ROWS = 10**8


class Clicks(Kind):
    needs_whole_blocks = True

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        columns = ["partition", "shard", "row", "sha256"]
        self._files = with_retries(lambda: read_split(self.version, self.split, columns))
        self._carried = Schema(columns=tuple(self.version.build.columns or ())).names("carried")
        self._block_rows, file_rows, _ = dataset.cheap_runs
        self._first_rows = edges_of(file_rows)
        self._first_blocks = edges_of(-(-file_rows // self._block_rows))
        shards = zip(*self._files.select(columns[:2]).to_pydict().values(), strict=True)
        self._shard_keys = np.array([key_of(*shard) for shard in shards], np.uint64)
        self._to_source = np.array(self._files["row"].to_pylist()) - self._first_rows[:-1]

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys(["label", "partition", *self._carried])]

    def read(self, selection: Selection, names: Sequence[str]) -> pa.Table:
        indices, back = _in_stored_order(selection)
        parts = [
            self._table(selection.rows(part), names) for part in self._pieces(selection, indices)
        ]
        return pa.concat_tables(parts) if back is None else pa.concat_tables(parts).take(back)

    def partitions(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for name, count in zip(
            self._files["partition"].to_pylist(), np.diff(self._first_rows).tolist(), strict=True
        ):
            rows[name] = rows.get(name, 0) + count
        return rows

    def filter(self, selection: Selection, expression: pc.Expression) -> Selection:
        exact = exact_key(expression)
        test = partial(self._matches, expression, names_in(expression, self.names))
        if selection.edges is None:
            return self.masked(selection, self._mask(selection, test))
        counts = self._counts(selection, test, exact)
        # A saved state goes by the text and the counts, since `exact` changes with Arrow's version.
        kept = ByBlock(selection, counts, str(expression), partial(_passing, selection, test, True))
        kept.file_key = digest(selection.file_key, exact)
        return kept

    def holdout(
        self, selection: Selection, fraction: float, key: int, by: str | None
    ) -> tuple[Selection, Selection]:
        test, rule = partial(self._is_held, fraction, key, by), digest(fraction, key, by)
        if selection.edges is None:
            held = self._mask(selection, test)
            return self.masked(selection, ~held), self.masked(selection, held)
        counts = self._counts(selection, test, rule)
        others = np.diff(selection.edges) - counts
        return (
            ByBlock(selection, others, f"not {rule}", partial(_passing, selection, test, False)),
            ByBlock(selection, counts, rule, partial(_passing, selection, test, True)),
        )

    def downsample(self, selection: Selection, rate: float, key: int) -> Selection:
        if selection.edges is None:
            kept = self._mask(
                selection, lambda at: self._is_click(at) | (self._lots(at, key) < rate)
            )
            return self.masked(selection, kept)
        clicks = self._clicks(selection)
        # A block's quota is rounded up or down by lot, so each negative's chance is exactly `rate`.
        assert self.whole.edges is not None
        rounding = self._lots(self.whole.edges[:-1], key_of("rounding", key))
        quotas = ((np.diff(selection.edges) - clicks) * rate + rounding).astype(np.int64)
        pick = partial(self._downsampled, selection, key)
        return _WithAllClicks(selection, clicks + quotas, digest("downsample", rate, key), pick)

    def balanced(self, selection: Selection) -> tuple[Selection, Weights]:
        if selection.edges is None:
            is_click = self._mask(selection, self._is_click)
            totals = self._both_classes(np.bincount(is_click, minlength=2))
            return selection, RowWeights(is_click.view(np.uint8), 1 / totals)
        # With each block's clicks moved to its end, the counts alone tell every index's label.
        # So an epoch can be drawn before anything is read.
        rows, clicks = np.diff(selection.edges), self._clicks(selection)
        counts = np.stack([rows - clicks, clicks], axis=1)
        shares = counts / self._both_classes(counts.sum(axis=0))
        by_label = ByBlock(selection, rows, "by label", partial(self._by_label, selection))
        return by_label, RunWeights(edges_of(counts.ravel()), shares.ravel())

    def _both_classes(self, totals: Indices) -> Indices:
        if not totals.all():
            raise UsageError(
                f"These rows of {self.dataset!r} have {totals[1]:,} clicks and {totals[0]:,} "
                "others, so there is nothing to balance. Select rows that have both."
            )
        return totals

    def _table(self, rows: Indices, names: Sequence[str]) -> pa.Table:
        found: dict[str, Any] = {}
        if "partition" in names:
            found["partition"] = self._files["partition"].take(run_of(self._first_rows, rows))
        if (carried := [name for name in names if name in self._carried]) or "label" in names:
            self.dataset.read_ahead(rows)
            decoded, values = self.dataset._gather(rows, carried)
            found |= {"label": decoded.labels, **values}
        return pa.table({name: found[name] for name in names})

    def _is_click(self, rows: Indices) -> Mask:
        self.dataset.read_ahead(rows)
        return np.asarray(self.dataset._gather(rows, [])[0].labels > 0)

    def _matches(self, expression: pc.Expression, names: list[str], rows: Indices) -> Mask:
        return matches(expression, self._table(rows, names), len(rows), self.dataset, self.names)

    def _is_held(self, fraction: float, key: int, by: str | None, rows: Indices) -> Mask:
        if by is None:
            return self._lots(rows, key) < fraction
        return lots(self._table(rows, [by])[by], key, by) < fraction

    def _lots(self, rows: Indices, key: int) -> Floats:
        """Give each row a number in [0, 1). A row has no id, so its place in the source is used."""
        files = run_of(self._first_rows, rows)
        return uniform(rows + self._to_source[files], self._shard_keys[files] ^ key)

    def _downsampled(self, selection: Selection, key: int, block: int, count: int) -> Indices:
        rows = _rows_in(selection, block, block + 1)
        lots = np.where(self._is_click(rows), -1, self._lots(rows, key))
        return np.sort(np.argpartition(lots, count - 1)[:count])

    def _by_label(self, selection: Selection, block: int, count: int) -> Indices:
        return np.argsort(self._is_click(_rows_in(selection, block, block + 1)), kind="stable")

    def _clicks(self, selection: Selection) -> Indices:
        """Count the clicks in each block."""
        while isinstance(selection, _WithAllClicks) and selection.parent:
            selection = selection.parent
        if selection.file_key != self.whole.file_key:
            return self._counts(selection, self._is_click, "clicks")
        columns = ["block_rows", "block_clicks"]
        stored = with_retries(lambda: read_split(self.version, self.split, columns))

        def known(file: int) -> Indices | None:
            if not (cell := stored["block_clicks"][file]).is_valid:
                return None  # An older release published this file.
            stride = self._block_rows // stored["block_rows"][file].as_py()
            return np.add.reduceat(cell.values.to_numpy(), np.arange(0, len(cell), stride))

        return self._counts(selection, self._is_click, "clicks", known)

    def _counts(
        self,
        selection: Selection,
        test: Test,
        rule: str,
        known: Callable[[int], Indices | None] = lambda file: None,
    ) -> Indices:
        """Count the rows that pass in each block, unless a file's counts are `known`.

        `rule` identifies the test.
        """
        edges, firsts = selection.edges, self._first_blocks
        assert edges is not None
        counts = np.zeros(len(edges) - 1, np.int64)
        files = np.flatnonzero(np.diff(edges[firsts]))

        def count_file(file: int) -> NDArray[Any]:
            if selection.size >= _ANNOUNCED_ROWS and not announced:
                announced.append(file)
                logging.getLogger("shardmill.loaders").warning(
                    "Counting a view's rows in up to %s files of %s. This host does it only once.",
                    f"{len(files):,}",
                    self.version.ref,
                )
            found = []
            for first in range(firsts[file], firsts[file + 1], _BLOCKS_AT_ONCE):
                stop = min(first + _BLOCKS_AT_ONCE, firsts[file + 1])
                rows = _rows_in(selection, first, stop)
                passed = edges_of(test(rows) if len(rows) else rows)
                found.append(np.diff(passed[edges[first : stop + 1] - edges[first]]))
            return np.concatenate(found).astype(np.int32)

        def fill(file: int) -> None:
            if (found := known(file)) is None:
                entry = self._files.slice(file, 1).to_pylist()
                what = [entry, self._block_rows, selection.file_key, rule]
                found = self.remembered(what, partial(count_file, file))
            counts[firsts[file] : firsts[file + 1]] = found

        announced: list[int] = []
        cores = max(usable_cores() // ranks_on_this_host(), 1)
        threads = min(cores, _REMOTE_THREADS) if self.version.storage.is_local else _REMOTE_THREADS
        # In an order of this process's own, so that the ranks seldom wait for each other's file.
        for_each(fill, np.random.default_rng(os.getpid()).permutation(files).tolist(), threads)
        return counts

    def _mask(self, selection: Selection, test: Test) -> Mask:
        """Test every row of a selection that is out of order, and so has an index for each row."""
        indices, back = _in_stored_order(selection)
        parts = self._pieces(selection, indices)
        return np.concatenate([test(selection.rows(part)) for part in parts])[back]

    def _pieces(self, selection: Selection, indices: Indices) -> list[Indices]:
        """Cut indices that are in stored order, so that a piece needs few blocks in memory."""
        assert self.whole.edges is not None
        blocks = run_of(self.whole.edges, selection.near(indices))
        return np.split(indices, np.flatnonzero(np.diff(blocks // _BLOCKS_AT_ONCE)) + 1)


class _WithAllClicks(ByBlock):
    """It has the same clicks as its parent, so they need not be counted again."""


def _in_stored_order(selection: Selection) -> tuple[Indices, Indices | None]:
    """Return the indices sorted by their rows, and what undoes that if it moved any."""
    indices = np.arange(selection.size)
    if selection.edges is not None:
        return indices, None
    indices = np.argsort(selection.near(indices), kind="stable")
    return indices, np.argsort(indices)


def _rows_in(selection: Selection, first_block: int, stop_block: int) -> Indices:
    assert selection.edges is not None
    return selection.rows(np.arange(selection.edges[first_block], selection.edges[stop_block]))


def _passing(selection: Selection, test: Test, answer: bool, block: int, count: int) -> Indices:
    return np.flatnonzero(test(_rows_in(selection, block, block + 1)) == answer)
