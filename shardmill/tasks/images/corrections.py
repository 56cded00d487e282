"""Apply a version's corrections to its images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.store import filenames
from shardmill.store.corrections import Corrections, Label
from shardmill.store.manifest import REMOVED
from shardmill.store.records import WITH_IMAGE_FEATURES
from shardmill.store.versions import Version
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.ids import changed_ids
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.model.checks import Check, Table, none_of
from shardmill.tasks.model.parts import PartRows, Rejection
from shardmill.tasks.model.plan import Output, PlacedShard, Plan

CHECKS = {"corrections_still_apply": "Every correction names the same image and class as before"}
WARNINGS = {"images_are_restored": "Every image whose removal was undone is back"}

LABEL_COLUMNS = ("label", "labels", "source_labels")


@dataclass(frozen=True)
class Correction:
    """The `Edit` that `relabel` and `remove` make."""

    change: str
    corrections: Corrections  # All those of the new version.
    older: Callable[[PlacedShard], Iterable[PartRows]]  # A shard's rows, in earlier versions.

    @property
    def digest(self) -> str:
        return self.corrections.digest


def corrections_of(plan: Plan, classes: Classes) -> tuple[Corrections, list[Check]]:
    """Return the version's corrections with today's class numbers, and the check that they fit."""
    edit = plan.edit
    given = edit.corrections if isinstance(edit, Correction) else Corrections.of(plan.head)
    if not given.ids:
        return given, []
    used = {label for labels in given.labels.values() for label in labels}
    now = {label: _renumbered(label, classes) for label in used}
    labels, lost = {}, []
    for id, old in given.labels.items():
        new = sorted(filter(None, map(now.get, old)))
        if len(new) == len(old) and (classes.is_multi_label or len(new) == 1):
            labels[id] = tuple(new)
        else:
            lost.append(id)
    problems = changed_ids(plan)  # The removed images would come back without a word.
    if lost:
        was = some([repr(name) for _, name in given.labels[lost[0]]]) or "no class"
        problems.append(
            f"The classes no longer fit the correction of {count(len(lost), 'image')}: "
            f"{lost[0]} was relabelled as {was}."
        )
    check = Check(
        "corrections_still_apply",
        Table.of("corrections", [{"problem": " ".join(problems), "problems": len(problems)}]),
        none_of("problems", "conflict(s) with corrections"),
        lambda row: str(row["problem"]),
        "Publish the source as before, or first undo the corrections that the newest version's "
        f"{filenames.CORRECTIONS} lists, with {option('undo')} of `relabel` or `remove`.",
    )
    return Corrections(given.removed, labels), [check]


def _renumbered(label: Label, classes: Classes) -> Label | None:
    (number, name), names = label, classes.known_names
    if classes.is_captioned:
        return None
    if number == UNLABELLED or names[number : number + 1] == [name]:
        return label
    if names.count(name) == 1:
        return names.index(name), name
    if name == str(number) and number < classes.count:  # The class had no name.
        return number, names[number] if number < len(names) else name
    return None


def relabelled(entry: dict[str, Any], wanted: Sequence[Label] | None, is_multi_label: bool) -> Any:
    """Return an image's `LABEL_COLUMNS`, with the `wanted` labels or else with the source's."""
    own = entry["labels"] if entry["labels"] is not None else [entry["label"]]
    source = own if entry["source_labels"] is None else entry["source_labels"]
    new = source if wanted is None else [number for number, _ in wanted]
    return {
        "label": UNLABELLED if is_multi_label else new[0],
        "labels": new if is_multi_label and new != [UNLABELLED] else None,
        "source_labels": None if new == source else source,
    }


def removal(row: int, label: int, id: str) -> Rejection:
    return Rejection(row, label, REMOVED, f"the image {id} was removed", id)


def awaiting_restore(rejected: pa.Table, corrections: Corrections) -> list[str]:
    """Return the partition of each image that is left out although it is no longer removed."""
    rows = rejected.filter(pc.is_valid(rejected["id"])).to_pylist()
    return [row["partition"] for row in rows if row["id"] not in corrections.removed]


def partitions_to_restore(head: Version) -> set[str]:
    if head.build.format_version < WITH_IMAGE_FEATURES:
        return set()
    return {*awaiting_restore(head.table(filenames.REJECTED), Corrections.of(head))}


def restored_check(output: Output, corrections: Corrections) -> list[Check]:
    waiting = awaiting_restore(output.rejected, corrections)
    named = some([name for name in dict.fromkeys(waiting) if name])
    check = Check(
        "images_are_restored",
        Table.of("restores", [{"images": len(waiting)}]),
        none_of("images", "image(s) still to restore"),
        lambda _: f"No kept version can give back {count(len(waiting), 'image')} that you removed.",
        f"Publish the source{f' of {named}' if named else ''} again to bring them back.",
        warning=True,
    )
    return [check] if waiting else []
