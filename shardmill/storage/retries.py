"""Trying again after a storage error that may pass."""

import errno
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from shardmill._errors import StorageError

T = TypeVar("T")

RETRY_DELAYS = (0.5, 2.0, 8.0)
_SECONDS_BETWEEN_WARNINGS = 10

# The workers' global generator is seeded for the user's operations, and a retry must not move it.
jitter = random.SystemRandom().uniform

_until: ContextVar[threading.Event | None] = ContextVar("retry until", default=None)
_warned_at: dict[str, float] = {}


def is_worth_retrying(error: object) -> bool:
    return isinstance(error, StorageError) and error.transient


@contextmanager
def retrying_until(stop: threading.Event) -> Iterator[None]:
    """Make this thread's `with_retries` outlast an outage, and give up once `stop` is set."""
    token = _until.set(stop)
    try:
        yield
    finally:
        _until.reset(token)


def with_retries(work: Callable[[], T]) -> T:
    tries = 0
    while True:
        try:
            return work()
        except StorageError as error:
            if not (error.transient and _waited(error, tries)):
                raise
        tries += 1


def _waited(error: StorageError, tries: int) -> bool:
    """Wait before the next try, or return False if there is to be none."""
    stop, is_extra = _until.get(), tries >= len(RETRY_DELAYS)
    is_bad_disk = getattr(error.__cause__, "errno", None) == errno.EIO
    if (is_extra and (stop is None or is_bad_disk)) or (stop and stop.is_set()):
        return False
    warn_of_retry("Retrying", error)
    delay = RETRY_DELAYS[-1] * jitter(0.5, 1) if is_extra else RETRY_DELAYS[tries]
    return not (stop or threading.Event()).wait(delay)


def warn_of_retry(doing: str, error: StorageError) -> None:
    """Log it now and then, since an outage fails the requests of many threads."""
    if (now := time.monotonic()) - _warned_at.get(doing, -math.inf) >= _SECONDS_BETWEEN_WARNINGS:
        _warned_at[doing] = now
        problem = str(error).partition(". Check ")[0].rstrip(".")  # Its remedy is for the end.
        logging.getLogger("shardmill").warning("%s after a storage error. %s.", doing, problem)
