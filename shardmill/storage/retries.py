"""Trying again after a storage error that may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

from shardmill._errors import StorageError

T = TypeVar("T")

RETRY_DELAYS = (0.5, 2.0, 8.0)


def is_worth_retrying(error: object) -> bool:
    return isinstance(error, StorageError) and error.transient


def with_retries(work: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except StorageError as error:
            if not is_worth_retrying(error):
                raise
        time.sleep(delay)
    return work()
