"""Warnings about the columns that images carry, and those that they leave behind."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.tasks.images.carried import turned_to_text
from shardmill.tasks.model.checks import Check, Row, Table, none_of, place
from shardmill.tasks.model.plan import Output

WARNINGS = {
    "no_columns_left_out": "No column of the source is left out unasked",
    "partitions_carry_the_same_columns": "Every partition has every carried column, of one sort",
    "coordinates_still_fit": "No image was resized or rotated beside carried columns",
}


def left_out_text(names: Sequence[str]) -> str:
    return f"Left out {count(len(names), 'column')} of the source: {some(names, shown=20)}."


def left_out_check(names: Sequence[str]) -> Check:
    return Check(
        "no_columns_left_out",
        Table.of("columns", [{"left_out": len(names)}]),
        none_of("left_out", "column(s) left out"),
        lambda _: left_out_text(names),
        f"To carry them to the loader, give {option('columns', ['all'])}, or name some.",
        warning=True,
    )


def partition_check(schemas: Mapping[str, pa.Schema], carried: pa.Schema) -> Check:
    problems = turned_to_text(schemas, carried)
    for where, own in schemas.items():
        if lacking := [name for name in carried.names if name not in own.names]:
            problems.append(f"The images of {where} have only nulls in {some(lacking)}.")
    rows = [{"problem": problem, "problems": 1} for problem in problems]
    return Check(
        "partitions_carry_the_same_columns",
        Table.of("partition_columns", rows or [{"problem": "", "problems": 0}]),
        none_of("problems", "mismatch(es) in columns"),
        lambda row: str(row["problem"]),
        f"Publish every partition with the same {option('columns')} and types if you can.",
        warning=True,
    )


def coordinates_check(output: Output, carried: pa.Schema) -> Check:
    is_moved = pc.match_substring_regex(output.manifest["changed"], "resized|rotated")
    moved = output.manifest.select(["partition", "shard", "row", "changed"]).filter(is_moved)

    def explain(_: Row) -> str:
        [first] = moved.slice(0, 1).to_pylist()
        return (
            f"Any coordinates in {some(carried.names)} are the source's, and no longer fit "
            f"{count(len(moved), 'image')}, such as {place(first['partition'], first['shard'])}, "
            f"row {first['row']} ({first['changed']})."
        )

    return Check(
        "coordinates_still_fit",
        Table.of("coordinates", [{"images": len(moved)}]),
        none_of("images", "resized or rotated image(s)"),
        explain,
        "Map them with the columns source_width, source_height and orientation.",
        warning=True,
    )
