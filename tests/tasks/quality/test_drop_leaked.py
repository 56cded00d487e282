"""--drop-leaked."""

from functools import partial

import pytest

import shardmill
from shardmill import publish
from shardmill.loaders import open_dataset
from tests.support.commands import cli
from tests.support.reading import beside, data_files, images, warned
from tests.support.sources import copy_of, expected_tree, photo, shard, write_criteo

TRAIN = [(photo(row), row % 3) for row in range(12)]
OTHERS = [(photo(100 + row), row % 3) for row in range(3)]
layouts = pytest.mark.parametrize("layout", ["tree", "shared"])


def held_out(*rows):
    """The first is the same file, and the others are smaller copies."""
    leaks = [(copy_of(TRAIN[r][0], (90, 70)) if r != rows[0] else TRAIN[r][0], r % 3) for r in rows]
    return OTHERS + leaks


def without(*rows):
    return [(None if at in rows else data, label) for at, (data, label) in enumerate(TRAIN)]


def assert_holds(dataset, result, **splits):
    assert data_files(dataset, result) == expected_tree(splits)
    assert images(dataset, result) in ({}, expected_tree(splits))
    for version in range(1, result.version + 1):
        assert cli("verify", f"{dataset}@{version}").code == 0


@layouts
def test_leaked_train_rows_are_left_out_and_recorded(place, layout, small_parts):
    source, data = place / "source", place / "data"
    (source / "train.parquet").write(shard(TRAIN))
    (source / "test.parquet").write(shard(held_out(1, 7)))
    result = publish(source, data, drop_leaked=True, layout=layout, fail_on="no_leaked_images")
    assert_holds(data, result, train=without(1, 7), test=held_out(1, 7))
    assert (result.rejected, warned(result)) == (2, ["no_dropped_rows"])
    rejected = beside(data, result.report, "rejected.parquet").rows()
    assert [(row["row"], row["check"], row["reason"]) for row in rejected] == [
        (1, "dropped_as_leaked", "it is the same file as row 3 of test.parquet, in test"),
        (7, "dropped_as_leaked", "it looks the same as row 4 of test.parquet, in test"),
    ]
    assert open_dataset(data).origin(1).row == 2
    assert not publish(source, data, drop_leaked=True).changed


@layouts
def test_a_row_comes_back_when_its_copy_goes(source, data, layout, small_parts, conversions):
    (source / "train.parquet").write(shard(TRAIN))
    for leaks, converted in (((1,), [0, 4, 8]), ((1, 7), []), ((7, 8), [0]), ((), [4, 8])):
        (source / "test.parquet").write(shard(held_out(*leaks)))
        conversions.clear()
        result = publish(source, data, drop_leaked=True, layout=layout, allow_shrink=True)
        assert_holds(data, result, train=without(*leaks), test=held_out(*leaks))
        assert sorted(span.start for span in conversions if span.split == "train") == converted


@layouts
def test_a_kept_partition_loses_its_leaked_rows_without_its_source(source, data, layout):
    (source / "a/train.parquet").write(shard(TRAIN))
    publish(source / "a", data, partition="a", layout=layout)
    (source / "a/train.parquet").remove()
    (source / "b/test.parquet").write(shard(held_out(2, 5)))
    result = publish(source / "b", data, partition="b", drop_leaked=True)
    assert_holds(data, result, train=without(2, 5), test=held_out(2, 5))

    other = {"tree": "shared", "shared": "tree"}[layout]
    (source / "c/train.parquet").write(shard([(photo(50), 0)]))
    result = publish(source / "c", data, partition="c", layout=other)
    assert_holds(data, result, train=[*without(2, 5), (photo(50), 0)], test=held_out(2, 5))

    shardmill.drop(data, "b", "c")
    (source / "a/train.parquet").write(shard(TRAIN))
    assert_holds(data, publish(source / "a", data, partition="a", rebuild=True), train=TRAIN)


@layouts
def test_a_shard_that_is_in_both_splits_is_kept_in_test(source, data, layout):
    (source / "a/train-0.parquet").write(shard(TRAIN))
    for name in ("train-1", "test"):
        (source / f"a/{name}.parquet").write(shard(OTHERS))
    publish(source / "a", data, partition="a", drop_leaked=True, layout=layout)
    (source / "b/test.parquet").write(shard([(photo(50), 0)]))
    result = publish(source / "b", data, partition="b", drop_leaked=True)
    assert_holds(data, result, train=TRAIN, test=[*OTHERS, (photo(50), 0)])


def test_an_unchanged_partition_loses_the_rows_that_another_has_leaked_since(source, data):
    (source / "a/train.parquet").write(shard(TRAIN))
    (source / "b/test.parquet").write(shard(held_out(1, 2, 3)))
    again = partial(publish, source / "a", data, partition="a", drop_leaked=True)
    again()
    publish(source / "b", data, partition="b")
    with pytest.raises(shardmill.QualityError, match="`drop_leaked` took out 3 rows"):
        again()
    assert_holds(data, again(allow_shrink=True), train=without(1, 2, 3), test=held_out(1, 2, 3))
    assert not again().changed


def test_dropped_rows_do_not_excuse_or_count_as_bad_ones(source, data):
    (source / "train.parquet").write(shard([*TRAIN, (b"junk", 0)]))
    (source / "test.parquet").write(shard(held_out(1, 7)))
    with pytest.raises(shardmill.QualityError, match="1 row cannot be published"):
        publish(source, data, drop_leaked=True)
    assert publish(source, data, drop_leaked=True, max_rejected=1).rejected == 3


def test_it_is_refused_where_it_could_not_work(source, data):
    write_criteo(source)
    with pytest.raises(shardmill.UsageError, match="`drop_leaked` does not apply"):
        publish(source, data, drop_leaked=True)
    with pytest.raises(shardmill.UsageError, match="Leave out `validate='header'`"):
        publish(source, data, drop_leaked=True, validate="header")
