"""Counted vocabularies, and the encoder: python benchmarks/vocabularies.py"""

import os
import shutil
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from logs import IDS, NAMES, ROWS_A_FILE, number_with_polars, read_log, write_log, write_parquet
from measure import Bench, Measurement, in_new_process, run_parts, timed

import shardmill
from shardmill.loaders import open_encoder

DISTINCT_KEYS = 300_000_000
SCHEMA = {"label": "label", "dense": NAMES[1:14], "categorical": IDS}
OPTIONS: dict[str, dict[str, Any]] = {
    "Criteo": {},
    "Criteo, --min-count 2": {"min_count": 2},
    "--schema, --min-count 2": {"schema": SCHEMA | {"header": NAMES}, "min_count": 2},
}


def publishing(bench: Bench) -> None:
    folder = bench.folder
    for name, rows in (("tiny", 100), ("day", bench.rows)):
        in_new_process(write_log, folder / name, rows, False)
        in_new_process(write_parquet, folder / name, folder / f"{name}-parquet")

    def run(ending: str, options: dict[str, Any] | None) -> Measurement:
        try:
            return in_new_process(publish_once, folder, ending, options)
        finally:
            shutil.rmtree(folder / "out", ignore_errors=True)

    for form, ending in (("text", ""), ("Parquet", "-parquet")):
        ours = {name: partial(run, ending, options) for name, options in OPTIONS.items() if options}
        peers = {"Polars, rank": partial(run, ending, None)}
        bench.compare(f"{bench.rows:,} rows of {form}", ours, peers, list(peers))


def publish(source: Path, dataset: Path, options: dict[str, Any], partition: str = "a") -> int:
    os.environ["XDG_CACHE_HOME"] = str(dataset.parent / "cache")  # So the source is hashed.
    result = shardmill.publish(source, dataset, partition=partition, prefect=False, **options)
    return result.rows["train"]


def publish_once(folder: Path, ending: str, options: dict[str, Any] | None) -> Measurement:
    polars = partial(number_with_polars, by_table=False)
    work = polars if options is None else partial(publish, options=options)
    return timed(
        *(partial(work, folder / f"{n}{ending}", folder / "out" / n) for n in ("tiny", "day"))
    )


def counting(bench: Bench) -> None:
    """One key in four occurs twice, which is about the share that repeats in Criteo's sample."""
    folder, keys = bench.folder, round(DISTINCT_KEYS * bench.scale)
    for name, first, count in (
        ("tiny", 0, 2600),
        ("day", 0, keys),
        ("small", keys - 10**6, 2 * 10**6),
    ):
        in_new_process(write_keys, folder / name, first // len(IDS), -(-count // len(IDS)))
    print("\n| Counting | Rows | Ids in all | Seconds | Peak memory | Vocabulary files written |")
    print("|---|---:|---:|---:|---:|---:|")
    written = rows = 0
    for title, name in ((f"{keys:,} distinct keys", "day"), ("A small day on top", "small")):
        run = in_new_process(count_once, folder, name)
        shards = folder / "out/counted/shards"
        size = sum(file.stat().st_size for file in shards.glob("*/*.parquet"))
        ids = sum(shardmill.loaders.open_dataset(shards.parent).metadata["vocab_sizes"])
        cells = f"{run.rows - rows:,} | {ids:,} | {run.seconds:.1f} | {run.peak_bytes / 1e9:.2f} GB"
        print(f"| {title} | {cells} | {(size - written) / 1e6:,.0f} MB |", flush=True)
        written, rows = size, run.rows


def write_keys(folder: Path, first: int, distinct: int) -> None:
    """Each column has `distinct` user ids of up to 13 digits. Those that repeat lie far apart."""
    folder.mkdir()
    numbers = first + np.concatenate([np.arange(distinct), np.arange(0, distinct, 4)])
    for start in range(0, len(numbers), ROWS_A_FILE):
        some = numbers[start : start + ROWS_A_FILE]
        ids = {name: (some * 2_654_435_761 + at) % 2**42 for at, name in enumerate(IDS)}
        table = pa.table({"label": some % 30 == 0} | ids)
        pyarrow.parquet.write_table(table, folder / f"{start}.parquet", use_dictionary=False)


def count_once(folder: Path, name: str) -> Measurement:
    options = {"schema": {"label": "label", "categorical": IDS}, "min_count": 2}
    return timed(
        lambda: publish(folder / "tiny", folder / f"out/tiny-{name}", options),
        lambda: publish(folder / name, folder / "out/counted", options, name),
    )


def encoding(bench: Bench) -> None:
    folder = bench.folder
    in_new_process(write_log, folder / "day", bench.rows, False)
    print(
        f"\n| Encoder of {bench.rows:,} rows | Keys | One row, ms: dict, Arrow, pandas | Rows/s |"
    )
    print("|---|---:|---:|---:|")
    for name, options in OPTIONS.items():
        in_new_process(publish, folder / "day", folder / "out", options)
        print(f"| {name} | {in_new_process(encode, folder, bench.repeats)} |", flush=True)
        shutil.rmtree(folder / "out")


def encode(folder: Path, repeats: int) -> str:
    """Time one thread on the last million rows, from a saved encoder."""

    def seconds(rows: Any) -> float:
        began = time.perf_counter()
        encoder.encode(rows)
        return time.perf_counter() - began

    open_encoder(folder / "out").save(folder / "encoder")
    encoder = open_encoder(folder / "encoder")
    table = read_log(folder / "day").rename_columns(NAMES)[-(10**6) :].combine_chunks()
    forms = (pa.Table.to_pylist, lambda row: row, pa.Table.to_pandas)
    one = [
        statistics.median(seconds(form(table.slice(n, 1))) for n in range(500)) for form in forms
    ]
    batches = [table.slice(start, 8192) for start in range(0, len(table), 8192)]
    rate = statistics.median(len(table) / sum(map(seconds, batches)) for _ in range(repeats))
    latencies = ", ".join(f"{1000 * each:.2f}" for each in one)
    return f"{sum(encoder.metadata['vocab_sizes']):,} | {latencies} | {rate:,.0f}"


if __name__ == "__main__":
    parts = {"publishing": publishing, "counting": counting, "encoding": encoding}
    run_parts(__doc__, parts, rows=4_000_000)
