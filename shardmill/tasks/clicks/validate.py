"""Turn a chunk of source rows into values for records, and reject the rows that are faulty."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.click_records import Rows
from shardmill.formats.dense import CLIPPED_TO, dense_features
from shardmill.tasks.clicks import validate_kernels as kernels
from shardmill.tasks.clicks.chunks import Chunk, Lookup
from shardmill.tasks.clicks.rejections import (
    DENSE_IS_FINITE,
    IDS_IN_VOCABULARY,
    LABELS_ARE_BINARY,
    LINES_PARSE,
)
from shardmill.tasks.clicks.rules import UNLABELLED, Rules
from shardmill.tasks.model.parts import Rejection

_UNREADABLE = 255
_CHECKS = {
    _UNREADABLE: LINES_PARSE,
    kernels.BAD_LABEL: LABELS_ARE_BINARY,
    kernels.BAD_DENSE: DENSE_IS_FINITE,
    kernels.BAD_ID: IDS_IN_VOCABULARY,
}
_ANY_ID = 2**63 - 1


def ids_of(chunk: Chunk, rules: Rules, vocabulary: Lookup | None) -> NDArray[np.int64]:
    """Return the ids, with a negative one wherever the source's value is no id."""
    if vocabulary:
        return vocabulary.ids(chunk.keys, len(chunk))
    ids = chunk.ids[:, :0] if rules.ids == "counted" else chunk.ids  # A scan has no ids yet.
    if rules.ids == "modulo":
        return np.asarray(np.maximum(ids, 0), np.int64)
    if ids.dtype.kind == "f":
        ids = np.where((ids == np.floor(ids)) & (np.abs(ids) < 2**62), ids, -1)
    return ids.astype(np.int64, order="C")


def too_low(dense: NDArray[Any], rules: Rules) -> NDArray[np.bool_] | None:
    """Find the values that `clip_dense` raises."""
    if not (rules.clip_dense and rules.dense_log):
        return None
    values = dense.astype(np.float32)
    return np.asarray((values <= -3) & np.isfinite(values))


class Validator:
    """Lists up to `most_listed` rejected rows for each check, and counts the rest."""

    def __init__(self, rules: Rules, vocabulary: Lookup | None, most_listed: int) -> None:
        self._rules, self._vocabulary = rules, vocabulary
        sizes = rules.vocab_sizes or [_ANY_ID] * len(rules.hotness_per_table)
        self._vocab_sizes = np.repeat(np.array(sizes, np.int64), rules.hotness_per_table)
        self._room = dict.fromkeys(_CHECKS, most_listed)
        self.listed: list[Rejection] = []
        self.unlisted: Counter[str] = Counter()

    def good_rows(self, chunk: Chunk) -> tuple[Rows, NDArray[np.bool_], NDArray[np.int64] | None]:
        """Return every row's values, which rows are good, and how many values each had clipped."""
        rules, count, dense, labels = self._rules, len(chunk), chunk.dense, chunk.labels
        low = too_low(dense, rules)
        dense = dense if low is None else np.where(low, CLIPPED_TO, dense)
        with np.errstate(over="ignore"):  # A double past float32's range is rejected below.
            rows = Rows(
                dense_features(dense, log=rules.dense_log),
                ids_of(chunk, rules, self._vocabulary),
                np.zeros(count, "f4") if labels is None else labels.astype("f4"),
            )
        verdicts = np.empty(count, np.uint8)
        # A declared label may be any number, and its reader has checked it.
        checked = rows._replace(labels=np.zeros(count, "f4")) if rules.declared else rows
        kernels.find_faults(*checked, self._vocab_sizes, verdicts)
        if (unreadable := chunk.unreadable) is not None:
            verdicts[unreadable] = _UNREADABLE
        if verdicts.any():
            self._list(chunk, rows, verdicts)
        if labels is None:
            rows.labels[:] = UNLABELLED
        return rows, verdicts == kernels.GOOD, None if low is None else low.sum(axis=1)

    def _list(self, chunk: Chunk, rows: Rows, verdicts: NDArray[np.uint8]) -> None:
        for verdict, check in _CHECKS.items():
            bad = np.flatnonzero(verdicts == verdict)
            shown = bad[: self._room[verdict]].tolist()
            self._room[verdict] -= len(shown)
            self.unlisted += Counter({check: len(bad) - len(shown)})
            self.listed += [
                Rejection(chunk.first_row + at, None, check, self._reason(verdict, chunk, rows, at))
                for at in shown
            ]

    def _reason(self, verdict: int, chunk: Chunk, rows: Rows, at: int) -> str:
        if verdict == _UNREADABLE:
            return chunk.why_unreadable(at)
        if verdict == kernels.BAD_LABEL and chunk.labels is not None:
            label = chunk.labels[at]
            other = "float32" if label.dtype.kind == "i" else "int32"
            is_one = label.dtype.itemsize == 4 and label.view(other) == 1
            hint = f" (it is 1 if read as {other})" if is_one else ""
            return f"{chunk.place(at, 'label')} has {label}, not 0 or 1{hint}"
        if verdict == kernels.BAD_DENSE:
            column = int(np.argmin(np.isfinite(rows.dense[at])))
            added, logged = self._rules.dense_add or 0, self._rules.dense_log
            value = f"log(x + {3 + added})" if logged else "it"
            found = chunk.dense[at, column] - added
            return (
                f"{chunk.place(at, 'dense')} has {found} in column "
                f"{column}, so {value} is not finite"
            )
        column = int(np.argmax((rows.ids[at] < 0) | (rows.ids[at] >= self._vocab_sizes)))
        found, size = chunk.ids[at, column], self._vocab_sizes[column]
        fits_unsigned = found.dtype == np.int32 and found.view(np.uint32) < size
        return (
            f"{chunk.place(at, 'categorical')} has {found} in column {column}, whose ids run from 0"
            + ("" if size == _ANY_ID else f" to {size - 1}")
            + (" (it is one of them if read as uint32)" if fits_unsigned else "")
        )
