"""The `packed` layout: each part is one tar that WebDataset reads, and versions share the tars."""

import hashlib
import io
import json
import tarfile
import tempfile
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

import pyarrow as pa

from shardmill._errors import StorageError
from shardmill.storage.base import BLOCK_BYTES, Storage
from shardmill.store import filenames
from shardmill.store.packs import is_packed
from shardmill.store.records import digest
from shardmill.tasks.images.layouts.base import (
    Entry,
    ImageTarget,
    Sample,
    ShardToStore,
    rewritten,
)
from shardmill.tasks.images.layouts.shared import Shared
from shardmill.tasks.images.names import Names
from shardmill.tasks.model.parts import PartRows
from shardmill.tasks.model.plan import Plan

_TAR_BLOCK = tarfile.BLOCKSIZE


class Packed(Shared):
    name = "packed"
    is_packed = True

    def targets(
        self, plan: Plan, names: Names, shards: Iterable[ShardToStore]
    ) -> Iterator[ImageTarget]:
        for span in (span for shard in shards for span in shard.placed.spans()):
            yield _Target(plan.dataset, plan.salt, span.key[:8], names)


@dataclass(frozen=True)
class _Target:
    dataset: Storage
    salt: str
    prefix: str  # Of its samples' keys, so that they differ from those of other shards.
    names: Names

    def key(self, sha256: str) -> str:
        # Named by its bytes, so no later run can put other bytes where a version has its own.
        # It has a folder to itself, because a vacuum deletes whole folders.
        return f"{filenames.SHARDS}/{digest(sha256, self.salt)}/images.tar"

    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        try:
            with tempfile.SpooledTemporaryFile(BLOCK_BYTES) as spool:
                with tarfile.TarFile(None, "w", spool, copybufsize=BLOCK_BYTES) as tar:
                    entries = [self._add(tar, sample) for sample in samples]
                return self._stored(spool, entries) if entries else []
        except OSError as error:
            raise StorageError(
                f"A tar cannot be put together in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def _add(self, tar: tarfile.TarFile, sample: Sample) -> Entry:
        entry = sample.entry
        fields = {"id": entry["id"]}
        members = {sample.extension: sample.data}
        if self.names.is_multi_label:
            fields["label"] = entry["labels"]
        elif not self.names.is_captioned:
            members["cls"] = str(entry["label"]).encode()
        if entry["text"] is not None:
            members["txt"] = entry["text"].encode()
        fields |= sample.carried.to_pylist()[0] if sample.carried else {}
        members["json"] = json.dumps(fields, default=_as_text).encode()
        offset = tar.offset + _TAR_BLOCK
        for extension, data in members.items():
            member = tarfile.TarInfo(f"{self.prefix}-{entry['row']:07d}.{extension}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        return entry | {"offset": offset, "extension": sample.extension}

    def _stored(self, spool: IO[bytes], entries: list[Entry]) -> list[Entry]:
        def blocks() -> Iterator[bytes]:
            spool.seek(0)
            return iter(partial(spool.read, BLOCK_BYTES), b"")

        size, total = spool.tell(), hashlib.sha256()
        for block in blocks():
            total.update(block)
        with self.dataset.writer(path := self.key(total.hexdigest())) as append:
            for block in blocks():
                append(block)
        first = entries[0] | {"pack_size": size, "pack_sha256": total.hexdigest()}
        return [entry | {"path": path} for entry in chain([first], entries[1:])]

    def reuse(self, earlier: PartRows) -> PartRows | None:
        if not self.is_in_place(earlier):
            return rewritten(self.dataset, earlier, self.write)
        path, size = (earlier.files[name][0].as_py() for name in ("path", "pack_size"))
        found = self.dataset.stat(path)
        return earlier if found and found.size == size else None

    def is_in_place(self, earlier: PartRows) -> bool:
        files: pa.Table = earlier.files
        sha256 = is_packed(files) and files["pack_sha256"][0].as_py()
        return bool(sha256) and files["path"][0].as_py() == self.key(str(sha256))

    def requests(self, images: int, size: int) -> int:
        return self.dataset.write_requests(size, BLOCK_BYTES)


def _as_text(value: object) -> str:
    """Write what JSON has no type for, such as bytes, a time or a decimal."""
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)
