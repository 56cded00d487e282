"""The JSON documents that the store keeps, and their format version."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from shardmill._errors import DatasetError
from shardmill.store.schema import Column

# A document is stamped with the lowest format that can read it, so that older releases keep
# opening it. A writer that uses something newer raises the stamp with `Document.needing`.
FORMAT_VERSION = 1  # The stamp of a document that uses nothing newer. It never changes.
NEWEST_FORMAT = 2  # The highest stamp that this release reads.
WITH_VOCABULARIES = 2  # The stamp for vocabulary.json, carried columns and erased keys.
WITH_IMAGE_FEATURES = 2  # The stamp for packs, corrections, columns, lists of labels and WebP.

ROLLBACK = "rollback to version"  # How a rollback's `change` begins.


class Record(BaseModel):
    """Stored JSON. It keeps the keys that a newer release added, and writes them back."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="allow")


class Document(Record):
    """A record that is a file of its own."""

    newest_format: ClassVar[int] = NEWEST_FORMAT

    format_version: int = FORMAT_VERSION

    def needing(self, format_version: int) -> Self:
        """Return a copy that is stamped with at least this format. A stamp never falls."""
        return self.model_copy(update={"format_version": max(self.format_version, format_version)})

    def encode(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


class LogRecord(Document):
    writer: str = ""  # Random, so that a writer knows its own record when it reads one back.


class VersionEntry(Record):
    version: int
    build: str
    build_sha256: str  # build.json in turn stores the other documents' hashes.
    created_at: datetime
    partition: str | None  # Set if this version added or replaced exactly one partition.
    rows: dict[str, int]
    bytes: int
    change: str = "publish"  # For people, such as "rollback to version 3".
    expired_at: datetime | None = None


class Hold(Record):
    """Data that a rollback removed. Publishing the same data does not bring it back."""

    partition: str
    content: str  # The partition's. Empty once other shards of it were published.
    splits: dict[str, str]  # The published name of each of the partition's splits.
    version: int  # The version that the rollback made.
    shards: list[str] | None = None  # The `shard_mark` of each. Where absent, the log implies it.

    @property
    def data(self) -> tuple[str, str, dict[str, str]]:
        """What is held. Two holds on the same data may differ in every other key."""
        return self.partition, self.content, self.splits


class DatasetState(LogRecord):
    """A log record. Each holds the whole state, so the newest is all that a reader needs."""

    versions: list[VersionEntry]  # Empty only if a vacuum came before the first commit.
    expired: list[VersionEntry] = []  # Still readable, until a vacuum takes them off this list.
    tags: dict[str, int] = {}
    holds: list[Hold] = []
    vacuum_fence: datetime | None = None
    vocabulary_of: VersionEntry | None = None  # A deleted version whose ids a publish will inherit.

    @property
    def next_version(self) -> int:
        return self.versions[-1].version + 1 if self.versions else 1

    @property
    def undone(self) -> list[VersionEntry]:
        """If the newest version is a rollback, the builds that it went back over, newest first."""
        known = [*self.versions, *self.expired, *filter(None, [self.vocabulary_of])]
        made = (e for e in known if not e.change.startswith(ROLLBACK))
        newest_first = sorted(made, key=lambda entry: -entry.version)
        return [*takewhile(lambda entry: entry.build != self.versions[-1].build, newest_first)]


def now() -> datetime:
    return datetime.now(UTC)


class SourceFile(Record):
    name: str
    size: int
    fingerprint: str


class Shard(Record):
    """The unit in which a source is reused: one file, or several that are read together."""

    name: str
    source_split: str
    files: list[SourceFile]
    content: str  # A digest of its files, the files that they refer to, and the settings.
    key: str  # Shards with the same key convert to the same bytes.
    bounds: list[int]  # Part i holds source rows bounds[i] to bounds[i + 1].
    scanned: list[Any] = []  # What the first pass over its rows found, kept to avoid a repeat.

    @property
    def rows(self) -> int:
        return self.bounds[-1]


class Partition(Record):
    name: str  # Empty for a dataset that is published whole.
    source: str
    settings: dict[str, Any]
    content: str  # A digest of the shards' names and fingerprints, and the settings.
    gate: str  # A digest of the gate options that it passed under.
    shards: list[Shard]
    facts: dict[str, Any]  # What the source declares, such as class names, for later gates.

    def splits(self, split_map: Mapping[str, str]) -> dict[str, str]:
        return {shard.source_split: split_map[shard.source_split] for shard in self.shards}

    def marks(self, split_map: Mapping[str, str]) -> list[str]:
        return [shard_mark(shard.content, split_map[shard.source_split]) for shard in self.shards]


class Build(Document):
    """build.json: how a version was made."""

    kind: str
    layout: str
    columns: list[Column] = []  # The schema. Where it is absent, the kind implies it.
    split_map: dict[str, str]
    partitions: list[Partition]
    empty_folders: list[str]
    libraries: dict[str, str]
    sha256: dict[str, str]  # The hash of every other document in the version's folder.


D = TypeVar("D", bound=Document)


def decode(model: type[D], data: bytes, url: str) -> D:
    """Parse a document. The stamp is checked first, so a newer format is never called damaged."""
    try:
        fields = json.loads(data)
        found = fields["format_version"]
        if found > model.newest_format:
            raise DatasetError(
                f"{url} has format version {found}, but this shardmill reads up to "
                f"{model.newest_format}. Upgrade shardmill."
            )
        return model.model_validate(fields)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise DatasetError(
            f"{url} is damaged, or was not written by shardmill. Restore it from a backup."
        ) from error


def encode_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="replace") + b"\n"


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: Any) -> str:
    """Return a 96-bit hash of JSON values, for use in names and comparisons."""
    return sha256(json.dumps(values, sort_keys=True).encode())[:24]


def shard_mark(content: str, split: str) -> str:
    """Identify a shard's data in a published split, whatever the shard is called."""
    return digest(content, split)
