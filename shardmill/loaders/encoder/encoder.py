"""The encoder, which uses the same code on a row as the publish did."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import SourceError, UsageError
from shardmill._words import some
from shardmill.features.declared import RawRows
from shardmill.features.id_columns import FIRST_ID, UNKNOWN_ID
from shardmill.features.numbering import Numbering
from shardmill.features.schema import ClickSchema
from shardmill.formats.delimited import column_name
from shardmill.loaders.encoder import criteo
from shardmill.loaders.encoder.rows import as_columns
from shardmill.loaders.encoder.stored import Stored, id_columns_of, to_file
from shardmill.storage.locations import Location, open_storage
from shardmill.store import filenames

Encoded = tuple[NDArray[np.float32], NDArray[np.int64]]

_IDS_AT_ONCE = 2**17  # So many stay in the CPU's cache.


class Encoder:
    """Turns raw rows into the arrays that the loader gives for them. `open_encoder` makes one.

    Attributes:
        version: The number of the version whose encoding this is.
        metadata: That version's metadata.json.
    """

    def __init__(self, stored: Stored, unknown: int | None) -> None:
        self._stored, self._unknown = stored, unknown
        self.version, self.metadata = stored.version, stored.metadata
        self._ids, declared = self.metadata["rules"]["ids"], self.metadata.get("schema")
        if unknown is not None and (self._ids != "vocabulary" or type(unknown) is not int):
            raise UsageError(
                f"`unknown` is {unknown!r}. It is a whole number, and only for a vocabulary that "
                "reserves no id for unknown keys."
            )
        self._schema = ClickSchema.model_validate(declared) if declared else None
        self._numbering = Numbering(id_columns_of(self.metadata))
        self._pick = lru_cache(16)(partial(_pick, self._schema) if self._schema else criteo.pick)
        self._widths = [
            self.metadata["features"][name]["length"] for name in ("den_fea", "spa_fea")
        ]
        self._load_kernels()

    def __repr__(self) -> str:
        return (
            f"<Encoder of version {self.version}: {self._widths[0]} dense, {self._widths[1]} ids>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("An encoder maps a file. Call open_encoder in each process instead.")

    def encode(self, rows: Any) -> Encoded:
        """Encode raw rows. They need no label and no carried column, and may have other columns.

        Args:
            rows: An Arrow table, a DataFrame, a dict of lists or a list of dicts.

        Returns:
            `dense`, float32 of [rows, dense values], and `category`, int64 of [rows, ids].

        Raises:
            SourceError: A column is missing, or a cell is one that a publish would reject.

        Example:
            dense, category = encoder.encode([{"price": 9.5, "country": "NA"}])
        """
        columns, count = as_columns(rows, self._pick)
        step = max(_IDS_AT_ONCE // max(self._widths[1], 16), 1)
        if 0 < count <= step:
            return self._encode(columns, count, 0)
        dense = np.empty((count, self._widths[0]), np.float32)
        ids = np.empty((count, self._widths[1]), np.int64)
        for at in range(0, count, step):
            own = {name: column.slice(at, step) for name, column in columns.items()}
            dense[at : at + step], ids[at : at + step] = self._encode(
                own, min(step, count - at), at
            )
        return dense, ids

    def save(self, path: Location) -> None:
        """Write the encoder as one file, at a path or URL, which `open_encoder` maps.

        A file that is there is replaced at once. The encoders that have it open keep the old one.
        """
        folder, name = posixpath.split((file := open_storage(os.fspath(path))).root)
        to_file(self._stored, storage := open_storage(file.locate(folder)), name)
        if storage.is_local:
            with suppress(OSError):  # Another writer is using it.
                os.rmdir(storage.url(filenames.TEMPORARY))

    def _encode(self, columns: Mapping[str, pa.Array], rows: int, first_row: int) -> Encoded:
        def fail(row: int, problem: str) -> SourceError:
            return SourceError(f"Row {first_row + row} {problem}. Correct the row, or drop it.")

        numbering, table = self._numbering, self._stored.table
        if self._schema:
            raw = RawRows(self._schema, columns, rows, "The table")
            dense, texts = raw.dense(), raw.keys()
            if raw.faults:
                raise fail(*min(raw.faults.items()))
            if not texts:
                return dense, np.empty((rows, 0), np.int64)
            return dense, numbering.ids(numbering.keys(texts, rows), rows, table)
        dense, keys = criteo.dense_and_keys(columns, rows, self.metadata, fail)
        if self._ids in ("source", "modulo"):
            return dense, np.maximum(keys, 0, order="C")
        is_plain = self._ids == "vocabulary"
        ids = numbering.ids(numbering.keys(keys, rows, empty_is_a_key=is_plain), rows, table)
        if not is_plain:
            return dense, ids
        is_unknown = ids == UNKNOWN_ID
        if self._unknown is None and is_unknown.any():
            row, column = np.argwhere(is_unknown)[0].tolist()
            name, cells = list(columns.items())[self._widths[0] + column]
            raise SourceError(
                f"Row {first_row + row} has {cells[row].as_py()!r} for {name}, which the "
                "vocabulary lacks, and it reserves no id for unknown keys. Give `unknown=ID` to "
                "open_encoder, or publish with `min_count=1`."
            )
        return dense, np.where(is_unknown, self._unknown or 0, ids - FIRST_ID)

    def _load_kernels(self) -> None:
        """Load them now, so that the first request does not wait."""
        if self._schema:
            self._encode({}, 1, 0)
            return
        numbering, keys = self._numbering, np.zeros((1, self._widths[1]), np.int64)
        numbering.ids(numbering.keys(keys, 1), 1, self._stored.table)
        dense = [(f"I{n}", pa.array([0])) for n in range(self._widths[0])]
        rules = self.metadata["rules"] | {"modulo": 2, "dense_missing": 0, "dense_add": 0}
        columns = dict([*dense, ("C", pa.array(["00000000"]))])
        criteo.dense_and_keys(columns, 1, self.metadata | {"rules": rules}, lambda *_: ValueError())


def _pick(schema: ClickSchema, names: tuple[str, ...]) -> dict[str, int]:
    places = {column_name(name): at for at, name in enumerate(names)}
    found = {}
    for entry in (*schema.dense, *schema.categorical):
        at = names.index(entry.name) if entry.name in names else places.get(column_name(entry.name))
        if at is not None:
            found[entry.name] = at
        elif not entry.optional:
            raise SourceError(
                f"There is no column {entry.name}. The columns are: {some(names, shown=50)}. "
                "Add it, with None for its empty cells."
            )
    return found
