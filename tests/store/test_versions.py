"""Versions, partitions and reuse."""

import dataclasses
import hashlib
import json
import os

import pytest

import shardmill
from shardmill import DatasetError, SourceError, UsageError, publish
from shardmill.loaders import open_dataset
from tests.support import sources
from tests.support.commands import cli
from tests.support.reading import data_files, gate_failure, images, manifest, metadata, warned
from tests.support.sources import both_kinds, image_rows, shard, train_name, write_images


@both_kinds
def test_a_second_publish_makes_no_version_and_writes_nothing(place, write):
    write(place / "source")
    first = publish(place / "source", place / "data")
    before = (place / "data").contents()
    second = publish(place / "source", place / "data")
    assert (first.version, first.changed, first.reused) == (1, True, 0)
    assert (second.version, second.changed, second.converted) == (1, False, 0)
    assert (second.path, second.rows, second.reused) == (first.path, first.rows, first.converted)
    assert (place / "data").contents() == before


@both_kinds
def test_the_same_content_from_elsewhere_makes_no_version(disk, write):
    write(disk / "source")
    publish(disk / "source", disk / "data")
    assert not publish((disk / "moved").copy_from(disk / "source"), disk / "data").changed


def test_only_a_changed_image_shard_is_converted_and_later_files_are_renumbered(place):
    rows = write_images(place / "source")
    first = publish(place / "source", place / "data")
    first_tree = sources.expected_tree(rows)
    rows["train"][6:12] = image_rows(77, 8)
    (place / "source" / train_name(1)).write(shard(image_rows(77, 8)))

    second = publish(place / "source", place / "data")
    assert (second.version, second.converted, second.reused) == (2, 1, 3)
    assert images(place, second) == sources.expected_tree(rows)
    assert images(place, first) == first_tree
    if place.is_local:
        old, new = (os.stat(f"{r.path}/test/class_000/img_00000.jpg") for r in (first, second))
        assert old.st_ino == new.st_ino
        assert not new.st_mode & 0o222


def test_a_series_that_grows_keeps_its_renamed_shards(disk):
    write_images(disk / "old", shards=3)
    publish(disk / "old", disk / "data")
    rows = write_images(disk / "new", shards=4)
    result = publish(disk / "new", disk / "data")
    assert (result.converted, result.reused) == (1, 4)
    assert images(disk, result) == sources.expected_tree(rows)
    assert manifest(disk / "data", result)[0]["shard"] == train_name(0, 4)


def test_only_a_changed_criteo_split_is_converted_and_the_other_is_shared(place):
    sources.write_criteo(place / "source")
    first = publish(place / "source", place / "data")
    sources.write_split(place / "source/test", sources.criteo_rows(5, 60))
    second = publish(place / "source", place / "data")
    assert (second.converted, second.reused, second.rows) == (1, 1, {"train": 200, "test": 60})
    old, new = ([row["path"] for row in manifest(place, result)] for result in (first, second))
    assert (old[0] == new[0], old[1] == new[1]) == (True, False)


def test_other_settings_make_a_new_version(disk):
    write_images(disk / "source")
    publish(disk / "source", disk / "data")
    resized = publish(disk / "source", disk / "data", resize=8)
    assert (resized.version, resized.converted) == (2, 4)
    assert open_dataset(disk / "data")[0][0].shape == (8, 12, 3)
    assert open_dataset(disk / "data@1")[0][0].shape == (16, 24, 3)


@both_kinds
def test_going_back_to_old_content_makes_a_new_version(disk, write):
    results = []
    for seed in (1, 2, 1):
        write(disk / "source", seed)
        results.append(publish(disk / "source", disk / "data"))
    assert [result.version for result in results] == [1, 2, 3]
    assert data_files(disk / "data", results[0]) == data_files(disk / "data", results[2])
    assert [cli("verify", disk / f"data@{number}").code for number in (1, 2, 3)] == [0, 0, 0]


@both_kinds
def test_bytes_do_not_depend_on_workers_or_storage(disk, s3, write, small_parts):
    options = {"train": 40_000} if write is sources.write_criteo else {}
    outputs = []
    for workers, place in ((1, disk / "a"), (7, disk / "b"), (3, s3)):
        write(place / "source", **options)
        result = publish(place / "source", place / "data", workers=workers)
        outputs.append((data_files(place / "data", result), metadata(place, result)))
    assert outputs[0] == outputs[1] == outputs[2]


def test_a_backfilled_day_takes_its_natural_place_and_keeps_the_newer_ones(place):
    days = {}
    for day in (10, 1, 2):
        days[day] = write_images(place / f"day_{day}", seed=day, shards=1)
        result = publish(place / f"day_{day}", place / "data", partition=f"day_{day}")
    joined = {s: [row for day in (1, 2, 10) for row in days[day][s]] for s in ("train", "test")}
    assert (result.version, result.converted, result.reused) == (3, 2, 0)
    assert metadata(place, result)["partitions"] == ["day_1", "day_2", "day_10"]
    assert images(place, result) == sources.expected_tree(joined)
    assert not publish(place / "day_10", place / "data", partition="day_10").changed


