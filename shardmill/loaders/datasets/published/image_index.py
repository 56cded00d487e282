"""A compact form of an image manifest: about 50 bytes an image.

A hash is kept as 32 bytes. A path is kept as a number and a template that many images share.
"""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.loaders.cache.tables import SharedTable
from shardmill.loaders.datasets.published.arrow_values import numbers_in
from shardmill.loaders.datasets.published.base import HASHED_AT_ONCE
from shardmill.loaders.order.permutation import Indices
from shardmill.store import filenames
from shardmill.store.images import targets_of
from shardmill.store.records import digest
from shardmill.store.streaming import stream_split
from shardmill.store.versions import Version

LEAST_SHARED_ROWS = 50_000  # A smaller split is not worth a file in the cache.
_REVISION = 1  # Raise this when what is built changes, so that no cache returns the old form.
_MOST_DIGITS = 9  # They fit an int32.
_HASH_IN_NAME = 12  # The digits of its SHA-256 that a shared image's name ends with.


def shared_table(
    version: Version, split: str, build: Callable[..., Iterator[pa.Table]], *arguments: Any
) -> SharedTable:
    """Return the table that `build(version, split, *arguments, scratch)` yields in pieces."""
    tables = [version.build.sha256.get(name) for name in (filenames.MANIFEST, filenames.COLUMNS)]
    key = digest(_REVISION, tables, targets_of(version), split, build.__name__, arguments)
    is_large = version.entry.rows[split] >= LEAST_SHARED_ROWS
    return SharedTable(key if is_large else None, partial(build, version, split, *arguments))


class _Piece(NamedTuple):
    """Views of one batch of the index, which are several times faster to read than Arrow's."""

    hashes: memoryview
    prefix: str  # What every template begins with. It is stored after them.
    templates: pa.Array
    template_of: memoryview
    numbers: memoryview  # In a pack, the images' offsets.
    sizes: memoryview | None  # Only in a pack.
    targets: pa.Array
    labels: memoryview | None  # The same, if each is one number.

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "_Piece":
        def view(column: pa.Array) -> memoryview:
            return numbers_in(column).data

        return cls(
            memoryview(batch["sha256"].buffers()[1]),
            batch["template"].dictionary[-1].as_py(),
            batch["template"].dictionary,
            view(batch["template"].indices),
            view(batch["number"]),
            view(batch["size"]) if "size" in batch.column_names else None,
            targets := batch["target"],
            view(targets) if targets.type == pa.int32() and not targets.null_count else None,
        )


class ImageIndex:
    """Each image's file, hash, origin and target. The target is a label, labels or a caption."""

    def __init__(self, shared: SharedTable) -> None:
        self._shared, self._table = shared, shared.table
        self._pieces = [*map(_Piece.of, self._table.to_batches())]
        self._starts = [0, *accumulate(len(piece.targets) for piece in self._pieces)]

    @classmethod
    def of(cls, version: Version, split: str) -> "ImageIndex":
        return cls(shared_table(version, split, _build_index))

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageIndex, (self._shared,)

    def file(self, index: int) -> tuple[str, str]:
        """Return the key of the file that holds an image, and the image's SHA-256."""
        piece, at = self._find(index)
        sha256 = piece.hashes[32 * at : 32 * at + 32].hex()
        template = piece.prefix + piece.templates[piece.template_of[at]].as_py()
        return template.format(piece.numbers[at], sha256), sha256

    def sha256(self, index: int) -> str:
        piece, at = self._find(index)
        return piece.hashes[32 * at : 32 * at + 32].hex()

    def span(self, index: int) -> tuple[int, int]:
        """Return where a packed image's bytes start and stop."""
        piece, at = self._find(index)
        assert piece.sizes is not None
        return piece.numbers[at], piece.numbers[at] + piece.sizes[at]

    def target(self, index: int) -> Any:
        piece, at = self._find(index)
        return piece.labels[at] if piece.labels else piece.targets[at].as_py()

    def cell(self, column: str, index: int) -> Any:
        return self.file(index)[0] if column == "path" else self._table[column][index].as_py()

    def tar_bounds(self) -> Indices:
        """Return the first image of each tar, and then the number of images."""
        bounds = [[0], self._starts[-1:]]
        for first, piece in zip(self._starts, self._pieces, strict=False):
            is_new = (np.diff(piece.template_of) != 0) | (np.diff(piece.numbers) < 0)
            bounds.append((first + 1 + np.flatnonzero(is_new)).tolist())
            if first and not self._follows_in_its_tar(first):
                bounds.append([first])
        return np.array(sorted(chain(*bounds)), np.int64)

    def fingerprint(self) -> str:
        """Give what `PublishedDataset.fingerprint` would for the hashes as text and the targets."""
        total, firsts = hashlib.sha256(), range(0, len(self._table), HASHED_AT_ONCE)
        for first in firsts:
            chunks = self._table["sha256"].slice(first, HASHED_AT_ONCE).chunks
            hashes = b"".join(c.buffers()[1][32 * c.offset :][: 32 * len(c)] for c in chunks)
            listed = hashes.hex(" ", 32).replace(" ", "', '")
            total.update(f"['{listed}']".encode())
        for first in firsts:
            targets = self._table["target"].slice(first, HASHED_AT_ONCE)
            total.update(repr(targets.to_pylist()).encode())
        return total.hexdigest()[:24]

    def _follows_in_its_tar(self, index: int) -> bool:
        is_same_tar = self.file(index)[0] == self.file(index - 1)[0]
        return is_same_tar and self.span(index) >= self.span(index - 1)

    def _find(self, index: int) -> tuple[_Piece, int]:
        number = bisect_right(self._starts, index) - 1
        return self._pieces[number], index - self._starts[number]


