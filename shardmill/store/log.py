"""A commit log: numbered records, each made visible by one create-if-absent write."""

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

_MOST_RACES = 100  # Each loss is another run's win, so this many racers all land.
_RECORD_KEY = re.compile(rf"{filenames.LOG}/([0-9]{{8,}})\.json")


class CommitLog(Generic[R]):
    def __init__(self, storage: Storage, model: type[R]) -> None:
        self._storage = storage
        self._model = model
        self._writer = secrets.token_hex(12)

    def head(self) -> tuple[int, R | None]:
        """The newest record and its number, which is 0 for an empty log."""
        matches = (_RECORD_KEY.fullmatch(file.key) for file in self._storage.walk(filenames.LOG))
        number = max((int(match[1]) for match in matches if match), default=0)
        return number, self._read(number) if number else None

    def append(self, number: int, record: R) -> bool:
        """Write record `number`; False if another writer took it. Safe to call again."""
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
        """Append what `edit` makes of the newest record, if anything; again after a lost race."""
        for _ in races(self._storage):
            number, record = with_retries(self.head)
            edited = edit(record)
            if edited is None or with_retries(partial(self.append, number + 1, edited)):
                return

    def check_storage(self) -> None:
        """Refuse storage that lets a second create-if-absent through: racers would lose work."""
        if all(self._storage.create(filenames.PROBE, b"probe\n") for _ in range(2)):
            raise StorageError(
                f"The storage at {self._storage.root} ignores conditional writes "
                "(If-None-Match), so two runs could overwrite each other's versions. "
                "Upgrade the server, or publish elsewhere."
            )

    def _read(self, number: int) -> R:
        key = _key(number)
        return decode(self._model, self._storage.read(key), self._storage.url(key))


def races(storage: Storage) -> Iterator[None]:
    """One item for each try at a commit. The loop must end itself when it has landed."""
    for lost in range(_MOST_RACES):
        time.sleep(random.uniform(0, min(0.1 * lost, 2)))
        yield
    raise StorageError(
        f"Other runs committed to {storage.root} first, {_MOST_RACES} times over. "
        "Run again with fewer at once: finished parts are kept."
    )


def _key(number: int) -> str:
    return f"{filenames.LOG}/{number:08d}.json"
