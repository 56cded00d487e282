"""Tags, rollbacks, dropped partitions and diffs."""

import json

import pytest

import shardmill
from shardmill import DatasetError, UsageError, publish, rollback
from shardmill.loaders import open_dataset
from tests.support import sources
from tests.support.commands import cli
from tests.support.reading import data_files, images, metadata
from tests.support.sources import every_layout, image_rows, shard, write_criteo, write_images


def publish_seeds(place, *seeds, write=write_criteo, **options):
    for seed in seeds:
        write(place / "source", seed)
        result = publish(place / "source", place / "data", **options)
    return result


def listed(dataset):
    return json.loads(cli("versions", dataset, "--json").out)


def test_a_tag_names_a_version_for_every_reader_and_makes_no_version(place):
    publish_seeds(place, 1, 2)
    assert cli("tag", place / "data@1", "v1.0").out == "Version 1 has the tag v1.0.\n"
    assert shardmill.tag(place / "data", "größer") == 2
    assert [(v["version"], v["tags"]) for v in listed(place / "data")] == [
        (1, ["v1.0"]),
        (2, ["größer"]),
    ]
    assert open_dataset(place / "data@v1.0").version == 1
    assert cli("path", place / "data@v1.0").out == cli("path", place / "data@1").out
    assert publish_seeds(place, 3).version == 3
    assert open_dataset(place / "data@größer").version == 2


def test_a_tag_moves_only_when_forced_and_can_be_removed(disk):
    publish_seeds(disk, 1, 2)
    assert cli("tag", disk / "data@1", "best").code == cli("tag", disk / "data@1", "best").code == 0
    refused = cli("tag", disk / "data@2", "best")
    assert (refused.code, "--force" in refused.err) == (1, True)
    assert cli("tag", disk / "data@2", "best", "--force").code == 0
    assert (
        cli("tag", disk / "data", "best", "--delete").out
        == "Removed the tag best from version 2.\n"
    )
    assert (
        cli("show", disk / "data@best").code
        == cli("tag", disk / "data", "best", "--delete").code
        == 1
    )


@pytest.mark.parametrize(
    "name", ["7", "\u0667", "latest", "Latest", "", "a/b", "a@b", "a b", "x" * 129]
)
def test_a_name_that_could_be_misread_is_no_tag(disk, name):
    with pytest.raises(UsageError, match="cannot be a tag"):
        shardmill.tag(disk / "data", name)


def test_a_tag_made_during_a_publish_is_kept(place, steps, conversions):
    publish_seeds(place, 1)
    steps.before("commit", lambda: shardmill.tag(place / "data", "first"))
    publish_seeds(place, 2)
    assert [v["tags"] for v in listed(place / "data")] == [["first"], []]
    assert len(conversions) == 4


@every_layout
def test_a_rollback_is_a_new_version_with_the_old_content_and_copies_nothing(place, write, options):
    data, good = place / "data", publish_seeds(place, 1, write=write, **options)
    publish_seeds(place, 2, write=write)
    stored = set(data.names())
    result = rollback(f"{data}@1")
    assert (result.version, result.restored, result.changed) == (3, 1, True)
    assert data_files(data, result) == data_files(data, good)
    assert set(data.names()) - stored == {"_log/00000003.json"}
    assert [v["change"] for v in listed(data)] == ["publish", "publish", "rollback to version 1"]
    assert not rollback(f"{data}@1").changed


def test_a_rollback_holds_until_the_source_changes(disk):
    publish_seeds(disk, 1, 2)
    rollback(disk / "data@1")
    held = publish(disk / "source", disk / "data")
    assert (held.version, held.changed, held.held) == (3, False, ("",))
    assert "rollback in version 3" in held.warnings[0]
    assert publish_seeds(disk, 3).version == 4
    assert publish_seeds(disk, 2).version == 5


def test_a_rollback_holds_a_day_through_other_days_further_rollbacks_and_vacuums(disk):
    def day(name, **options):
        return publish(disk / name, disk / "data", partition=name, allow_shrink=True, **options)

    for name in "abcd":
        write_criteo(disk / name, ord(name))
    day("a"), day("b"), day("c")
    assert rollback(disk / "data@2").held == ("c",)
    assert rollback(disk / "data@1").held == ("b",)
    day("d")
    shardmill.vacuum(disk / "data", 1, "0")
    assert [day(name).held for name in "abcd"] == [(), ("b",), ("c",), ()]
    assert metadata(disk, day("b", rebuild=True))["partitions"] == ["a", "b", "d"]
    assert (day("b").held, day("c").held) == ((), ("c",))


def test_undoing_a_rollback_ends_its_hold(disk):
    publish_seeds(disk, 1, 2)
    rollback(disk / "data@1")
    rollback(disk / "data@2")
    result = publish(disk / "source", disk / "data")
    assert (result.version, result.changed, result.held) == (4, False, ())


