"""How each categorical column gets its ids, where the ids 0 and 1 are reserved."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from shardmill.features.schema import Categorical

EMPTY_ID = 0  # An empty cell, or the padding of a list.
UNKNOWN_ID = 1  # A key that is rare, or that was not counted.
FIRST_ID = 2


class IdColumn(BaseModel, frozen=True, defer_build=True):
    name: str
    length: int
    vocabulary: str  # The column whose ids it has: itself, unless it shares another's.
    hash: int | None = None  # If set, its keys are hashed into this many ids, and not counted.
    min_count: int = 1

    def size(self, sizes: Mapping[str, int]) -> int:
        """Count its ids, the reserved ones included, given those of each vocabulary."""
        return FIRST_ID + self.hash if self.hash else sizes[self.vocabulary]


def id_columns(
    entries: Sequence[Categorical], min_count: int, min_counts: Mapping[str, int]
) -> list[IdColumn]:
    """A count in `min_counts` comes before the schema's, and that before `min_count`."""
    by_name = {entry.name: entry for entry in entries}
    owners = (by_name[entry.vocabulary_of or entry.name] for entry in entries)
    return [
        IdColumn(
            name=entry.name,
            length=entry.length or 1,
            vocabulary=owner.name,
            hash=owner.hash,
            min_count=1 if owner.hash else min_counts.get(owner.name, owner.min_count or min_count),
        )
        for entry, owner in zip(entries, owners, strict=True)
    ]


def vocabularies(columns: Iterable[IdColumn]) -> list[str]:
    return [*dict.fromkeys(column.vocabulary for column in columns if not column.hash)]
