"""corrections.parquet: the images that were relabelled or removed. Each version hands it on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from shardmill.store import filenames
from shardmill.store.manifest import encode_table
from shardmill.store.records import digest
from shardmill.store.versions import Version

# A label is a class's number and its name, since a later source may number its classes anew.
Label = tuple[int, str]

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "removed": pa.bool_(),
        "labels": pa.list_(pa.int64()),
        "class_names": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Corrections:
    removed: frozenset[str] = frozenset()
    labels: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)  # By id.

    @classmethod
    def of(cls, version: Version | None) -> "Corrections":
        if version is None or filenames.CORRECTIONS not in version.own_documents:
            return cls()
        rows = version.table(filenames.CORRECTIONS).to_pylist()
        return cls(
            frozenset(row["id"] for row in rows if row["removed"]),
            {
                row["id"]: tuple(zip(row["labels"], row["class_names"], strict=True))
                for row in rows
                if row["labels"] is not None
            },
        )

    @cached_property
    def ids(self) -> frozenset[str]:
        return self.removed.union(self.labels)

    @cached_property
    def digest(self) -> str:
        return digest(sorted(self.removed), dict(self.labels)) if self.ids else ""

    def missing_from(self, other: "Corrections") -> set[str]:
        """Return the ids whose corrections `other` does not have."""
        relabelled = (id for id, labels in self.labels.items() if other.labels.get(id) != labels)
        return {*(self.removed - other.removed), *relabelled}

    def encode(self) -> bytes:
        ids = sorted(self.ids)
        labels = [*map(self.labels.get, ids)]
        halves = ([own and [label[at] for label in own] for own in labels] for at in (0, 1))
        return encode_table(pa.table([ids, [id in self.removed for id in ids], *halves], _SCHEMA))
