"""Views of click logs."""

import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.compute import field

from shardmill import UsageError
from shardmill.loaders import Loader, open_dataset
from shardmill.loaders.datasets.published.clicks import PublishedClicks
from shardmill.store.manifest import read_split, with_columns
from tests.support.views import joined, loader_of, rows_of

STORED = Path(__file__).parents[3] / "stored"


@pytest.fixture(params=["in order", "out of order"])
def either(request, clicks):
    """All the rows, and their numbers. Out of order, a view cannot work block by block."""
    if request.param == "in order":
        return clicks, np.arange(30_000)
    rows = np.random.default_rng(1).permutation(30_000)
    return clicks.select(rows), rows


def test_the_table_has_labels_partitions_and_carried_columns(either, log):
    data, rows = either
    assert data.table.to_pydict() == {
        "label": log.label[rows].tolist(),
        "partition": [f"day-{row // 10_000}" for row in rows],
        "row": rows.tolist(),
        "user": log.user[rows].tolist(),
        "country": log.country[rows].tolist(),
    }
    assert (data.targets.tolist(), data.classes) == (log.label[rows].tolist(), [])


def test_a_filter_can_use_columns_that_the_batches_lack(either, log):
    data, rows = either
    view = data.filter((field("country") == "né") & (field("partition") != "day-1"))
    view = view.filter(field("label") == 0)
    wanted = (log.country == "né") & (log.row // 10_000 != 1) & (log.label == 0)
    assert rows_of(view).tolist() == rows[wanted[rows]].tolist()
    last = rows[wanted[rows]][-1]
    assert view.origin(-1)[:3] == (f"day-{last // 10_000}", "train.parquet", last % 10_000)


def test_partitions_give_the_last_days(log):
    view = open_dataset(log.location, partitions=slice(-2, None), columns="row")
    assert rows_of(view).tolist() == [*range(10_000, 30_000)]


def test_downsample_keeps_every_click_and_a_share_of_the_rest(either, log):
    data, rows = either
    view = data.downsample(negatives=0.1)
    kept = rows_of(view)
    assert kept.tolist() == rows[np.isin(rows, kept)].tolist()
    assert len(kept) == len(view)
    assert log.label[kept].sum() == log.label.sum()
    negatives = kept[log.label[kept] == 0]
    assert len(negatives) == pytest.approx(0.1 * (log.label == 0).sum(), rel=0.06)
    assert np.histogram(negatives[negatives >= 10_000], 10)[0] == pytest.approx(
        [190] * 10, rel=0.25
    )
    assert sorted(rows_of(view, shuffle=True)) == sorted(kept)
    assert {*rows_of(data.downsample(0.1, seed=1))} != {*kept}
    assert len(data.downsample(1)) == 30_000


def test_the_rate_calibrates_a_prediction(either, log):
    view = either[0].downsample(0.5).filter(field("user") >= 0).downsample(0.4)
    q = log.label[rows_of(view)].mean()
    assert (either[0].negative_rate, view.negative_rate) == (1, 0.2)
    assert q / (q + (1 - q) / view.negative_rate) == pytest.approx(log.label.mean(), rel=0.04)


def test_a_rate_below_one_row_a_block_is_still_met(clicks, log):
    kept = [len(clicks.downsample(1e-4, seed)) - log.label.sum() for seed in range(60)]
    assert np.mean(kept) == pytest.approx(1e-4 * (log.label == 0).sum(), rel=0.2)


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data.downsample(0.1),
        lambda data: data.holdout(0.2)[1],
        lambda data: data.holdout(0.2, by="user")[1],
    ],
)
def test_a_day_keeps_its_rows_whichever_days_are_beside_it(log, view):
    earlier = rows_of(view(open_dataset(f"{log.location}@2", columns="row")))
    later = rows_of(view(open_dataset(log.location, partitions=["day-1", "day-2"], columns="row")))
    assert earlier[earlier >= 10_000].tolist() == later[later < 20_000].tolist()


@pytest.mark.parametrize("by", [None, "user"])
def test_holdout_parts_the_rows_or_their_groups(either, clicks, log, by):
    rest, held = map(rows_of, either[0].holdout(0.2, by=by))
    assert sorted([*rest, *held]) == [*range(30_000)]
    assert len(held) == pytest.approx(6000, rel=0.2 if by else 0.04)
    assert bool({*log.user[rest]} & {*log.user[held]}) == (by is None)
    assert sorted(held) == rows_of(clicks.holdout(0.2, by=by)[1]).tolist()


def test_half_of_a_balanced_epoch_is_clicks(either, log):
    view = either[0].balanced()
    loader = loader_of(view, shuffle=True)
    first, second = joined(loader), joined(loader)
    assert log.label[first].mean() == pytest.approx(0.5, abs=0.01)
    assert {*np.flatnonzero(log.label)} <= {*first}
    assert len(first) == 30_000
    assert sorted(first) != sorted(second)
    assert view.table["row"].take(loader.indices(0, epoch=0)).to_pylist() == first[:4096].tolist()


