"""A commit log: numbered records, each made visible by one create-if-absent write."""

import re
import secrets
from typing import Generic, TypeVar

from shardmill._errors import StorageError
from shardmill.store import layout
from shardmill.store.records import LogRecord, decode
from shardmill.store.storage import MissingFileError, Storage

R = TypeVar("R", bound=LogRecord)

_RECORD_KEY = re.compile(rf"{layout.LOG}/([0-9]{{8,}})\.json")


class CommitLog(Generic[R]):
    def __init__(self, storage: Storage, model: type[R]) -> None:
        self._storage = storage
        self._model = model
        self._writer = secrets.token_hex(12)

    def head(self) -> tuple[int, R | None]:
        """The newest record and its number, which is 0 for an empty log."""
        matches = (_RECORD_KEY.fullmatch(file.key) for file in self._storage.walk(layout.LOG))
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

    def check_storage(self) -> None:
        """Refuse storage that lets a second create-if-absent through: racers would lose work."""
        if all(self._storage.create(layout.PROBE, b"probe\n") for _ in range(2)):
            raise StorageError(
                f"The storage at {self._storage.root} ignores conditional writes "
                "(If-None-Match), so two runs could overwrite each other's versions. "
                "Upgrade the server, or publish elsewhere."
            )

    def _read(self, number: int) -> R:
        key = _key(number)
        return decode(self._model, self._storage.read(key), self._storage.url(key))


def _key(number: int) -> str:
    return f"{layout.LOG}/{number:08d}.json"
