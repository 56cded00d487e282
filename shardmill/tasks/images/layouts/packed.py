"""The `packed` layout: images lie in tars that WebDataset reads, and versions share the tars."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardmill._threads import one_ahead
from shardmill.formats import tar
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.packs import is_packed, stored_files
from shardmill.store.records import digest, sha256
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

_PACK_BYTES = 32 * 2**20  # A tar ends once it has this much. It is put together in memory.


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

    def key(self, tar_sha256: str) -> str:
        # Named by its bytes, so no later run can put other bytes where a version has its own.
        # It has a folder to itself, because a vacuum deletes whole folders.
        return f"{filenames.SHARDS}/{digest(tar_sha256, self.salt)}/{tar_sha256[:12]}.tar"

    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        packs = one_ahead(self._packs(samples))  # The next is filled while this one is stored.
        return [entry for pieces, entries in packs for entry in self._stored(pieces, entries)]

    def _packs(self, samples: Iterable[Sample]) -> Iterator[tuple[list[bytes], list[Entry]]]:
        pieces, entries, size = list[bytes](), list[Entry](), 0
        for sample in samples:
            entries.append(
                sample.entry | {"offset": size + tar.BLOCK, "extension": sample.extension}
            )
            pieces += (members := self._members(sample))
            if (size := size + sum(map(len, members))) >= _PACK_BYTES:
                yield pieces, entries
                pieces, entries, size = [], [], 0
        if entries:
            yield pieces, entries

    def _members(self, sample: Sample) -> list[bytes]:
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
        return [piece for e, data in members.items() for piece in tar.member(f"{key}.{e}", data)]

    def _stored(self, pieces: list[bytes], entries: list[Entry]) -> list[Entry]:
        data = b"".join([*pieces, tar.END])
        pieces.clear()
        entries[0] |= {"pack_size": len(data), "pack_sha256": sha256(data)}
        self.dataset.write(path := self.key(entries[0]["pack_sha256"]), data)
        return [entry | {"path": path} for entry in entries]

    def reuse(self, earlier: PartRows) -> PartRows | None:
        if not self.is_in_place(earlier):
            return rewritten(self.dataset, earlier, self.write)
        tars = stored_files(earlier.files, ["path", "size"]).to_pylist()
        found = (self.dataset.stat(file["path"]) for file in tars)
        return earlier if [f and f.size for f in found] == [file["size"] for file in tars] else None

    def is_in_place(self, earlier: PartRows) -> bool:
        tars = stored_files(earlier.files, ["path", "sha256"]).to_pylist()
        is_whole = is_packed(earlier.files) and earlier.files["pack_sha256"][0].is_valid
        return is_whole and all(file["path"] == self.key(file["sha256"]) for file in tars)

    def requests(self, images: int, size: int) -> int:
        return size // _PACK_BYTES + 1


def _as_text(value: object) -> str:
    """Write what JSON has no type for, such as bytes, a time or a decimal."""
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


_to_json = json.JSONEncoder(default=_as_text).encode