def test_a_rollback_holds_a_renaming_of_splits(disk):
    publish_seeds(disk, 1)
    publish(disk / "source", disk / "data", split={"test": "holdout"})
    rollback(disk / "data@1")
    assert publish(disk / "source", disk / "data", split={"test": "holdout"}).held == ("",)
    publish(disk / "source", disk / "data", split={"test": "holdout"}, rebuild=True)
    publish(disk / "source", disk / "data", split={"test": "test"})
    assert publish(disk / "source", disk / "data", split={"test": "holdout"}).changed


def test_a_rollback_gets_past_a_damaged_newest_version(disk):
    (disk.at(publish_seeds(disk, 1, 2).path) / "build.json").remove()
    assert rollback(disk / "data@1").version == 3
    assert shardmill.vacuum(disk / "data", 1, "0").deleted == (1, 2)
    assert publish(disk / "source", disk / "data").version == 4


def test_a_rollback_needs_a_version_that_opens(disk):
    first = publish_seeds(disk, 1)
    publish_seeds(disk, 2)
    assert cli("rollback", disk / "data").code == 2
    assert cli("rollback", disk / "data@9").code == 1
    (disk.at(first.path) / "manifest.parquet").write(b"junk")
    with pytest.raises(DatasetError, match="altered"):
        rollback(disk / "data@1")


@every_layout
def test_dropping_a_partition_gives_what_the_others_alone_give(place, write, options):
    for name in "abc":
        write(place / name, ord(name))
        publish(place / name, place / "data", partition=name, **options)
        if name != "b":
            without = publish(place / name, place / "without", partition=name)
    result = shardmill.drop(place / "data", "b")
    assert (result.version, metadata(place, result)["partitions"]) == (4, ["a", "c"])
    assert data_files(place / "data", result) == data_files(place / "without", without)
    assert cli("verify", place / "data").code == cli("verify", place / "data@3").code == 0
    assert publish(place / "b", place / "data", partition="b").version == 5


def test_the_unnamed_partition_can_be_dropped_but_not_an_unknown_or_the_last_one(disk):
    publish_seeds(disk, 1, write=write_images)
    rows = write_images(disk / "day", 2)
    publish(disk / "day", disk / "data", partition="day")
    assert "It has: '', 'day'" in cli("drop", disk / "data", "night").err
    assert cli("drop", disk / "data", "", "day").code == 2
    assert images(disk, shardmill.drop(disk / "data", "")) == sources.expected_tree(rows)


def test_diff_names_rows_classes_partitions_shards_and_settings(disk):
    (disk / "a/train-1.parquet").write(shard(image_rows(0, 6)))
    (disk / "a/train-2.parquet").write(shard(image_rows(1, 3)))
    publish(disk / "a", disk / "data", partition="a")
    (disk / "a/train-2.parquet").write(shard(image_rows(1, 4)))
    publish(disk / "a", disk / "data", partition="a", resize=8)
    (disk / "b/test.parquet").write(shard([(sources.picture(9), 3)], [*sources.CLASS_NAMES, "owl"]))
    publish(disk / "b", disk / "data", partition="b", resize=8)

    found = {
        (d.topic, d.name): (d.old, d.new) for d in shardmill.diff(disk / "data@1", disk / "data")
    }
    old, new = found.pop(("shards", "a train-2.parquet"))
    assert (old["rows"], new["rows"], old["content"] == new["content"]) == (3, 4, False)
    assert found == {
        ("rows", "train"): (9, 10),
        ("rows", "test"): (None, 1),
        ("classes", "class 1 in train"): (3, 4),
        ("classes", "class 3"): (None, "owl"),
        ("classes", "class 3 in test"): (None, 1),
        ("partitions", "b"): (None, {"shards": 1, "rows": 1}),
        ("settings", "a resize"): (None, 8),
        ("added", sources.id_of(image_rows(1, 4)[3][0])): (None, "dog"),
        ("added", sources.id_of(sources.picture(9))): (None, "owl"),
    }
    printed = cli("diff", disk / "data@1", disk / "data@3").out
    for line in ("9 -> 10 (+1)", "added: owl", "added: shards 1, rows 1", "a resize  none -> 8"):
        assert line in printed
    assert len(json.loads(cli("diff", disk / "data@3", disk / "data@1", "--json").out)) == 10
    assert "the same" in cli("diff", disk / "data@3", disk / "data").out


def test_diff_shows_a_changed_vocabulary_and_changed_content_with_the_same_counts(disk):
    publish_seeds(disk, 1)
    write_criteo(disk / "source", 1, vocab_sizes=[4, *sources.VOCAB_SIZES[1:]])
    publish(disk / "source", disk / "data")
    assert [(d.topic, d.name) for d in shardmill.diff(disk / "data@1", disk / "data@2")] == [
        ("shards", "test"),
        ("shards", "train"),
        ("settings", "vocab_sizes[0]"),
    ]
