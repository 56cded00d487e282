"""From a chunk of source rows to the rows that may be published, and why the others may not."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.click_records import Rows
from shardmill.formats.dense import dense_features
from shardmill.tasks.clicks import validate_kernels as screen
from shardmill.tasks.clicks.rules import CLIPPED_TO, ID_COLUMNS, UNLABELLED, Chunk, Rules
from shardmill.tasks.clicks.schema import (
    DENSE_IS_FINITE,
    IDS_IN_VOCABULARY,
    LABELS_ARE_BINARY,
    LINES_PARSE,
)
from shardmill.tasks.model.kind import Rejection

if TYPE_CHECKING:
    from shardmill.tasks.clicks.vocabulary import Vocabulary

_UNREADABLE = 255
_CHECKS = {
    _UNREADABLE: LINES_PARSE,
    screen.BAD_LABEL: LABELS_ARE_BINARY,
    screen.BAD_DENSE: DENSE_IS_FINITE,
    screen.BAD_ID: IDS_IN_VOCABULARY,
}
_ANY_ID = 2**63 - 1


def ids_of(chunk: Chunk, rules: Rules, vocabulary: "Vocabulary | None") -> NDArray[np.int64]:
    """Negative where the source's is not an id."""
    ids = chunk.ids
    if vocabulary:
        return vocabulary.ids(ids)
    if rules.ids == "modulo":
        return np.asarray(np.maximum(ids, 0), np.int64)
    if ids.dtype.kind == "f":
        ids = np.where((ids == np.floor(ids)) & (np.abs(ids) < 2**62), ids, -1)
    return ids.astype(np.int64, order="C")


def too_low(dense: NDArray[Any], rules: Rules) -> NDArray[np.bool_] | None:
    """The values that --clip-dense raises."""
    if not (rules.clip_dense and rules.dense_log):
        return None
    values = dense.astype(np.float32)
    return np.asarray((values <= -3) & np.isfinite(values))


class Sieve:
    def __init__(self, rules: Rules, vocabulary: "Vocabulary | None", most_listed: int) -> None:
        self._rules, self._vocabulary = rules, vocabulary
        self._vocab_sizes = rules.by_id(rules.vocab_sizes or [_ANY_ID] * ID_COLUMNS)
        self._room = dict.fromkeys(_CHECKS, most_listed)
        self.listed: list[Rejection] = []
        self.unlisted: Counter[str] = Counter()

    def good_rows(self, chunk: Chunk) -> tuple[Rows, NDArray[np.bool_], NDArray[np.int64] | None]:
        """Every row; which are good; and how many of each one's values were clipped."""
        rules, count = self._rules, len(chunk.ids)
        low = too_low(chunk.dense, rules)
        dense = chunk.dense if low is None else np.where(low, CLIPPED_TO, chunk.dense)
        with np.errstate(over="ignore"):  # A double past float32's range is rejected below.
            rows = Rows(
                dense_features(dense, log=rules.dense_log),
                ids_of(chunk, rules, self._vocabulary),
                np.zeros(count, "f4") if chunk.labels is None else chunk.labels.astype("f4"),
            )
        verdicts = np.empty(count, np.uint8)
        screen.screen(*rows, self._vocab_sizes, verdicts)
        if chunk.unreadable is not None:
            verdicts[chunk.unreadable] = _UNREADABLE
        if verdicts.any():
            self._list(chunk, rows, verdicts)
        if chunk.labels is None:
            rows.labels[:] = UNLABELLED
        return rows, verdicts == screen.GOOD, None if low is None else low.sum(axis=1)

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
        if verdict == screen.BAD_LABEL and chunk.labels is not None:
            label = chunk.labels[at]
            other = "float32" if label.dtype.kind == "i" else "int32"
            is_one = label.dtype.itemsize == 4 and label.view(other) == 1
            hint = f" (it is 1 if read as {other})" if is_one else ""
            return f"{chunk.place(at, 0)} has {label}, not 0 or 1{hint}"
        if verdict == screen.BAD_DENSE:
            column = int(np.argmin(np.isfinite(rows.dense[at])))
            added, logged = self._rules.dense_add or 0, self._rules.dense_log
            value = f"log(x + {3 + added})" if logged else "it"
            found = chunk.dense[at, column] - added
            return f"{chunk.place(at, 1)} has {found} in column {column}, so {value} is not finite"
        column = int(np.argmax((rows.ids[at] < 0) | (rows.ids[at] >= self._vocab_sizes)))
        found, size = chunk.ids[at, column], self._vocab_sizes[column]
        fits_unsigned = found.dtype == np.int32 and found.view(np.uint32) < size
        return (
            f"{chunk.place(at, 2)} has {found} in column {column}, whose ids run from 0"
            + ("" if size == _ANY_ID else f" to {size - 1}")
            + (" (it is one of them if read as uint32)" if fits_unsigned else "")
        )
