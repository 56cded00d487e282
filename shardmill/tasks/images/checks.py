"""What the gate expects of an image dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.formats.images import NEARLY_FLAT
from shardmill.tasks.images.classes import Classes, longest, names_in
from shardmill.tasks.images.corrections import LABEL_COLUMNS
from shardmill.tasks.images.labels import UNLABELLED, each_label
from shardmill.tasks.images.names import empty_classes
from shardmill.tasks.images.options import MAX_CLASSES
from shardmill.tasks.images.shards import ShardProfile
from shardmill.tasks.model.checks import Check, Row, Table, between, each, equal, none_of, place
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.model.widgets import MOST_ROWS
from shardmill.tasks.sources.listing import FileListing

CHECKS = {
    "labels_in_range": "Every source label is a class, or -1 for none",
    "labels_are_dense": "Numbered labels do not leave most classes empty",
    "class_names_agree": "All shards and partitions have the same classes",
    "labels_are_of_one_sort": "Captions, text labels, numbered labels and lists are not mixed",
    "images_decode": "Broken images are within the limit",
    "image_files_exist": "Paths that lead to no file are within the limit",
    "captions_are_there": "Missing captions are within the limit",
    "rows_by_class": "Each class has as many rows as in the source",
    "published_labels_in_range": "Every published label is a class, or -1 for none",
}
WARNINGS = {
    "no_empty_class": "Every class has an image in every labelled split",
    "splits_are_labelled_or_not": "No split mixes labelled and unlabelled images",
    "depth_survives": "No 16-bit image became flat at 8 bits",
    "drawings_survive": "No picture loses its drawing with its transparency",
    "class_names_are_distinct": "No two classes differ only in case, spacing or Unicode form",
    "class_names_are_not_lists": "No class is named like a list of labels",
    "one_resize": "All partitions were resized alike",
    "classes_keep_their_numbers": "Each label names the same class as before",
}

_CAPTIONS, _TEXTS, _NUMBERS = "captions", "labels that are text", "numbers without class names"


def label_checks(
    source: FileListing, shards: Mapping[str, ShardProfile], num_classes: int | None
) -> list[Check]:
    names = longest(shard.columns.class_names for shard in shards.values())
    highest = (len(names) or num_classes or MAX_CLASSES) - 1
    extremes = [
        {
            "shard": name,
            "row": row if shard.rows is None else int(shard.rows[row]),
            "label": int(shard.labels[row]),
        }
        for name, shard in shards.items()
        if len(shard.labels) and shard.label_names is None
        for row in sorted({int(np.argmin(shard.labels)), int(np.argmax(shard.labels))})
    ]
    in_range = Check(
        "labels_in_range",
        Table.of("label_extremes", extremes),
        between("label", UNLABELLED, highest, unit="labels"),
        lambda row: f"{source.url(row['shard'])}, row {row['row']}, has label {row['label']}.",
        f"Labels run from 0 to {highest:,}, or are -1 for none. "
        "Correct the labels or the class names, or choose the column "
        f"with {option('label_column')}.",
    )
    declared = {source.url(name): shard.columns.class_names for name, shard in shards.items()}
    sorts = {
        source.url(name): _sort(
            captioned=shard.columns.is_captioned,
            texts=bool(shard.label_names),
            bare_numbers=not names and shard.labels.max(initial=UNLABELLED) != UNLABELLED,
        )
        for name, shard in shards.items()
        if len(shard.labels) or shard.columns.roles  # An empty tar has no columns to disagree.
    }
    agree = class_names_agree(declared, may_grow=False)
    are_lists = {
        source.url(name): shard.columns.is_multi_label
        for name, shard in shards.items()
        if shard.labels.max(initial=UNLABELLED) != UNLABELLED
    }
    return [*([in_range] if extremes else []), agree, _sorts_agree(sorts, are_lists)]


def _sort(*, captioned: bool, texts: bool, bare_numbers: bool) -> str:
    return (
        _CAPTIONS if captioned else _TEXTS if texts else _NUMBERS if bare_numbers else "no captions"
    )


def _sorts_agree(sorts: Mapping[str, str], are_lists: Mapping[str, bool]) -> Check:
    one_of_each = {sort: where for where, sort in sorts.items()}
    rows = [
        {
            "problem": f"{one_of_each[a]} has {a}, but {one_of_each[b]} has {b}.",
            "clash": int(a != b and (_CAPTIONS in (a, b) or {a, b} == {_TEXTS, _NUMBERS})),
        }
        for a, b in combinations_with_replacement(one_of_each, 2)
    ]
    if len(having := {is_list: where for where, is_list in are_lists.items()}) > 1:
        problem = f"{having[True]} has lists of labels, but {having[False]} has single labels."
        rows.append({"problem": problem, "clash": 1})
    return Check(
        "labels_are_of_one_sort",
        Table.of("label_sorts", rows),
        none_of("clash", "clash(es) between sorts of label"),
        lambda row: str(row["problem"]),
        "Write them alike, or choose the same column in each with "
        f"{option('label_column')} or {option('text_column')}.",
    )


def class_names_agree(declared: Mapping[str, Sequence[str] | None], *, may_grow: bool) -> Check:
    """With `may_grow`, one list may continue another: every label still means the same."""
    reference = longest(declared.values())
    owner = next((where for where, names in declared.items() if list(names or ()) == reference), "")
    rows = []
    for where, names in declared.items():
        names = names or reference  # noqa: PLW2901
        pairs = enumerate(zip(names, reference, strict=False))
        label = next((index for index, (a, b) in pairs if a != b), None)
        if label is not None:
            found, wanted = (f"class {label} as {n[label]!r}" for n in (names, reference))
        else:
            sizes = (len(reference if may_grow else names), len(reference))
            found, wanted = (count(size, "class", "classes") for size in sizes)
        rows.append({"where": where, "found": found, "wanted": wanted})
    return Check(
        "class_names_agree",
        Table.of("class_lists", rows),
        each(equal("wanted", "found"), "differing class list(s)"),
        lambda row: f"{row['where']} has {row['found']}, but {owner} has {row['wanted']}.",
        "Write them all with one class list.",
    )


def partition_checks(plan: Plan, classes: Classes) -> list[Check]:
    if len(plan.partitions) == 1 and not classes.named:
        return []
    summaries = {f"Partition {name!r}": summary for name, summary in classes.summaries.items()}
    names = {where: summary.class_names for where, summary in summaries.items()}
    names |= {"The dataset": list(classes.named)} if classes.named else {}
    sorts = {
        where: _sort(
            captioned=summary.captioned,
            texts=bool(summary.text_labels),
            bare_numbers=not summary.class_names and summary.highest_label != UNLABELLED,
        )
        for where, summary in summaries.items()
    }
    are_lists = {
        where: summary.multi_label
        for where, summary in summaries.items()
        if summary.text_labels or summary.highest_label != UNLABELLED
    }
    own = plan.reference.settings["resize"] or "none"
    sizes = [
        {"name": p.name, "resize": str(p.settings["resize"] or "none"), "own": str(own)}
        for p in plan.partitions
    ]
    highest = [
        {"name": name, "label": summary.highest_label}
        for name, summary in classes.summaries.items()
        if summary.highest_label != UNLABELLED  # Labels that are text have no numbers yet.
    ]
    last_class = (len(longest(names.values())) or MAX_CLASSES) - 1
    in_range = Check(
        "labels_in_range",
        Table.of("partition_labels", highest),
        between("label", UNLABELLED, last_class, unit="highest labels"),
        lambda row: f"Partition {row['name']!r} has label {row['label']}, which has no class.",
        "Correct its labels, or write it with class names that continue the others'.",
    )
    return [
        class_names_agree(names, may_grow=True),
        _sorts_agree(sorts, are_lists),
        *([in_range] if highest else []),
        Check(
            "one_resize",
            Table.of("partitions", sizes),
            each(equal("own", "resize"), "partition(s) of another size"),
            lambda row: (
                f"Partition {row['name']!r} has {option('resize')} {row['resize']}, not {own}."
            ),
            f"Publish every partition with the same {option('resize')} if that is not meant.",
            warning=True,
        ),
    ]


def output_checks(plan: Plan, classes: Classes, output: Output) -> list[Check]:
    labelled = each_label(output.manifest, "name") if classes.is_multi_label else output.manifest
    return [
        _rows_by_class(classes.source_counts(plan.partitions), output, classes.is_multi_label),
        Check(
            "published_labels_in_range",
            Table("manifest", labelled),
            between("label", UNLABELLED, output.metadata["num_classes"] - 1, unit="labels"),
            lambda row: f"{row['name']} has label {row['label']}, which is not a class.",
            f"Run again with {option('rebuild', True)}.",
        ),
        *_class_warnings(output),
        _depth_survives(output),
        _drawings_survive(output),
        *_classes_keep_their_numbers(plan, output),
    ]


def _classes_keep_their_numbers(plan: Plan, output: Output) -> list[Check]:
    if plan.head is None or not (before := names_in(plan.head)):
        return []
    number, now = plan.head.number, output.metadata["class_names"]
    rows = [
        {"label": label, "was": name, "now": now[label] if label < len(now) else name}
        for label, name in enumerate(before)
    ]
    check = Check(
        "classes_keep_their_numbers",
        Table.of("class_numbers", rows),
        each(equal("was", "now"), "label(s) with another class"),
        lambda row: (
            f"Label {row['label']} was {row['was']!r} in version {number}, and is {row['now']!r}."
        ),
        "A model trained on that version has other classes. Roll back if that is not meant.",
        warning=True,
        subjects=lambda row: [("class", row["label"])],
    )
    return [check]


def _rows_by_class(
    expected: Counter[tuple[str, int]], output: Output, is_multi_label: bool
) -> Check:
    found = Counter[Any]()
    for split, labels in output.metadata["class_counts"].items():
        found.update({(split, int(label)): rows for label, rows in labels.items()})
    relabelled = output.manifest.select(["split", *LABEL_COLUMNS])
    for row in relabelled.filter(pc.field("source_labels").is_valid()).to_pylist():
        now = [row["label"]] if row["labels"] is None else row["labels"]
        found.subtract((row["split"], label) for label in now)
        found.update((row["split"], label) for label in row["source_labels"])
    ones = pa.repeat(1, len(output.rejected))
    rejected = totals(output.rejected.append_column("rows", ones), "rows", "split", "label")
    if is_multi_label:  # A rejected row's list is not kept, so the row may have had any class.
        gaps = (expected - found).items()
        rejected = Counter({key: min(gap, rejected[key[0], UNLABELLED]) for key, gap in gaps})
    found.update(rejected)
    rows = [
        {"split": key[0], "label": key[1], "source_rows": expected[key], "found": found[key]}
        for key in sorted({*expected, *found})
    ]
    return Check(
        "rows_by_class",
        Table.of("classes", rows),
        each(equal("source_rows", "found"), "class(es) with another count"),
        lambda row: (
            f"Class {row['label']} of {row['split']} has {count(row['source_rows'], 'row')} "
            f"in the source, but {row['found']:,} were published or rejected."
        ),
        f"Run again with {option('rebuild', True)}.",
        subjects=lambda row: [("class", row["label"])],
    )


def _class_warnings(output: Output) -> list[Check]:
    counts, classes = output.metadata["class_counts"], output.metadata["num_classes"]
    empty = empty_classes(counts, classes)
    splits = Table.of(
        "split_classes",
        [
            {
                "split": split,
                "empty": len(empty.get(split, ())),
                "stray": labels.get(str(UNLABELLED), 0) if split in empty else 0,
            }
            for split, labels in counts.items()
        ],
    )

    def explain_empty(row: Row) -> str:
        labels = [str(label) for label in empty[row["split"]]]
        return (
            f"{row['split']} has no image of {row['empty']:,} of the {classes:,} classes "
            f"({some(labels, shown=3)})."
        )

    return [
        Check(
            "no_empty_class",
            splits,
            none_of("empty", "empty class(es)"),
            explain_empty,
            "torchvision's ImageFolder needs allow_empty=True for empty class folders, "
            "and Hugging Face's imagefolder needs their names as features.",
            warning=True,
            subjects=lambda row: [("class", n) for n in empty[row["split"]][:MOST_ROWS]],
        ),
        Check(
            "splits_are_labelled_or_not",
            splits,
            none_of("stray", "unlabelled image(s) in a labelled split"),
            lambda row: f"{row['split']} has labels, and {count(row['stray'], 'row')} without.",
            "Their multi-hot labels are all -1."
            if output.metadata.get("multi_label")
            else "They are in unlabelled/, which torchvision's ImageFolder takes for a class.",
            warning=True,
        ),
    ]


def _depth_survives(output: Output) -> Check:
    flat = pc.fill_null(pc.match_substring(output.manifest["changed"], NEARLY_FLAT), False)
    return Check(
        "depth_survives",
        Table("manifest", output.manifest.append_column("flat", flat.cast(pa.int8()))),
        none_of("flat", "flattened image(s)"),
        lambda row: (
            f"{place(row['partition'], row['shard'])}, row {row['row']}, "
            "uses little of its 16-bit range and is nearly flat at 8 bits."
        ),
        "Stretch its values in the source if the detail matters.",
        warning=True,
    )


def _drawings_survive(output: Output) -> Check:
    lost = output.manifest.select(["partition", "shard", "row"]).filter(
        output.manifest["loses_drawing"]
    )

    def explain(_: Row) -> str:
        [first] = lost.slice(0, 1).to_pylist()
        return (
            f"Trainers drop transparency, and with it the drawing of {count(len(lost), 'image')}, "
            f"such as {place(first['partition'], first['shard'])}, row {first['row']}."
        )

    return Check(
        "drawings_survive",
        Table.of("transparency", [{"images": len(lost)}]),
        none_of("images", "lost drawing(s)"),
        explain,
        f"Put them on a colour that shows them, such as {option('background', 'white')}.",
        warning=True,
    )
