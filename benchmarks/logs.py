"""Click logs to a published version, beside Polars and pyarrow: python benchmarks/logs.py"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from data import VOCAB_SIZES
from measure import Bench, Case, Measurement, in_new_process, print_comparison, run_parts, timed

import shardmill

MODULO = 40_000_000
AT_ONCE = 250_000
ROWS_A_FILE = 700_000
IDS = [f"C{n}" for n in range(1, 27)]
NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *IDS]
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def logs(bench: Bench) -> None:
    folder = bench.folder
    for name, rows in (("tiny", 100), ("day", bench.rows)):
        in_new_process(write_log, folder / name, rows, False)
    with open(folder / "day.gz", "wb") as packed:
        subprocess.run(["gzip", "-1", "-c", folder / "day"], stdout=packed, check=True)
    # One first day that, at full scale, has every id of Terabyte's vocabularies.
    in_new_process(write_log, folder / "all", round(max(VOCAB_SIZES) * bench.scale), True)
    whole = in_new_process(run_once, "publish", folder, "all")
    (folder / "all").unlink()
    (folder / "out").rename(folder / "terabyte")
    (folder / "terabyte/rows").write_text(str(whole.rows))

    def run(job: str, source: str) -> Measurement:
        try:
            return in_new_process(run_once, job, folder, source)
        finally:
            shutil.rmtree(folder / "out", ignore_errors=True)

    def polars_peers(source: str) -> dict[str, Case]:
        return {
            "Polars, rank": partial(run, "rank", source),
            "Polars, lookup table": partial(run, "look up", source),
        }

    peers = {
        **polars_peers("day"),
        "pyarrow, parsing only": partial(run, "parse", "day"),
        "pyarrow, parsing only, gzip": partial(run, "parse", "day.gz"),
    }
    ours = {
        "shardmill": partial(run, "publish", "day"),
        "shardmill, onto Terabyte's vocabularies": partial(run, "extend", "day"),
        "shardmill, gzip": partial(run, "publish", "day.gz"),
    }
    bench.compare(f"{bench.rows:,} lines", ours, peers, list(polars_peers("day")))
    if not bench.against:  # The other checkout may not read Parquet.
        in_new_process(write_parquet, folder / "tiny", folder / "tiny-parquet")
        in_new_process(write_parquet, folder / "day", folder / "parquet")
        ours, peers = {"shardmill": partial(run, "publish", "parquet")}, polars_peers("parquet")
        bench.compare(f"{bench.rows:,} rows of Parquet", ours, peers, list(peers))
    print_comparison(f"{whole.rows:,} lines of new ids", {"shardmill, once": [whole]})


def write_log(path: Path, rows: int, with_every_id: bool) -> None:
    """Terabyte's ids, skewed or each in turn. One dense cell in five is empty."""
    random = np.random.default_rng(rows)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with open(path, "wb") as file:
        for start in range(0, rows, AT_ONCE):
            count = min(AT_ONCE, rows - start)
            columns = [pa.array((random.random(count) < 0.033).astype(np.int8))]
            for _ in range(13):
                values = np.exp(random.standard_normal(count) * 2 + 2).astype(np.int64)
                columns.append(pa.array(values, mask=random.random(count) < 0.2))
            for size in VOCAB_SIZES:
                skewed = np.exp(random.random(count) * np.log(size)).astype(np.int64) - 1
                columns.append(
                    hashes(np.arange(start, start + count) % size if with_every_id else skewed)
                )
            pyarrow.csv.write_csv(pa.table(columns, [*map(str, range(40))]), file, options)


def hashes(ids: np.ndarray) -> pa.Array:
    """Eight hexadecimal digits each, whose keys are distinct and scattered."""
    values = ids * 2_654_435_761 % MODULO + (1 + ids % 100) * MODULO
    digits = HEX[values[:, None] >> np.arange(28, -4, -4) & 15]
    return pa.array(digits.view("S8")[:, 0]).cast(pa.string())


def write_parquet(log: Path, folder: Path) -> None:
    """The same rows, in files of about the size that Terabyte has on the Hub."""
    table = read_log(log).rename_columns(NAMES)
    folder.mkdir()
    for start in range(0, len(table), ROWS_A_FILE):
        pyarrow.parquet.write_table(table.slice(start, ROWS_A_FILE), folder / f"{start}.parquet")


def parse(source: Path, _dataset: Path) -> int:
    return len(read_log(source))


def read_log(source: Path) -> pa.Table:
    types = {f"f{n}": pa.int64() if n < 14 else pa.string() for n in range(40)}
    options = {
        "read_options": pyarrow.csv.ReadOptions(autogenerate_column_names=True),
        "parse_options": pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
    }
    return pyarrow.csv.read_csv(source, **options)


def number_with_polars(source: Path, dataset: Path, *, by_table: bool) -> int:
    """Read, number each column's keys in memory, and write. It checks and records nothing.

    `rank` is the usual way. A table with a place for every key is the fastest that was found:
    joins, `search_sorted`, `replace_strict` and categoricals were slower.
    """
    import polars as pl

    if source.is_dir():
        rows = pl.scan_parquet(source)
    else:
        types = {name: pl.String if name in IDS else pl.Int32 for name in NAMES}
        rows = pl.scan_csv(source, separator="\t", has_header=False, quote_char=None, schema=types)
    keys = pl.col(IDS).str.to_integer(base=16, dtype=pl.UInt32) % MODULO
    frame = rows.with_columns(keys).collect(engine="streaming")
    if by_table:
        table = pl.zeros(MODULO, pl.UInt32, eager=True)
        found = pl.collect_all(frame.lazy().select(pl.col(name).unique()) for name in IDS)
        for name, distinct in zip(IDS, found, strict=True):
            table.scatter(distinct[name].sort(), pl.int_range(len(distinct), eager=True))
            frame = frame.with_columns(table.gather(frame[name]).alias(name))
    else:
        frame = frame.with_columns(pl.col(IDS).rank("dense") - 1)
    dataset.mkdir(parents=True)
    frame.write_parquet(dataset / "ids.parquet", compression="lz4", statistics=False)
    return len(frame)


def publish(source: Path, dataset: Path) -> int:
    return shardmill.publish(source, dataset, partition="a", prefect=False).rows["train"]


def extend(source: Path, dataset: Path) -> int:
    if source.name == "tiny":
        return publish(source, dataset)
    shutil.copytree(source.parent / "terabyte/result", dataset, copy_function=os.link)
    result = shardmill.publish(source, dataset, partition="b", prefect=False)
    return result.rows["train"] - int((source.parent / "terabyte/rows").read_text())


def run_once(job: str, folder: Path, source: str) -> Measurement:
    os.environ["XDG_CACHE_HOME"] = str(folder / "out/cache")  # So the source is hashed each time.
    work = {
        "parse": parse,
        "publish": publish,
        "extend": extend,
        "rank": partial(number_with_polars, by_table=False),
        "look up": partial(number_with_polars, by_table=True),
    }[job]
    tiny = "tiny-parquet" if source == "parquet" else "tiny"
    return timed(
        lambda: work(folder / tiny, folder / "out/tiny"),
        lambda: work(folder / source, folder / "out/result"),
    )


if __name__ == "__main__":
    run_parts(__doc__, {"logs": logs}, rows=5_000_000)
