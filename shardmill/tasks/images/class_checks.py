"""Checks on the classes themselves, which need no image."""

import re
import unicodedata
from collections import defaultdict

from shardmill._spelling import option
from shardmill._words import some
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.images.options import MAX_CLASSES
from shardmill.tasks.model.checks import Check, Table, at_most, none_of
from shardmill.tasks.model.plan import Plan

_ALWAYS_ALLOWED = 1000  # Empty classes, so that any sample of ImageNet passes.
_ALLOWED_PER_USED = 10
_LIST = re.compile(r"\[.*[, ].*\]|[0-9]+([,;| ] ?[0-9]+)+|[^;|]+[;|].+")


def class_checks(plan: Plan, classes: Classes) -> list[Check]:
    if classes.known_names:
        return [_names_are_distinct(classes.known_names), _names_are_no_lists(classes.known_names)]
    # A label past the limit has a check of its own.
    return [_labels_are_dense(plan, classes)] if 0 < classes.count <= MAX_CLASSES else []


def _labels_are_dense(plan: Plan, classes: Classes) -> Check:
    used = {label for _, label in classes.source_counts(plan.partitions)} - {UNLABELLED}
    before = plan.head.metadata["num_classes"] if plan.head else 0
    usual = len(used) + max(_ALWAYS_ALLOWED, _ALLOWED_PER_USED * len(used))
    row = {"classes": classes.count, "allowed": max(usual, before, *classes.asked.values())}
    return Check(
        "labels_are_dense",
        Table.of("class_count", [row]),
        at_most("classes", "allowed", "class(es)"),
        lambda _: (
            f"The highest label is {classes.count - 1}, which makes {classes.count:,} classes, "
            f"and only {len(used):,} of them would have an image."
        ),
        "If the labels are ids, write them as text, and each becomes a class. "
        f"If there are that many classes, give {option('num_classes', classes.count)}.",
    )


def _names_are_no_lists(names: list[str]) -> Check:
    lists = [repr(name) for name in names if _LIST.fullmatch(name)]
    return Check(
        "class_names_are_not_lists",
        Table.of("class_names", [{"lists": len(lists)}]),
        none_of("lists", "name(s) like a list"),
        lambda _: f"{some(lists, shown=3)} look like lists of labels, but each is one class.",
        "For several labels an image, write lists in Parquet, metadata.jsonl or a tar's JSON.",
        warning=True,
    )


def _names_are_distinct(names: list[str]) -> Check:
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        plain = "".join(unicodedata.normalize("NFKC", name).casefold().split())
        # Two Unicode forms look the same, unless they are written out.
        spellings[plain].append(
            repr(name) if unicodedata.is_normalized("NFC", name) else ascii(name)
        )
    rows = [{"names": some(own), "spare": len(own) - 1} for own in spellings.values() if own[1:]]
    return Check(
        "class_names_are_distinct",
        Table.of("class_spellings", rows or [{"names": "", "spare": 0}]),
        none_of("spare", "second spelling(s) of a name"),
        lambda row: (
            f"{row['names']} differ only in letter case, spacing or Unicode form, "
            "and are separate classes."
        ),
        "Spell them alike in the source if they are one class.",
        warning=True,
    )
