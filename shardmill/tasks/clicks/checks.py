"""What the gate expects of a dataset of click logs."""

from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count
from shardmill.tasks.model.checks import (
    Check,
    Table,
    at_most,
    between,
    each,
    none_of,
    place,
)
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.sources.listing import FileListing

CHECKS = {
    "sizes_agree": "The binaries' sizes give the same number of rows",
    "types_fit_the_values": "The values make sense as the declared types",
    "splits_agree_on_metadata": "All splits declare the same metadata",
    "logs_agree_on_labels": "No split mixes rows with and without labels",
    "lines_parse": "Unreadable lines are within the limit",
    "partitions_agree_on_dense": "All partitions transform dense values alike",
    "partitions_agree_on_ids": "All partitions number their ids alike",
    "partitions_agree_on_columns": "All partitions have the same columns, in the same order",
    "columns_keep_their_types": "Each column has the same sort of values in every file",
    "counted_split_is_there": "The split that the vocabulary is made from exists",
    "labels_are_binary": "Labels other than 0 and 1 are within the limit",
    "dense_is_finite": "Rows with a dense value that is not finite are within the limit",
    "ids_in_vocabulary": "Rows with an id outside its vocabulary are within the limit",
    "published_ids_in_vocabulary": "Every published id is in its column's vocabulary",
    "every_key_has_an_id": "No key is unknown where all are meant to get ids",
    "parts_decode_to_source": "Every record decodes to its source row",
    "tensorflow_reads_parts": "TensorFlow reads the source's values from every part",
}
WARNINGS = {
    "no_missing_days": "The days inside the source have no gap",
    "dense_is_logged_once": "The dense values were not logs already",
    "splits_have_clicks": "Every split has clicks",
    "no_stray_labels": "Labels that are mostly 0 and 1 are all so",
    "one_vocabulary": "All partitions declare the same vocabulary sizes",
    "ids_keep_their_meaning": "Ids are numbered as before",
    "keys_are_counted_as_before": "Keys need the same count for an id, in the same splits",
}

_FEW_LABELS = 0.05  # Of a split's rows.


def no_missing_days(listing: FileListing, gaps: str | None) -> list[Check]:
    """Without days to compare there is no check, which would claim that there is no gap."""
    check = Check(
        "no_missing_days",
        Table.of("days", [{"gaps": len(gaps or "")}]),
        each(between("gaps", 0, 0), "source(s) with missing days"),
        lambda _: f"{listing.location} has no day {gaps}.",
        f"Copy what is missing, or pick the days with {option('train')} and {option('test')}.",
        warning=True,
    )
    return [] if gaps is None else [check]


def output_checks(plan: Plan, output: Output, unlabelled: Collection[str]) -> list[Check]:
    clicks = totals(output.manifest, "clicks", "split")
    return [
        Check(
            "parts_decode_to_source",
            Table("manifest", output.manifest),
            none_of("mismatched_rows", "differing record(s)"),
            lambda row: (
                f"{count(row['mismatched_rows'], 'record')} of {plan.dataset.url(row['path'])} "
                f"do not decode to the values in {place(row['partition'], row['shard'])}."
            ),
            "Run again. If it repeats, this is a fault in shardmill: please report it.",
        ),
        *([_published_ids(output)] if len(output.tables["id_columns"]) else []),
        Check(
            "splits_have_clicks",
            Table.of("clicks", [{"split": s, "clicks": clicks[s,]} for s in plan.splits]),
            each(between("clicks", 1), "split(s) without a click"),
            lambda row: f"{row['split']} has no clicks.",
            "Its labels may be placeholders: do not evaluate on them if so.",
            warning=True,
            subjects=lambda row: [("clicks", row["split"])],
        ),
        *(_odd_labels(output, unlabelled) if "schema" in output.metadata else ()),
    ]


def every_key_has_an_id(plan: Plan, output: Output) -> list[Check]:
    files = output.manifest.select(["partition", "path", "unknown_rows"]).to_pylist()
    rows = [
        {"path": file["path"], "unknown": sum(file["unknown_rows"])}
        for file in files
        if file["partition"] in plan.incoming
    ]
    check = Check(
        "every_key_has_an_id",
        Table.of("unknown_keys", rows),
        none_of("unknown", "key(s) without an id"),
        lambda row: f"{plan.dataset.url(row['path'])} has keys that the count missed.",
        f"Run again with {option('rebuild', True)}.",
    )
    return [check] if rows else []


def _odd_labels(output: Output, unlabelled: Collection[str]) -> list[Check]:
    """A declared label may be any number, but a few -1 or 2 among 0 and 1 are probably faults."""
    others = totals(output.manifest, "other_labels", "split")
    rows = [
        {"split": split, "odd": n if n < _FEW_LABELS * output.metadata["splits"][split] else 0}
        for (split,), n in others.items()
        if split not in unlabelled
    ]
    check = Check(
        "no_stray_labels",
        Table.of("labels", rows),
        none_of("odd", "stray label(s)"),
        lambda row: f"{row['split']} has {count(row['odd'], 'label')} other than 0 and 1.",
        "They are published as they are. Correct them if the label is meant to be 0 or 1.",
        warning=True,
    )
    return [check] if rows else []


def _published_ids(output: Output) -> Check:
    columns = output.tables["id_columns"]
    highest = np.array(output.manifest["highest_ids"].to_pylist())  # [parts, columns]
    columns = columns.append_column("path", output.manifest["path"].take(highest.argmax(axis=0)))
    columns = columns.append_column("last_id", pc.subtract(columns["vocab_size"], 1))
    return Check(
        "published_ids_in_vocabulary",
        Table("id_columns", columns),
        each(at_most("highest_id", "last_id"), "column(s) with too high an id"),
        lambda row: (
            f"{row['path']} has id {row['highest_id']} in column {row['name']}, "
            f"whose ids run from 0 to {row['last_id']}."
        ),
        f"Publish its partition again with {option('rebuild', True)}.",
        subjects=lambda row: [("ids", row["name"])],
    )
