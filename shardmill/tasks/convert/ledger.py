"""Which shards a tree holds, and the file numbers that they took.

A shard claims its numbers before any file appears and is marked done after the last, so a call
that is killed between the two is finished by the next, under the same names.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from shardmill._errors import DatasetError
from shardmill.store.records import FORMAT_VERSION, LogRecord, Record
from shardmill.tasks.convert.selection import stable_name
from shardmill.tasks.images.classes import longest, nested
from shardmill.tasks.images.tree import class_folder
from shardmill.tasks.model.metadata import row_counts

Counts = dict[str, dict[int, int]]  # By split and label.


class Claim(Record):
    name: str
    split: str
    fingerprint: str
    first_numbers: dict[int, int] | None  # By label; None once every file is in the tree.


class Ledger(LogRecord):
    claims: dict[str, Claim] = {}
    taken: Counts = {}
    images: Counts = {}  # Of the shards that are done.
    declared_names: list[str] = []
    num_classes: int = 0

    def identity(self, name: str, neighbours: Collection[str]) -> str:
        """The key of a shard's claim. An earlier call may have named a folder above or below."""
        own = stable_name(name)
        moved = (
            key
            for key in self.claims
            if key not in neighbours and (key.endswith(f"/{own}") or own.endswith(f"/{key}"))
        )
        return own if own in self.claims else next(moved, own)

    def is_done(self, identity: str) -> bool:
        return identity in self.claims and self.claims[identity].first_numbers is None

    def unfinished(self) -> list[str]:
        return [claim.name for key, claim in self.claims.items() if not self.is_done(key)]

    def check_same(self, identity: str, fingerprint: str, url: str) -> None:
        if identity in self.claims and self.claims[identity].fingerprint != fingerprint:
            raise DatasetError(
                f"{url} is not the {self.claims[identity].name} that this tree was made from, "
                "and convert only adds. Use a new --output_dir, or `shardmill publish`."
            )

    def with_classes(self, declared: list[str], num_classes: int, root: str) -> "Ledger":
        grown = max(num_classes, self.num_classes)
        renamed = any(a != b for a, b in zip(declared, self.declared_names, strict=False))
        widened = self.num_classes and class_folder(0, grown) != class_folder(0, self.num_classes)
        if renamed or widened:
            raise DatasetError(
                f"These shards have other classes than the tree in {root}. "
                "Convert all the shards in one call, to a new --output_dir."
            )
        names = longest([declared, self.declared_names])
        return self.model_copy(update={"declared_names": names, "num_classes": grown})

    def claiming(
        self, identity: str, name: str, split: str, fingerprint: str, rows: Mapping[int, int]
    ) -> "Ledger":
        self.check_same(identity, fingerprint, name)
        if identity in self.claims:
            return self
        first = {label: self.taken.get(split, {}).get(label, 0) for label in rows}
        claim = Claim(name=name, split=split, fingerprint=fingerprint, first_numbers=first)
        claims = self.claims | {identity: claim}
        return self.model_copy(update={"claims": claims, "taken": _plus(self.taken, split, rows)})

    def finishing(self, identity: str, images: Mapping[int, int]) -> "Ledger":
        if self.is_done(identity):
            return self
        claim = self.claims[identity].model_copy(update={"first_numbers": None})
        total = _plus(self.images, claim.split, images)
        return self.model_copy(update={"claims": self.claims | {identity: claim}, "images": total})

    def metadata(self) -> dict[str, Any]:
        splits = [split for split in ("train", "test") if split in self.images]
        counts = {(s, label): n for s in splits for label, n in self.images[s].items()}
        numbered = map(str, range(len(self.declared_names), self.num_classes))
        return {
            "format_version": FORMAT_VERSION,
            "kind": "images",
            **row_counts({split: sum(self.images[split].values()) for split in splits}),
            "num_classes": self.num_classes,
            "class_counts": nested(counts, splits),
            "class_names": [*self.declared_names, *numbered],
        }


def _plus(counts: Counts, split: str, more: Mapping[int, int]) -> Counts:
    return counts | {split: dict(Counter(counts.get(split, {})) + Counter(more))}
