"""Reading a published version."""

import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shardmill._errors import DatasetError, UsageError
from shardmill.storage.base import MissingFileError, Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.s3_settings import no_such_setting, split_settings
from shardmill.store import filenames
from shardmill.store.log import CommitLog
from shardmill.store.records import Build, DatasetState, VersionEntry, decode, sha256

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Version:
    """One published version. Every document is checked against its hash as it is read."""

    storage: Storage
    entry: VersionEntry

    @property
    def number(self) -> int:
        return self.entry.version

    @property
    def folder(self) -> str:
        return filenames.version_folder(self.entry.build)

    @property
    def url(self) -> str:
        return self.storage.url(self.folder)

    @property
    def ref(self) -> str:
        return f"{self.storage.root}@{self.number}"

    @cached_property
    def build(self) -> Build:
        return decode(Build, self.document(filenames.BUILD), f"{self.url}/{filenames.BUILD}")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.document(filenames.METADATA)))

    @cached_property
    def quality(self) -> dict[str, Any]:
        return dict(json.loads(self.document(filenames.QUALITY)))

    def table(self, name: str, columns: Sequence[str] | None = None) -> "pa.Table":
        from shardmill.store.manifest import decode_table

        return decode_table(self.document(name), columns)

    @property
    def own_documents(self) -> list[str]:
        """The documents that only some versions have, such as captions or a vocabulary."""
        return [name for name in self.build.sha256 if name not in filenames.DOCUMENTS]

    def check_split(self, split: str) -> None:
        if split not in self.entry.rows:
            raise DatasetError(
                f"{self.ref} has no split {split!r}. Choose one of: {', '.join(self.entry.rows)}."
            )

    def expected_sha256(self, name: str) -> str:
        return self.entry.build_sha256 if name == filenames.BUILD else self.build.sha256[name]

    def document(self, name: str) -> bytes:
        remedy = "Use another version, or restore it from a backup if it did not expire."
        try:
            data = self.storage.read(f"{self.folder}/{name}")
        except MissingFileError as error:
            raise DatasetError(f"{self.url}/{name} is missing. {remedy}") from error
        if sha256(data) != self.expected_sha256(name):
            raise DatasetError(f"{self.url}/{name} was altered after it was published. {remedy}")
        return data


def split_ref(location: Location) -> tuple[str, str | None]:
    """Split `DATASET@REF` in two. Only an `@` in the last path segment counts."""
    text, settings = split_settings(os.fspath(location))
    dataset, at, ref = text.rstrip("/").rpartition("@")
    if not at or "/" in ref:
        return text + settings.query, None
    return dataset + settings.query, ref


def open_for_writing(dataset: Location) -> Storage:
    if split_ref(dataset)[1] is not None:
        raise UsageError(
            f"{open_storage(dataset).root} names a version, and a version never changes. "
            "Give the dataset itself, with no @ in its last segment."
        )
    # Versions share images by hard link, so an edit to one would reach them all.
    return open_storage(dataset, read_only_files=True)


def published(storage: Storage, state: DatasetState | None) -> DatasetState:
    if state is None or not state.versions:
        raise DatasetError(
            f"No dataset is published at {storage.root}.{no_such_setting(storage.root)} "
            "Check the location, or make one with: shardmill publish SOURCE DATASET"
        )
    return state


def read_state(storage: Storage) -> DatasetState:
    return published(storage, CommitLog(storage, DatasetState).head()[1])


def find_version(storage: Storage, state: DatasetState, ref: str | None) -> Version:
    """Find a version by number or tag, even an expired one that no vacuum has deleted yet."""
    latest = state.versions[-1]
    if ref is None or ref == "latest":
        return Version(storage, latest)
    number = int(ref) if re.fullmatch("[0-9]{1,18}", ref) else state.tags.get(ref, 0)
    for entry in (*state.versions, *state.expired):
        if entry.version == number:
            return Version(storage, entry)
    problem = (
        f"Version {number} of {storage.root} expired, and a vacuum deleted it"
        if 0 < number < latest.version
        else f"{storage.root} has no version or tag {ref!r}"
    )
    raise DatasetError(
        f"{problem}; the latest is {latest.version}. "
        f"List them with: shardmill versions {storage.root}"
    )


def find_kept_version(storage: Storage, state: DatasetState, ref: str | None) -> Version:
    version = find_version(storage, state, ref)
    if version.entry.expired_at:
        raise DatasetError(
            f"{version.ref} has expired, and cannot be kept again. Until a vacuum deletes it, "
            f"copy it out with: shardmill export {version.ref} DIR"
        )
    return version


def open_version(location: Location) -> Version:
    dataset, ref = split_ref(location)
    storage = open_storage(dataset)
    version = find_version(storage, read_state(storage), ref)
    if when := version.entry.expired_at:
        logging.getLogger("shardmill").warning(
            "%s expired on %s, and a vacuum will delete it after the grace period. "
            "Move to a newer version, or export this one.",
            version.ref,
            f"{when:%Y-%m-%d}",
        )
    return version