def test_weights_apply_to_clicks(either, log):
    data, rows = either
    drawn = rows_of(data.weighted((log.user % 3)[rows]), shuffle=True)
    shares = np.bincount(log.user % 3, log.user % 3) / (log.user % 3).sum()
    assert np.bincount(log.user[drawn] % 3) / 30_000 == pytest.approx(shares, abs=0.01)


def test_views_work_on_format_1():
    data = open_dataset(STORED / "format-1/criteo", partitions=slice(-1, None))
    [(_, labels)] = Loader(data.downsample(0.5), 8)
    assert sorted(labels[:, 0]) == [0, 0, 1, 1, 1, 1]
    assert data.filter(field("label") == 1).targets.tolist() == [1] * 4
    assert sum(map(len, data.holdout(0.5))) == len(data.balanced()) == 8


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("no column 'price'. .* label, partition, row", lambda d: d.filter(field("price") > 1)),
        ("has none of the 30,000", lambda d: d.filter(field("user") < 0)),
        ("negatives is 0. ", lambda d: d.downsample(0)),
        ("negatives is 10. ", lambda d: d.downsample(10)),
        ("have 0 clicks and 100 others", lambda d: d.select(range(1000, 1100)).balanced()),
    ],
)
def test_a_mistake_is_a_clear_error(clicks, message, mistake):
    with pytest.raises(UsageError, match=message):
        mistake(clicks)


@pytest.fixture
def reads(monkeypatch):
    """How often each block is fetched. Blocks are short, so that a small log has many."""
    monkeypatch.setattr("shardmill.loaders.datasets.published.clicks.BLOCK_ROWS", 1024)
    counts, fetch = Counter(), PublishedClicks._fetch_block

    def counted(self, file, block, rows):
        counts[file, block] += 1
        return fetch(self, file, block, rows)

    monkeypatch.setattr(PublishedClicks, "_fetch_block", counted)
    return counts


LARGE_VIEWS = {
    "downsample": lambda data: data.downsample(0.05),
    "sparse filter": lambda data: data.filter(field("user") == 7),
    "holdout": lambda data: data.holdout(0.1)[1],
    "mask": lambda data: data.filter(np.arange(800_000) % 10 == 0),
    "out of order": lambda data: data.select(
        np.random.default_rng(0).permutation(800_000)[:50_000]
    ),
    "balanced": lambda data: data.downsample(0.2).balanced(),
    "weighted": lambda data: data.weighted(np.where(np.arange(800_000) < 3000, 200, 1)),
}


@pytest.mark.parametrize("name", LARGE_VIEWS)
def test_a_shuffled_epoch_reads_each_block_about_once(long_log, reads, name):
    view = LARGE_VIEWS[name](open_dataset(long_log.location, columns="row"))
    reads.clear()
    batches = [batch["row"] for batch in Loader(view, 1024, shuffle=True, workers=0)]
    assert reads.total() <= 1.25 * 782
    assert len(np.unique(batches[0] // 1024)) > 100
    if name == "weighted":  # The heavy blocks are spread over the epoch.
        shares = [np.mean(batch < 3000) for batch in batches]
        assert np.percentile(shares, [5, 95]) == pytest.approx([0.43, 0.43], abs=0.12)
    elif name == "balanced":
        assert long_log.label[np.concatenate(batches)].mean() == pytest.approx(0.5, abs=0.01)
    else:
        assert np.sort(np.concatenate(batches)).tolist() == np.sort(view.table["row"]).tolist()


def test_the_manifests_counts_spare_the_scan(long_log, reads, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    view = open_dataset(long_log.location, partitions="day-1").downsample(0.1).balanced()
    assert not reads
    assert view.targets.sum() == long_log.label[400_000:].sum()


def test_a_host_counts_each_file_once_whatever_the_version_or_rate(
    long_log, reads, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def as_release_0_1_0(version, split, names):
        table = read_split(version, split, names)
        return with_columns(table, {"block_clicks": pa.nulls(len(table))})

    monkeypatch.setattr("shardmill.loaders.datasets.views.clicks.read_split", as_release_0_1_0)
    open_dataset(f"{long_log.location}@1").downsample(0.1)
    assert reads
    reads.clear()
    open_dataset(long_log.location, partitions="day-1").downsample(0.2)
    assert {file for file, _ in reads} <= {1}
    reads.clear()
    open_dataset(long_log.location).downsample(0.3, seed=1).downsample(0.5).balanced()
    assert not reads


def test_filters_that_print_alike_do_not_share_counts(long_log):
    data = open_dataset(long_log.location, partitions="day-0")
    for middle in (100, 101):
        users = [*range(30), middle, *range(470, 500)]
        wanted = np.isin(long_log.user[:400_000], users).sum()
        assert len(data.filter(field("user").isin(users))) == wanted


def test_downsample_keeps_nothing_for_each_row(long_log):
    open_dataset(long_log.location).downsample(0.5)
    data = open_dataset(long_log.location)
    tracemalloc.start()
    try:
        view = data.downsample(0.5)
        assert tracemalloc.get_traced_memory()[0] < len(view) // 8
    finally:
        tracemalloc.stop()
