"""What the report shows of a dataset of click logs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmill._words import percent
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.statistics import BIN_VALUES, Ints, common_ids, dense_counts, quantile
from shardmill.tasks.model.checks import Row
from shardmill.tasks.model.drift import samples
from shardmill.tasks.model.metadata import sums_by
from shardmill.tasks.model.plan import Output
from shardmill.tasks.model.widgets import (
    ABOUT,
    MOST_ROWS,
    MOST_SPLITS,
    Bar,
    Cell,
    Chart,
    Grid,
    Section,
)
from shardmill.tasks.report.charts import BINS, histogram, one_value

_SHOWN_IDS = 4
_CHARTED = 0.001, 0.999  # Values beyond these quantiles go in the end columns.


def sections(output: Output, unlabelled: Collection[str], schema: Schema) -> list[Section]:
    manifest, by_column = output.manifest, dense_counts(output.manifest, schema.width("dense"))
    if len(by_column) and not by_column.any():  # Every row was rejected, or none decoded.
        return []
    scale = "log(x + 3)" if output.metadata["dense_log"] else "the source's values"
    scale = "after each column's transform" if "schema" in output.metadata else scale
    about = (
        f"Every row of every split, as stored: {scale}. Figures with ≈ are estimates: values are "
        "counted in bins, which round them toward zero by up to 6%."
    )
    dense = [
        replace(_dense(name, counts), subject=("dense", name))
        for name, counts in zip(schema.names("dense"), by_column, strict=True)
    ]
    return [
        _clicks(manifest, unlabelled),
        *([Section("Dense columns", about, charts=dense)] if dense else []),
        *([_ids(output)] if schema.names("categorical") else []),
        *([_unknown(output)] if len(output.tables["unknown_keys"]) else []),
    ]


def _clicks(manifest: pa.Table, unlabelled: Collection[str]) -> Section:
    def grid(title: str, keys: Sequence[str], found: list[Row]) -> Grid:
        highest = max((row["click_rate"] for row in found), default=0) or 1
        rows: list[list[Cell]] = [
            [
                *(row[key] or "(unnamed)" for key in keys),
                *(row["rows"], row["clicks"]),
                Bar(
                    "no labels" if row["split"] in unlabelled else _rate(row),
                    row["click_rate"] / highest,
                ),
            ]
            for row in found[-MOST_ROWS:]
        ]
        header = [*map(str.capitalize, keys), "Rows", "Clicks", "Rate"]
        subjects = [("clicks", *(row[key] for key in keys)) for row in found[-MOST_ROWS:]]
        return Grid(title, header, rows, len(found), subjects=subjects)

    partitions = sums_by(manifest, "split", "partition").to_pylist()
    partitions = partitions if any(row["partition"] for row in partitions) else []
    by_split = defaultdict(list)
    for row in partitions:
        by_split[row["split"]].append(row)
    charts = [
        Chart(
            f"{split}, by partition",
            [(row["click_rate"], f"{_rate(row)}: {row['partition']}") for row in rows],
            _rate(max(rows, key=lambda row: row["click_rate"])),
            [rows[0]["partition"], rows[-1]["partition"]],
        )
        for split, all_rows in list(by_split.items())[:MOST_SPLITS]
        if len(rows := all_rows[-MOST_ROWS:]) > 1 and split not in unlabelled
    ]
    grids = [
        grid("By split", ["split"], sums_by(manifest, "split").to_pylist()),
        grid("By partition", ["split", "partition"], partitions),
    ]
    return Section("Click rate", charts=charts, grids=grids)


def _rate(row: Row) -> str:
    return percent(row["click_rate"])


def _dense(title: str, counts: Ints) -> Chart:
    least, median, most = (quantile(counts, share) for share in (0, 0.5, 1))
    if least == most:
        return one_value(title, f"{ABOUT}{least:.3g}", "All are about this value.")
    low, high = (quantile(counts, share) for share in _CHARTED)
    edges = np.linspace(*((low, high) if low < high else (least, most)), BINS + 1)
    # A stored bin may be wider than a column, so its rows are spread evenly over its width.
    used = np.flatnonzero(counts)
    ends = np.union1d(used, used + 1)
    below = np.interp(edges, BIN_VALUES[ends], np.concatenate([[0], counts.cumsum()])[ends])
    below[0], below[-1] = 0, counts.sum()
    note = f"From {ABOUT}{least:.3g} to {ABOUT}{most:.3g}, median {ABOUT}{median:.3g}."
    return histogram(title, np.diff(below), edges, "{:.3g}".format, note, ABOUT)


def _ids(output: Output) -> Section:
    manifest, hotness = output.manifest, output.metadata["hotness_per_table"]
    total, rows = samples(manifest), []
    for row, common in zip(
        output.tables["id_columns"].to_pylist(), common_ids(manifest, len(hotness)), strict=True
    ):
        about, slots = ABOUT * row["is_estimate"], total * hotness[row["column"]]
        ids = min(row["ids_used"], slots)  # An estimate can exceed the number of values.
        share = ids / max(row["vocab_size"], 1)
        used = Bar(f"{about}{ids:,} ({about}{percent(share)})", share)
        most = [
            f"{id}\u00a0({ABOUT}{percent(n / slots)})" for id, n in common.most_common(_SHOWN_IDS)
        ]
        rows.append((row["name"], row["vocab_size"], used, ", ".join(most)))
    header = ["Column", "Vocabulary size", "Ids in use", "Most common ids (share of values)"]
    return Section(
        "Sparse columns",
        "Figures with ≈ are estimates. The ids in use come from a sample of the ids, and are "
        "usually within 10%. The most common ids come from up to 8,192 evenly spaced rows of each "
        "file, so those with small shares may be there by chance.",
        grids=[
            Grid(
                "Vocabulary use", header, rows, is_wide=True, subjects=[("ids", r[0]) for r in rows]
            )
        ],
    )


def _unknown(output: Output) -> Section:
    splits = list(output.metadata["splits"])[:MOST_SPLITS]
    by_name: dict[str, dict[str, Cell]] = defaultdict(dict)
    for row in output.tables["unknown_keys"].to_pylist():
        by_name[row["name"]][row["split"]] = Bar(percent(row["share"]), row["share"])
    rows = [[name, *(bars.get(split, "") for split in splits)] for name, bars in by_name.items()]
    return Section(
        "Unknown keys",
        "The share of rows that have the id 1, which stands for a rare or unknown key. "
        "A list counts if any of its keys is unknown.",
        grids=[Grid("By column and split", ["Column", *splits], rows, is_wide=True)],
    )