def _build_index(version: Version, split: str, scratch: Path | None) -> Iterator[pa.Table]:
    target, is_packed = next(iter(targets_of(version).values())), version.build.layout == "packed"
    names = ["path", "sha256", target, "partition", "shard", "row", "list_row"]
    names += ["offset", "size"] if is_packed else []
    for rows in stream_split(version, filenames.MANIFEST, split, names, scratch):
        hashes = rows["sha256"].to_pylist()
        if is_packed:
            tars = rows["path"].combine_chunks().dictionary_encode()
            templates = [*map(_escaped, tars.dictionary.to_pylist())]
            where = {"number": rows["offset"], "size": rows["size"].cast(pa.uint32())}
            template_of = tars.indices
        else:
            templates, template_of, numbers = _templates(rows["path"].to_pylist(), hashes)
            where = {"number": numbers}
        prefix = os.path.commonprefix(templates)  # noqa: RUF071 - it need not end with a folder.
        texts = _texts([*(template[len(prefix) :] for template in templates), prefix])
        yield pa.table(
            {
                "sha256": _array(pa.binary(32), len(rows), bytes.fromhex("".join(hashes))),
                "template": pa.DictionaryArray.from_arrays(template_of, texts),
                **where,
                "target": rows[target].cast(pa.int32()) if target == "label" else rows[target],
                **{name: pc.run_end_encode(rows[name]) for name in ("partition", "shard")},
                "row": rows["row"].cast(pa.uint32()),
                "list_row": pc.run_end_encode(rows["list_row"].cast(pa.uint32())),
            }
        )


def _templates(paths: list[str], hashes: list[str]) -> tuple[list[str], pa.Array, pa.Array]:
    """Return format strings for `(number, sha256)`, and each path's format string and number."""
    found: dict[tuple[str, int, bool, str], int] = {}
    template_of, numbers = [], []
    for path, sha256 in zip(paths, hashes, strict=True):
        stem = path.rpartition(".")[0]
        extension = path[len(stem) :]
        if has_hash := stem.endswith("-" + sha256[:_HASH_IN_NAME]):
            stem = stem[: -1 - _HASH_IN_NAME]
        width = min(len(stem) - len(stem.rstrip("0123456789")), _MOST_DIGITS)
        head = stem[: len(stem) - width]
        template_of.append(found.setdefault((head, width, has_hash, extension), len(found)))
        numbers.append(int(stem[-width:]) if width else 0)
    templates = [
        _escaped(head)
        + (f"{{0:0{width}}}" if width else "")
        + (f"-{{1:.{_HASH_IN_NAME}}}" if has_hash else "")
        + _escaped(extension)
        for head, width, has_hash, extension in found
    ]
    first, second = (
        _array(pa.int32(), len(paths), np.array(values, np.int32))
        for values in (template_of, numbers)
    )
    return templates, first, second


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _texts(texts: list[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return _array(pa.string(), len(texts), offsets, b"".join(encoded))


def _array(kind: pa.DataType, length: int, *buffers: Any) -> pa.Array:
    """`pa.array` would import pandas where it is installed, which costs each rank 50 MB."""
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])
