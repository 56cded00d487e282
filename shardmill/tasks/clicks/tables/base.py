"""What a file of named columns provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage


class RawBatch(NamedTuple):
    columns: pa.RecordBatch
    errors: Mapping[int, str] = {}  # The rows whose cells cannot be told apart, and why.
    lines: NDArray[np.int64] | None = None  # Each row's line, from 1 at the start of the range.
    lines_passed: int = 0


@dataclass(frozen=True)
class RawTable(ABC):
    """It may be pickled, and read on another machine."""

    storage: Storage
    file: FileInfo
    columns: pa.Schema

    is_text: ClassVar[bool] = False  # If so, its ranges are bytes and its columns have no types.

    @property
    def url(self) -> str:
        return self.storage.url(self.file.key)

    @property
    def has_decimal_comma(self) -> bool:
        return False

    @abstractmethod
    def ranges(self) -> list[tuple[int, int]]: ...

    @abstractmethod
    def batches(self, start: int, stop: int, names: Sequence[str], rows: int) -> Iterator[RawBatch]:
        """Read these columns of a range, up to `rows` at a time."""

    @abstractmethod
    def reads(self, start: int, stop: int, names: Sequence[str]) -> tuple[int, int]:
        """Estimate the requests and bytes that `batches` takes."""

    def type_of(self, name: str) -> pa.DataType:
        """Return the type that the column's cells have, or seem to have."""
        return self.columns.field(name).type

    def find(self, wanted: str) -> str | None:
        """Return the file's own name of a column. Letter case and spaces may differ."""
        names = self.columns.names
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if column_name(name) == column_name(wanted)]
        if len(found) > 1:
            raise SourceError(f"{self.url} has the column {wanted} twice. Rename or remove one.")
        return found[0] if found else None
