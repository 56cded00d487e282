"""Which shards a tree holds, and the file numbers that they took.

A shard claims its numbers before any file appears and is marked done after the last, so a call
that is killed between the two is finished by the next, under the same names.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from shardmill._errors import DatasetError
from shardmill._spelling import option
from shardmill.store.records import FORMAT_VERSION, LogRecord, Record
from shardmill.tasks.convert.selection import stable_name
from shardmill.tasks.images.classes import Classes, longest, nested
from shardmill.tasks.images.names import class_folder
from shardmill.tasks.model.metadata import row_counts

Counts = dict[str, dict[int, int]]  # By split and label.


class Claim(Record):
    name: str
    split: str
    fingerprint: str
    first_numbers: dict[int, int] | None  # By label; None once every file is in the tree.


class Ledger(LogRecord):
    newest_format: ClassVar[int] = 2  # Format 2 added captions.

    claims: dict[str, Claim] = {}
    taken: Counts = {}
    images: Counts = {}  # Of the shards that are done.
    declared_names: list[str] = []
    num_classes: int = 0
    captioned: bool = False
    has_text_labels: bool = False

    def identity(self, name: str, neighbours: Collection[str]) -> str:
        """Return the key of a shard's claim, even if an earlier call named a folder above it."""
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
                f"and convert only adds. Use a new {option('output_dir')}, or `shardmill publish`."
            )

    def with_classes(self, classes: Classes, root: str) -> "Ledger":
        """Take in the classes of new shards, which must continue the tree's."""
        declared = classes.known_names
        grown = max(classes.count, self.num_classes)
        renamed = any(a != b for a, b in zip(declared, self.declared_names, strict=False))
        widened = self.num_classes and class_folder(0, grown) != class_folder(0, self.num_classes)
        # Text labels and numbers without names would share numbers that mean other classes.
        clashes = bool(classes.named) and self.num_classes > len(self.declared_names)
        clashes = clashes or (self.has_text_labels and classes.count > 0 and not declared)
        if (
            renamed
            or widened
            or clashes
            or (self.claims and self.captioned != classes.is_captioned)
        ):
            raise DatasetError(
                f"These shards have other classes, or another sort of label, than the tree in "
                f"{root}. Convert all the shards in one call, to a new {option('output_dir')}."
            )
        update = {
            "declared_names": longest([declared, self.declared_names]),
            "num_classes": grown,
            "captioned": classes.is_captioned,
            "has_text_labels": self.has_text_labels or bool(classes.named),
        }
        return self.model_copy(update=update).needing(2 if classes.is_captioned else 1)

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
            **({"captioned": True} if self.captioned else {}),
        }


def _plus(counts: Counts, split: str, more: Mapping[int, int]) -> Counts:
    return counts | {split: dict(Counter(counts.get(split, {})) + Counter(more))}
