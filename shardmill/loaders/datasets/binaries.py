"""Batches straight from Criteo's split binaries, without publishing them."""

import warnings
from operator import index as as_index
from typing import Any, SupportsIndex

import numpy as np

from shardmill._errors import SourceError, UsageError
from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.storage.locations import Location, open_file
from shardmill.storage.retries import with_retries

_COLUMNS = (1, 13, 26)  # Of Criteo's label, dense and category files.


class BinaryDataset:
    """Batches from Criteo's three binary files, indexed by step.

    A batch is `((dense float32 [B, 13], category int64 [B, 26]), label float32 [B, 1])`. At step
    i, rank r reads `batch_size` rows, starting at row `(i * global_size + r) * batch_size`.

    Args:
        label_bin, dense_bin, category_bin: The files' paths or URLs.
        batch_size: The rows in one rank's batch.
        drop_last: If False, the ranks share the remaining rows in one more step, unless that
            would leave a rank with no row.
        global_rank, global_size: This rank, and the number of ranks.
        prefetch: How many of the following steps are read in the background.
        label_raw_type, dense_raw_type, category_raw_type: The files' NumPy or TensorFlow types.
        log: Whether to return log(x + 3) for each dense value x.

    Raises:
        SourceError: A file is missing, or the files hold different numbers of rows.
        UsageError: The batch size, prefetch or rank is out of range.

    Example:
        data = BinaryDataset("label.bin", "dense.bin", "category.bin", batch_size=8192)
        (dense, category), label = data[0]
    """

    def __init__(
        self,
        label_bin: Location,
        dense_bin: Location,
        category_bin: Location,
        batch_size: int = 1,
        drop_last: bool = True,
        global_rank: int = 0,
        global_size: int = 1,
        prefetch: int = 1,
        label_raw_type: Any = np.int32,
        dense_raw_type: Any = np.int32,
        category_raw_type: Any = np.int32,
        log: bool = True,
    ) -> None:
        if batch_size < 1 or prefetch < 0:
            raise UsageError("Give a batch_size of 1 or more, and a prefetch of 0 or more.")
        if not 0 <= global_rank < global_size:
            raise UsageError(
                f"global_rank is {global_rank} and global_size is {global_size}. "
                "Give 0 <= global_rank < global_size."
            )
        self._files = [open_file(path) for path in (label_bin, dense_bin, category_bin)]
        self._types = [
            np.dtype(getattr(kind, "as_numpy_dtype", kind))  # TensorFlow's types have it.
            for kind in (label_raw_type, dense_raw_type, category_raw_type)
        ]
        self._row_bytes = [t.itemsize * n for t, n in zip(self._types, _COLUMNS, strict=True)]
        self._batch_size, self._rank, self._ranks = batch_size, global_rank, global_size
        self._prefetch, self._log = prefetch, log
        self._ahead: PrefetchCache[int, Any] = PrefetchCache(prefetch + 1)

        self._whole_steps, self._rest = divmod(self._rows(), batch_size * global_size)
        if not drop_last and 0 < self._rest < global_size:
            warnings.warn(
                f"The last {self._rest} rows are dropped: {global_size} ranks cannot share them.",
                stacklevel=2,
            )
        for storage, file in self._files:  # The first read lets later ones notice any rewrite.
            if storage.is_local:
                storage.read_range(file.key, 0, min(file.size, 1), file.stamp)
        self._steps = self._whole_steps + (not drop_last and self._rest >= global_size)

    def __len__(self) -> int:
        return self._steps

    def __repr__(self) -> str:
        return f"BinaryDataset({self._files[0][0].root!r}, batch_size={self._batch_size})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        if not -self._steps <= (step := as_index(index)) < self._steps:
            raise IndexError(f"{self!r} has {self._steps:,} steps, so there is no {step}.")
        step %= self._steps
        batch = self._ahead.take(step, self._read)
        self._ahead.start(range(step + 1, min(step + 1 + self._prefetch, self._steps)), self._read)
        return batch

    def _rows(self) -> int:
        sizes = [
            (storage.root, file.size // row_bytes, file.size % row_bytes)
            for (storage, file), row_bytes in zip(self._files, self._row_bytes, strict=True)
        ]
        witness, rows, _ = sorted(sizes, key=lambda size: size[1])[1]  # Trust the median.
        for url, whole, rest in sizes:
            if (whole, rest) != (rows, 0):
                extra = f" and {rest} bytes" if rest else ""
                versus = "" if url == witness else f" but {witness} holds {rows:,}"
                raise SourceError(
                    f"{url} holds {whole:,} rows{extra}{versus}. The file is probably cut short, "
                    "or its raw type is wrong: copy it again, or correct the type."
                )
        return int(rows)

    def _read(self, step: int) -> Any:
        from shardmill.formats.dense import dense_features  # Numba loads slowly.

        each, extra = (
            (self._batch_size, 0) if step < self._whole_steps else divmod(self._rest, self._ranks)
        )
        start = step * self._batch_size * self._ranks + self._rank * each + min(self._rank, extra)
        rows = each + (self._rank < extra)
        labels, dense, ids = (self._column(number, start, rows) for number in range(3))
        return (dense_features(dense, log=self._log), ids.astype(np.int64)), labels.astype("f4")

    def _column(self, number: int, start: int, rows: int) -> Any:
        (storage, file), size = self._files[number], self._row_bytes[number]
        span = start * size, (start + rows) * size
        data = with_retries(lambda: storage.read_range(file.key, *span, file.stamp))
        return np.frombuffer(data, self._types[number]).reshape(rows, -1)
