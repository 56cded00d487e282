"""Drift, and the statistics that it is found from."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import publish
from shardmill.formats.click_records import Rows
from shardmill.tasks.clicks import drift as criteo_drift
from shardmill.tasks.clicks import statistics
from shardmill.tasks.clicks.counting import Counting
from shardmill.tasks.clicks.schema import CRITEO, criteo_schema
from shardmill.tasks.images.drift import class_share_checks
from shardmill.tasks.model.drift import Comparison
from tests.support.reading import gate_failure, warned
from tests.support.sources import picture, shard, write_split

SIZES = [4, 50, 2000, 10**7] * 6 + [300, 10**5]


def day(seed, count=4000, rate=0.25):
    random = np.random.default_rng(seed)
    return {
        "label": (random.random(count) < rate).astype("<i4"),
        "dense": np.exp(random.normal(2, 2, (count, 13))).clip(0, 1e9).astype("<i4"),
        "category": (np.exp(random.random((count, 26)) * np.log(SIZES)) - 1).astype("<i4"),
    }


def drifted(warning):
    rows = day(9, rate=0.15 if warning == "click_rate_is_steady" else 0.25)
    rows["dense"][:, 4] *= 3 if warning == "dense_values_are_steady" else 1
    rows["category"][::2, 6] += 2000 * (warning == "ids_are_familiar")
    rows["category"][:, 1] *= warning != "ids_stay_varied"
    return rows


def write(source, rows):
    write_split(source / "train", rows, vocab_sizes=[2 * size for size in SIZES])


@pytest.mark.parametrize(
    ("warning", "words"),
    [
        ("click_rate_is_steady", "The click rate is 1"),
        ("dense_values_are_steady", "Dense column I5 "),
        ("ids_are_familiar", "the ids in column C7 "),
        ("ids_stay_varied", "Column C2 of "),
    ],
)
def test_a_day_that_differs_is_named_without_reading_the_old_ones(
    source, data, warning, words, small_parts
):
    for number in range(3):
        write(source, day(number))
        assert warned(publish(source, data, partition=f"day_{number}")) == []
    for name in data.names():
        if name.endswith(".tfrecord"):
            (data / name).write(bytes(len((data / name).read())))
    write(source, drifted(warning))
    message = gate_failure(source, data, warning, partition="day_3", fail_on=warning)
    assert words in message
    assert "partition day_3" in message
    assert "partitions day_0 to day_2" in message
    assert warned(publish(source, data, partition="day_3")) == [warning]
    write(source, day(4))
    assert warned(publish(source, data, partition="day_4")) == []


def test_a_dataset_without_partitions_is_compared_with_its_last_version(source, data):
    for rows, expected in (
        (day(0), []),
        (day(1), []),
        (day(2, rate=0.4), ["click_rate_is_steady"]),
    ):
        write(source, rows)
        assert warned(result := publish(source, data)) == expected
    assert "in version 2" in result.warnings[0]
    gate_failure(source, data, "click_rate_is_steady", fail_on="click_rate_is_steady")


def test_a_backfill_compares_each_day_with_those_before_it(source, data):
    for number in range(1, 5):
        write(source / f"2026-01-0{number}", day(number, rate=0.1 if number == 4 else 0.25))
    [warning] = shardmill.backfill(source / "{date}", data, "2026-01-01", "2026-01-04").warnings
    assert "in train of partition 2026-01-04" in warning
    assert warning.count("The click rate") == 1


def test_class_shares_that_moved_are_named(source, data):
    def write_labels(seed, counts):
        labels = np.repeat([0, 1, 2], counts).tolist()
        rows = [(picture(1000 * seed + at), label) for at, label in enumerate(labels)]
        (source / "train.parquet").write(shard(rows))

    for name, counts in enumerate(([100, 100, 100], [90, 105, 110])):
        write_labels(name, counts)
        assert warned(publish(source, data, partition=str(name))) == []
    write_labels(2, [20, 30, 250])
    message = gate_failure(
        source, data, "class_shares_are_steady", partition="2", fail_on="class_shares_are_steady"
    )
    assert "class 2 ('fox') is 83.3% of train of partition 2, and 34.7% in partitions" in message


def classes_drift(old, new):
    old, new = (
        pa.table({"label": own, "labels": pa.nulls(len(own)), "rows": np.ones_like(own)})
        for own in (old, new)
    )
    checks = class_share_checks([Comparison("train", "", "", new, [old])], [])
    return any(check.looks_failed() for check in checks)


@pytest.mark.parametrize("classes", [2, 100, 20_000])
@pytest.mark.parametrize("sizes", [(3, 3), (50, 2000), (1000, 1000), (100_000, 30), (10**5, 10**5)])
def test_classes_drawn_alike_stay_quiet(classes, sizes):
    random = np.random.default_rng(classes)
    for skew in (0, 1):
        shares = 1 / np.arange(1, classes + 1) ** skew
        for _ in range(10):
            draws = (random.choice(classes, size, p=shares / shares.sum()) for size in sizes)
            assert not classes_drift(*draws)


def test_one_class_that_vanishes_among_a_hundred_is_drift():
    old, new = np.random.default_rng(0).integers(100, size=(2, 30_000))
    assert classes_drift(old, new[new != 17])


def part(rows, hotness=(1,) * 26, chunk=1000):
    dense, ids = np.log(rows["dense"] + 3, dtype="f4"), rows["category"].astype("i8")
    whole, counting = (
        Rows(dense, ids, rows["label"].astype("f4")),
        Counting(criteo_schema(hotness), len(ids)),
    )
    for start in range(0, len(ids), chunk):
        counting.add(whole.take(slice(start, start + chunk)))
    table = pa.Table.from_pylist([counting.entry()], pa.schema(statistics.FIELDS))
    table = table.append_column("rows", [[len(ids)]])
    return table.append_column("clicks", [[int(rows["label"].sum())]])


def criteo_warnings(old, new):
    pair = Comparison("train", "", "", new, old)
    return [
        check.name
        for check in criteo_drift.drift_checks([pair], (), CRITEO)
        if check.looks_failed()
    ]


@pytest.mark.parametrize(
    "sizes", [(5, 5), (20, 50_000), (50_000, 20), (2000, 2000), (30_000, 300, 30_000, 9000)]
)
@pytest.mark.parametrize("rate", [0.002, 0.25])
def test_criteo_rows_drawn_alike_stay_quiet(sizes, rate):
    for seed in range(8):
        *old, new = (part(day((seed, at), size, rate)) for at, size in enumerate(sizes))
        assert criteo_warnings(old, new) == []


def test_ids_that_turn_over_every_day_warn_only_at_first():
    days = [day(number) for number in range(5)]
    for number, rows in enumerate(days):
        rows["category"][:2000, 1] = 50 + 20 * number + np.arange(2000) % 20
    parts = [part(rows) for rows in days]
    found = [criteo_warnings(parts[:at], parts[at]) for at in range(1, 5)]
    assert found == [["ids_are_familiar"], [], [], []]


@pytest.mark.parametrize("count", [100, 4000])
def test_ids_that_are_all_new_warn_every_day_however_small(count):
    parts = [part(day(number, 30_000)) for number in range(2)]
    for number in (2, 3):
        rows = day(number, count)
        rows["category"] += number * 10**7
        parts.append(part(rows))
        assert "ids_are_familiar" in criteo_warnings(parts[:-1], parts[-1])


def test_real_rows_stay_quiet_against_their_other_half(samples, source, data):
    lines = (samples / "criteo-text/train.tiny.csv").read_bytes().splitlines(keepends=True)
    for name, rows in (("a", lines[1:1000]), ("b", lines[1000:])):
        (source / "train.csv").write(b"".join([lines[0], *rows]))
        assert warned(publish(source, data, partition=name)) == []


def test_merged_statistics_are_those_of_the_rows_together():
    days = [day(seed, count) for seed, count in enumerate((3000, 1, 5000))]
    parts = pa.concat_tables(part(rows, chunk=700) for rows in days)
    dense, ids = (np.concatenate([rows[name] for rows in days]) for name in ("dense", "category"))

    for counts, values in zip(
        statistics.dense_counts(parts, 13), np.log(dense.T + 3.0), strict=True
    ):
        assert counts.sum() == len(values)
        for share in (0, 0.5, 0.99, 1):
            true = np.quantile(values, share, method="inverted_cdf")
            assert true * 15 / 16 <= statistics.quantile(counts, share) <= true + 1e-6

    sample, common = statistics.IdSample.of(26, parts), statistics.common_ids(parts, 26)
    for column, values in enumerate(ids.T):
        true = Counter(values.tolist())
        assert sample.distinct()[column] == pytest.approx(len(true), rel=0.2 * (len(true) > 256))
        assert common[column].most_common(1) == true.most_common(1)
        if len(true) <= 256:
            assert sorted(sample.counts[sample.keys >> 32 == column]) == sorted(true.values())


def test_statistics_do_not_depend_on_how_the_rows_were_read():
    rows = day(0, 20_000)
    assert part(rows, chunk=333) == part(rows, chunk=20_000)


def test_a_multi_hot_table_counts_an_id_once_in_a_row():
    rows = day(0, 10) | {"category": np.tile([7, 7, 8, *[0] * 25], (10, 1))}
    sample = statistics.IdSample.of(26, part(rows, (3, *[1] * 25)))
    assert sample.counts[sample.keys >> 32 == 0].tolist() == [10, 10]


def test_negative_and_tiny_dense_values_keep_their_order():
    counting, values = Counting(CRITEO, 5), np.array([-8, -0.0, 0, 2**-20, 3], "f4")
    counting.add(Rows(np.tile(values[:, None], 13), np.zeros((5, 26), "i8"), np.zeros(5, "f4")))
    table = pa.Table.from_pylist([counting.entry()], pa.schema(statistics.FIELDS))
    counts = statistics.dense_counts(table, 13)[0]
    assert [statistics.quantile(counts, (at + 1) / 5) for at in range(5)] == values.tolist()