@both_kinds
def test_a_publish_replaces_one_partition_without_the_others_sources(disk, write):
    for day in (1, 2):
        write(disk / f"day_{day}", day)
        both = publish(disk / f"day_{day}", disk / "data", partition=f"day_{day}")
    disk.fs.rm(disk / "day_2", recursive=True)
    write(disk / "day_1", 3)
    replaced = publish(disk / "day_1", disk / "data", partition="day_1")

    def hashes(result, day):
        return [row["sha256"] for row in manifest(disk, result) if row["partition"] == day]

    assert hashes(replaced, "day_2") == hashes(both, "day_2") != []
    assert not set(hashes(replaced, "day_1")) & set(hashes(both, "day_1"))
    assert cli("verify", disk / "data").code == 0


def test_a_publish_without_a_partition_cannot_drop_named_ones(disk):
    write_images(disk / "source")
    publish(disk / "source", disk / "data", partition="day_1")
    with pytest.raises(UsageError, match="`partition`"):
        publish(disk / "source", disk / "data")


def test_a_first_partition_keeps_what_was_published_whole_and_says_so(disk):
    for seed, partition in enumerate((None, "day_1")):
        write_images(disk / "source", seed)
        result = publish(disk / "source", disk / "data", partition=partition)
    assert result.rows["train"] == 36
    assert "without `partition`" in result.warnings[0]


def test_a_dataset_keeps_its_kind(disk):
    write_images(disk / "images")
    sources.write_criteo(disk / "criteo")
    publish(disk / "images", disk / "data")
    with pytest.raises(DatasetError, match="kind images"):
        publish(disk / "criteo", disk / "data")


@pytest.mark.parametrize(("train", "test", "lost"), [(159, 50, "train"), (200, 0, "test")])
def test_losing_a_split_or_a_fifth_of_one_fails_unless_allowed(disk, train, test, lost):
    sources.write_criteo(disk / "old", train=200, test=50)
    publish(disk / "old", disk / "data")
    sources.write_criteo(disk / "new", train=train, test=test)
    assert f"{lost} had" in gate_failure(disk / "new", disk / "data", "splits_keep_their_rows")
    assert publish(disk / "new", disk / "data", allow_shrink=True).version == 2


def test_losing_exactly_a_fifth_passes_and_a_shrunken_partition_warns(disk):
    for day, rows in (("a", 200), ("b", 200), ("b", 120)):
        sources.write_criteo(disk / day, seed=ord(day), train=rows, test=0)
        result = publish(disk / day, disk / "data", partition=day)
    assert (result.rows, warned(result)) == ({"train": 320}, ["partition_keeps_its_rows"])


def test_validation_becomes_test_and_a_later_real_test_is_never_merged(disk):
    rows = write_images(disk / "source", others=["validation"])
    first = publish(disk / "source", disk / "data")
    assert first.rows == {"train": 18, "test": 3}
    assert "validation split is published as test" in first.warnings[0]

    rows = write_images(disk / "source", others=["validation", "test"])
    for split in (None, {"validation": "test"}):
        with pytest.raises(SourceError, match=r"split={'validation': 'validation'}"):
            publish(disk / "source", disk / "data", split=split)
    second = publish(disk / "source", disk / "data", split={"validation": "validation"})
    assert (second.converted, images(disk, second)) == (1, sources.expected_tree(rows))
    assert not publish(disk / "source", disk / "data").changed


def test_splits_merge_when_both_are_named_and_stay_merged(disk):
    write_images(disk / "source")
    merge = {"train": "all", "test": "all"}
    assert publish(disk / "source", disk / "data", split=merge).rows == {"all": 21}
    assert not publish(disk / "source", disk / "data").changed


@both_kinds
def test_every_file_has_its_hash_in_the_manifest(place, write):
    write(place / "source")
    rows = manifest(place, publish(place / "source", place / "data"))
    stored = (place / "data").contents(".jpg", ".tfrecord")
    assert {row["path"]: (row["sha256"], row["size"]) for row in rows} == {
        path: (hashlib.sha256(data).hexdigest(), len(data)) for path, data in stored.items()
    }


def test_a_newer_format_is_refused_by_readers_and_writers(disk):
    write_images(disk / "source")
    publish(disk / "source", disk / "data")
    (disk / "data/_log/00000002.json").write_json({"format_version": 3, "something": "new"})
    for use in (open_dataset, lambda data: publish(disk / "source", data)):
        with pytest.raises(DatasetError, match=r"format version 3.*Upgrade"):
            use(disk / "data")


def test_a_dataset_still_opens_after_it_is_moved(disk, s3):
    rows = write_images(disk / "source")
    publish(disk / "source", disk / "data")
    moved = (s3 / "moved").copy_from(disk / "data")
    assert cli("verify", moved).code == 0
    assert open_dataset(moved)[17][1] == rows["train"][17][1]


def test_the_result_is_frozen_and_is_plain_json(disk):
    write_images(disk / "source")
    result = publish(disk / "source", disk / "data")
    assert isinstance(result, shardmill.PublishResult)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.version = 2
    with pytest.raises(TypeError):
        result.rows["train"] = 0
    assert json.loads(json.dumps(dataclasses.asdict(result)))["rows"] == {"train": 18, "test": 3}
