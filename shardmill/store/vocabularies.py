"""vocabulary.json: the files that hold a version's counted vocabularies, which versions share."""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill._errors import DatasetError
from shardmill.storage.base import MissingFileError, Storage
from shardmill.store import filenames
from shardmill.store.records import Document, Record, decode, digest, sha256
from shardmill.store.versions import Version

BUCKETS = 256  # A key's bucket is the top byte of its hash.


class SharedFile(Record):
    path: str  # From the dataset's root.
    size: int
    sha256: str
    buckets: tuple[int, int]  # Its keys are in the buckets from the first up to the second.

    def overlaps(self, buckets: tuple[int, int]) -> bool:
        return self.buckets[0] < buckets[1] and buckets[0] < self.buckets[1]

    def read(self, dataset: Storage) -> bytes:
        try:
            data = dataset.read(self.path)
        except MissingFileError:
            data = None
        if data is None or sha256(data) != self.sha256:
            raise DatasetError(
                f"{dataset.url(self.path)} {'is missing' if data is None else 'was altered'}, so "
                "ids cannot be given as before. Restore it from a backup, or roll back to a "
                "version that does not need it."
            )
        return data


class IdRange(NamedTuple):
    vocabulary: str
    first_id: int
    keys: int


class Segment(SharedFile):
    """Keys that got their ids together. Its rows are those of each of `ranges` in turn."""

    ranges: list[IdRange]
    table_bytes: int  # What its keys take in the heap of a hash table.


class RareCounts(SharedFile):
    """How often one partition has each key that had no id when the partition was published."""

    partition: str
    keys: int


class Vocabularies(Document):
    modulo: int | None = None  # Set for Criteo, whose keys are integers. Other keys are text.
    sizes: dict[str, int] = {}  # By vocabulary: the next id to give. It never falls.
    segments: list[Segment] = []
    rare: list[RareCounts] = []

    @property
    def files(self) -> Sequence[SharedFile]:
        return [*self.segments, *self.rare]

    @property
    def is_large(self) -> bool:
        return sum(segment.table_bytes for segment in self.segments) > 2**29

    @property
    def content(self) -> str:
        """A digest of which key has which id, wherever the files lie."""
        return digest(self._numbering, self.sizes)

    @property
    def _numbering(self) -> list[tuple[str, list[IdRange]]]:
        return [(segment.sha256, segment.ranges) for segment in self.segments]

    def extends(self, other: "Vocabularies") -> bool:
        """Tell whether every id of `other` has the same key here."""
        return self._numbering[: len(other.segments)] == other._numbering

    def is_intact(self, dataset: Storage, first_segment: int) -> bool:
        try:
            return all(segment.read(dataset) for segment in self.segments[first_segment:])
        except DatasetError:
            return False


def segment_path(name: str) -> str:
    """Each has a folder of its own, so that a vacuum can delete it once its keys are erased."""
    return f"{filenames.SHARDS}/{name}/keys.parquet"


def vocabularies_of(version: Version) -> Vocabularies | None:
    if filenames.VOCABULARIES not in version.build.sha256:
        return None
    url = f"{version.url}/{filenames.VOCABULARIES}"
    return decode(Vocabularies, version.document(filenames.VOCABULARIES), url)


def shared_files(version: Version) -> Sequence[SharedFile]:
    """Return the files of a version that are neither in its manifest nor in its folder."""
    return found.files if (found := vocabularies_of(version)) else []
