"""What the gate expects of a Criteo dataset."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._words import count
from shardmill.tasks.criteo.binaries import Binaries
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.metadata import totals
from shardmill.tasks.quality.checks import Check, Row, Table, at_most, between, equal, place

WARNINGS = ("splits_have_clicks", "one_vocabulary")


def source_checks(splits: Mapping[str, Binaries]) -> list[Check]:
    declared = {split.metadata_url: split.declared.model_dump() for split in splits.values()}
    return [
        _sizes_agree(splits),
        _agreement(
            "splits_agree_on_metadata", declared, "Give every split the same metadata.json."
        ),
    ]


def _sizes_agree(splits: Mapping[str, Binaries]) -> Check:
    rows = []
    for split in splits.values():
        files = list(zip(split.files, split.row_bytes, strict=True))
        witness = next(file.key for file, size in files if file.size // size == split.rows)
        rows += [
            {
                "url": split.storage.url(file.key),
                "size": file.size,
                "expected_size": split.rows * size,
                "row_bytes": size,
                "versus": "" if file.key == witness else f" but {witness} holds {split.rows:,}",
            }
            for file, size in files
        ]

    def explain(row: Row) -> str:
        whole, rest = divmod(row["size"], row["row_bytes"])
        extra = f" and {count(rest, 'byte')}" if rest else ""
        return f"{row['url']} holds {count(whole, 'row')}{extra}{row['versus']}."

    return Check(
        "sizes_agree",
        Table.of("binaries", rows),
        equal("size", "expected_size"),
        explain,
        "A file is probably cut short or from another export: copy it again.",
    )


def _agreement(
    name: str, declared: Mapping[str, Mapping[str, Any]], remedy: str, *, warning: bool = False
) -> Check:
    first_place, first = next(iter(declared.items()))
    rows = [
        {"where": where, "key": key, "value": value, "first": _flat(first)[key]}
        for where, fields in declared.items()
        for key, value in _flat(fields).items()
    ]
    return Check(
        name,
        Table.of("declared", rows),
        equal("value", "first"),
        lambda row: (
            f"{row['where']} has {row['key']} {row['value']}, but {first_place} has {row['first']}."
        ),
        remedy,
        warning,
    )


def _flat(fields: Mapping[str, Any]) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in fields.items():
        if isinstance(value, list):
            flat |= {f"{key}[{index}]": json.dumps(item) for index, item in enumerate(value)}
        else:
            flat[key] = json.dumps(value)
    return flat


def partition_checks(plan: Plan) -> list[Check]:
    def declared(key: str) -> dict[str, dict[str, Any]]:
        return {f"partition {p.name!r}": {key: p.facts[key]} for p in plan.partitions}

    if len(plan.partitions) == 1:
        return []
    return [
        _agreement(
            "partitions_agree_on_dense_log",
            declared("dense_log"),
            "Their dense values would be on two scales. Publish this one as another dataset.",
        ),
        _agreement(
            "one_vocabulary",
            declared("vocab_sizes"),
            "The version takes the largest. Check that an id means the same in every partition.",
            warning=True,
        ),
    ]


def output_checks(plan: Plan, output: Output) -> list[Check]:
    clicks = totals(output.manifest, "clicks", "split")
    return [
        Check(
            "parts_decode_to_source",
            Table("manifest", output.manifest),
            between("mismatched_rows", 0, 0),
            lambda row: (
                f"{count(row['mismatched_rows'], 'record')} of {plan.dataset.url(row['path'])} "
                f"do not decode to the values in {place(row['partition'], row['shard'])}."
            ),
            "Run again. If it repeats, this is a fault in shardmill: please report it.",
        ),
        _published_ids(output),
        Check(
            "splits_have_clicks",
            Table.of("clicks", [{"split": s, "clicks": clicks[s,]} for s in plan.splits]),
            between("clicks", 1),
            lambda row: f"{row['split']} has no clicks.",
            "Its labels may be placeholders: do not evaluate on them if so.",
            warning=True,
        ),
    ]


def _published_ids(output: Output) -> Check:
    vocab_sizes = np.array(output.metadata["vocab_sizes"])
    highest = np.array(output.manifest["highest_ids"].to_pylist())  # [parts, columns]
    columns = {
        "column": np.arange(len(vocab_sizes)),
        "highest_id": highest.max(axis=0),
        "last_id": vocab_sizes - 1,
        "path": output.manifest["path"].take(highest.argmax(axis=0)),
    }
    return Check(
        "published_ids_in_vocabulary",
        Table("id_columns", pa.table(columns)),
        at_most("highest_id", "last_id"),
        lambda row: (
            f"{row['path']} has id {row['highest_id']} in column {row['column']}, "
            f"whose ids run from 0 to {row['last_id']}."
        ),
        "Publish its partition again with --rebuild.",
    )
