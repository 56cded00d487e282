"""The `packed` layout: each part is one tar that WebDataset reads, and versions share the tars."""

import hashlib
import json
import tempfile
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

import pyarrow as pa

from shardmill._errors import StorageError
from shardmill.formats import tar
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

_BUFFER_BYTES = 2**20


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
        # Its key needs its hash, so the tar is put together first.
        entries, total = list[Entry](), hashlib.sha256()
        try:
            with tempfile.TemporaryFile(buffering=_BUFFER_BYTES) as spool:
                for sample in samples:
                    place = {"offset": spool.tell() + tar.BLOCK, "extension": sample.extension}
                    entries.append(sample.entry | place)
                    total.update(members := self._members(sample))
                    spool.write(members)
                total.update(tar.END)
                spool.write(tar.END)
                return self._stored(spool, total.hexdigest(), entries) if entries else []
        except OSError as error:
            raise StorageError(
                f"A tar cannot be put together in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def _members(self, sample: Sample) -> bytes:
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
        members["json"] = _to_json(fields).encode()
        key = f"{self.prefix}-{entry['row']:07d}"
        return b"".join(chain(*(tar.member(f"{key}.{e}", data) for e, data in members.items())))

    def _stored(self, spool: IO[bytes], sha256: str, entries: list[Entry]) -> list[Entry]:
        entries[0] |= {"pack_size": spool.tell(), "pack_sha256": sha256}
        spool.seek(0)
        with self.dataset.writer(path := self.key(sha256)) as append:
            while block := spool.read(BLOCK_BYTES):
                append(block)
        return [entry | {"path": path} for entry in entries]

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


_to_json = json.JSONEncoder(default=_as_text).encode
