"""Repeating one S3 request, and sending fewer at once while the server throttles.

botocore's own modes do neither well enough. One count covers both a throttling server and an
absent one, their budget of retries runs out under steady throttling, and obstore goes past them.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from shardmill._errors import StorageError
from shardmill.storage.retries import jitter, warn_of_retry
from shardmill.storage.s3_errors import ConflictError, ThrottledError, UploadGoneError

T = TypeVar("T")

MOST_IN_FLIGHT = 128
_FEWEST_IN_FLIGHT = 4
_ATTEMPTS, _ATTEMPTS_WHILE_BUSY = 3, 16
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 5.0


class Sender:
    """Sends the requests of every thread. A throttled reply halves how many may be in flight."""

    def __init__(self, attempts: int | None) -> None:
        self._attempts = attempts  # The user's, for every kind of failure.
        self._room = threading.Condition()
        self._limit: float = MOST_IN_FLIGHT
        self._in_flight = self._cuts = 0

    def send(self, request: Callable[[], T]) -> T:
        attempt = failures = 0
        while True:
            attempt += 1
            try:
                return self._in_turn(request)
            except StorageError as error:
                failures += not isinstance(error, ThrottledError | ConflictError)
                is_last = (
                    attempt >= self._attempts
                    if self._attempts is not None
                    else failures == _ATTEMPTS or attempt == _ATTEMPTS_WHILE_BUSY
                )
                if is_last or not error.transient or isinstance(error, UploadGoneError):
                    raise
                if isinstance(error, ThrottledError):
                    warn_of_retry("Slowing down", error)
            doubled = _FIRST_DELAY * 2 ** min(attempt - 1, 16)
            time.sleep(jitter(0, min(doubled, _LONGEST_DELAY)))

    def _in_turn(self, request: Callable[[], T]) -> T:
        with self._room:
            self._room.wait_for(lambda: self._in_flight < int(self._limit))
            self._in_flight += 1
            cuts = self._cuts
        try:
            return request()
        except ThrottledError:
            with self._room:
                if cuts == self._cuts:  # Requests that were sent together count as one.
                    self._cuts += 1
                    self._limit = max(min(self._limit, self._in_flight) / 2, _FEWEST_IN_FLIGHT)
            raise
        finally:
            with self._room:
                self._in_flight -= 1
                self._limit = min(self._limit + 1 / self._limit, MOST_IN_FLIGHT)
                self._room.notify(2)  # For this request's place, and for one that the limit gained.
