"""Reading a published version."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shardmill._errors import DatasetError
from shardmill.store import layout
from shardmill.store.locations import Location, open_storage
from shardmill.store.log import CommitLog
from shardmill.store.records import Build, DatasetState, VersionEntry, decode, sha256
from shardmill.store.storage import MissingFileError, Storage

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Version:
    """Every document is checked against its hash as it is read."""

    storage: Storage
    entry: VersionEntry

    @property
    def number(self) -> int:
        return self.entry.version

    @property
    def folder(self) -> str:
        return layout.version_folder(self.entry.build)

    @property
    def url(self) -> str:
        return self.storage.url(self.folder)

    @property
    def ref(self) -> str:
        return f"{self.storage.root}@{self.number}"

    @cached_property
    def build(self) -> Build:
        return decode(Build, self.document(layout.BUILD), f"{self.url}/{layout.BUILD}")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.document(layout.METADATA)))

    @cached_property
    def quality(self) -> dict[str, Any]:
        return dict(json.loads(self.document(layout.QUALITY)))

    def table(self, name: str, columns: Sequence[str] | None = None) -> "pa.Table":
        from shardmill.store.manifest import decode_table

        return decode_table(self.document(name), columns)

    def check_split(self, split: str) -> None:
        if split not in self.entry.rows:
            raise DatasetError(
                f"{self.ref} has no split {split!r}. Choose one of: {', '.join(self.entry.rows)}."
            )

    def expected_sha256(self, name: str) -> str:
        return self.entry.build_sha256 if name == layout.BUILD else self.build.sha256[name]

    def document(self, name: str) -> bytes:
        remedy = "Restore it from a backup, or use another version."
        try:
            data = self.storage.read(f"{self.folder}/{name}")
        except MissingFileError as error:
            raise DatasetError(f"{self.url}/{name} is missing. {remedy}") from error
        if sha256(data) != self.expected_sha256(name):
            raise DatasetError(f"{self.url}/{name} was altered after it was published. {remedy}")
        return data


def split_ref(location: Location) -> tuple[str, str | None]:
    """`DATASET@REF` as its two halves. Only an `@` in the last path segment counts."""
    text = os.fspath(location)
    dataset, at, ref = text.rstrip("/").rpartition("@")
    if not at or "/" in ref:
        return text, None
    return dataset, ref


def read_state(storage: Storage) -> DatasetState:
    _, state = CommitLog(storage, DatasetState).head()
    if state is None:
        raise DatasetError(
            f"No dataset is published at {storage.root}. Check the location, "
            "or make one with: shardmill publish SOURCE DATASET"
        )
    return state


def open_version(location: Location) -> Version:
    dataset, ref = split_ref(location)
    storage = open_storage(dataset)
    state = read_state(storage)
    if ref is None or ref == "latest":
        return Version(storage, state.versions[-1])
    number = int(ref) if ref.isdecimal() else state.tags.get(ref)
    for entry in state.versions:
        if entry.version == number:
            return Version(storage, entry)
    raise DatasetError(
        f"{storage.root} has no version or tag {ref!r}; the latest is "
        f"{state.versions[-1].version}. List them with: shardmill versions {storage.root}"
    )
