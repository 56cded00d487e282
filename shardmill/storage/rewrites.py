"""Telling a rewritten local file from one that was only linked, or given another mode or owner.

Both move a file's ctime. A rewrite also moves its mtime, unless the writer sets that back. So when
the ctime alone has moved, only the content can tell.
"""

import os
import threading
import zlib
from collections.abc import Callable
from typing import Any

from shardmill.storage.base import FileInfo

_SAMPLES, _SAMPLE_BYTES = 32, 4096


def describe(key: str, status: os.stat_result) -> FileInfo:
    # Tools such as `cp -p` restore mtime, but nothing restores ctime.
    stamp = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return FileInfo(key, status.st_size, stamp, changed_at=status.st_ctime)


class RewriteCheck:
    """Compares a file with its whole hash if a run took one, and otherwise with a sample of it."""

    def __init__(self, samples: dict[str, int] | None = None) -> None:
        self._samples = samples or {}  # By stamp.
        self._matches_hash: Callable[[FileInfo], bool] | None = None
        self._verdicts: dict[tuple[str, str], bool] = {}  # By the earlier and the later stamp.
        self._hashing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # The hashes stay with the process that plans, which checks every file before it commits.
        return RewriteCheck, (dict(self._samples),)

    def use_hashes(self, matches_hash: Callable[[FileInfo], bool]) -> None:
        self._matches_hash, self._samples, self._verdicts = matches_hash, {}, {}

    def take_sample(self, stamp: str, descriptor: int) -> None:
        """Remember some of an open file that is read in parts."""
        if self._matches_hash is None and stamp not in self._samples:
            self._samples[stamp] = _sample(descriptor)

    def is_unchanged(self, stamp: str, now: FileInfo, descriptor: int) -> bool:
        """Whether the open file that `now` describes has the content that it had at `stamp`."""
        if now.stamp == stamp:
            return True
        if now.stamp.rpartition(":")[0] != stamp.rpartition(":")[0]:
            return False
        if (pair := (stamp, now.stamp)) not in self._verdicts:
            if self._matches_hash:
                with self._hashing:  # One thread reads the file for all.
                    if pair not in self._verdicts:
                        self._verdicts[pair] = self._matches_hash(now)
            elif stamp in self._samples:
                self._verdicts[pair] = self._samples[stamp] == _sample(descriptor)
        return self._verdicts.get(pair, True)


def _sample(descriptor: int) -> int:
    last = max(os.fstat(descriptor).st_size - _SAMPLE_BYTES, 0)
    starts = sorted({last * step // (_SAMPLES - 1) for step in range(_SAMPLES)})
    return zlib.crc32(b"".join(os.pread(descriptor, _SAMPLE_BYTES, at) for at in starts))
