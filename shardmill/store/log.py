"""A commit log: numbered records, each made visible by one create-if-absent write."""

import logging
import random
import re
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from shardmill._errors import StorageError
from shardmill.storage.base import MissingFileError, Storage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.records import LogRecord, decode

R = TypeVar("R", bound=LogRecord)

_MOST_RACES = 100  # One run wins each race, so up to this many concurrent runs all commit.
RECORD_KEY = re.compile(rf"{filenames.LOG}/([0-9]{{8,}})\.json")


class CommitLog(Generic[R]):
    def __init__(self, storage: Storage, model: type[R]) -> None:
        self._storage = storage
        self._model = model
        self._writer = secrets.token_hex(12)

    def head(self) -> tuple[int, R | None]:
        """Return the newest record's number and the record, or (0, None) for an empty log."""
        matches = (RECORD_KEY.fullmatch(file.key) for file in self._storage.walk(filenames.LOG))
        number = max((int(match[1]) for match in matches if match), default=0)
        return number, self._read(number) if number else None

    def append(self, number: int, record: R) -> bool:
        """Write record `number`, or return False if another writer did. Safe to call again."""
        key = _key(number)
        data = record.model_copy(update={"writer": self._writer}).encode()
        try:
            if self._storage.create(key, data):
                return True
        except StorageError as error:
            # The write may have landed though its reply was lost.
            try:
                return self._read(number).writer == self._writer
            except MissingFileError:
                raise error from error.__cause__
            except StorageError:
                raise StorageError(
                    f"The commit may or may not have landed. {error} "
                    "Running again is safe: it makes no second version.",
                    transient=error.transient,
                ) from error
        return self._read(number).writer == self._writer

    def amend(self, edit: Callable[[R | None], R | None]) -> None:
        """Append `edit(newest record)`, or nothing if it returns None.

        If another writer commits first, `edit` is called again with that writer's record.
        """
        for _ in races(self._storage):
            number, record = with_retries(self.head)
            if (edited := edit(record)) is None:
                return
            if record:
                edited = edited.needing(record.format_version)
            if with_retries(partial(self.append, number + 1, edited)):
                return

    def check_storage(self) -> None:
        """Refuse storage that ignores create-if-absent, where concurrent runs would lose work."""
        if all(self._storage.create(filenames.PROBE, b"probe\n") for _ in range(2)):
            raise StorageError(
                f"The storage at {self._storage.root} ignores conditional writes "
                "(If-None-Match), so two runs could overwrite each other's versions. "
                "Upgrade the server, or publish elsewhere."
            )

    def _read(self, number: int) -> R:
        key = _key(number)
        return decode(self._model, self._storage.read(key), self._storage.url(key))


def single_writer_warnings(storage: Storage) -> tuple[str, ...]:
    """What each write to a dataset must warn of, where two runs could both win a commit."""
    if storage.has_atomic_create:
        return ()
    return (
        f"Only one run at a time may write to {storage.root}: this storage cannot create a file "
        "atomically, so of two runs that overlap, one's work may be lost without an error. "
        "Keep its runs apart, or move the dataset to a local disk, s3://, gs:// or az://.",
    )


def log_single_writer_warnings(storage: Storage) -> None:
    """For the writes whose result has no warnings."""
    for warning in single_writer_warnings(storage):
        logging.getLogger("shardmill").warning("%s", warning)


def races(storage: Storage) -> Iterator[None]:
    """Yield once for each attempt at a commit, with backoff. The caller breaks out on success."""
    for lost in range(_MOST_RACES):
        time.sleep(random.uniform(0, min(0.1 * lost, 2)))
        yield
    raise StorageError(
        f"Other runs committed to {storage.root} first, {_MOST_RACES} times over. "
        "Run again with fewer at once: finished parts are kept."
    )


def _key(number: int) -> str:
    return f"{filenames.LOG}/{number:08d}.json"
