"""Taking images out of a dataset, and out of storage."""

import shlex

import pytest

import shardmill
from shardmill import UsageError, publish, remove, vacuum
from tests.support.commands import cli
from tests.support.reading import data_files, labelled_images, warned
from tests.support.sources import (
    copy_of,
    id_of,
    image_layouts,
    image_rows,
    photo,
    picture,
    shard,
    write_images,
)


def holds(dataset, image):
    return any(image in data for data in dataset.contents().values())


@image_layouts
def test_an_image_stays_out_and_the_printed_steps_delete_its_bytes(place, layout, small_parts):
    source, data = place / "source", place / "data"
    rows = write_images(source)["train"]
    names = data_files(data, publish(source, data, layout=layout))
    shardmill.tag(data, "paper")
    publish(source, data, rebuild=True)
    image, others = rows[7][0], [*rows[:7], *rows[8:]]

    ran = cli("remove", data, (place / "ids.csv").write(f"id\n{id_of(image)}\n".encode()))
    assert "versions 1-2, tagged paper" in ran.out.replace(" to ", "-").replace(", 2", "-2")
    result = publish(source, data, rebuild=True)
    assert (labelled_images(data, result), result.warnings) == (others, ())
    assert data_files(data, result) == {n: found for n, found in names.items() if found != image}

    assert holds(data, image)
    for command in ran.out.split("to delete those")[1].splitlines()[0].split("&&"):
        assert cli(*shlex.split(command)[1:]).code == 0
    assert not holds(data, image)
    assert cli("verify", data).code == 0
    assert not publish(source, data).changed


@image_layouts
def test_undo_takes_the_image_from_an_earlier_version(source, data, layout, small_parts):
    rows = write_images(source)["train"]
    before = data_files(data, publish(source, data, layout=layout))
    source.fs.rm(source, recursive=True)
    first, second = (id_of(rows[at][0]) for at in (0, 1))
    assert remove(data, [first]).still_in == (1,)
    assert remove(data, [second]).still_in == (1, 2)
    assert labelled_images(data, remove(data, [first], undo=True)) == [rows[0], *rows[2:]]
    result = remove(data, [second], undo=True)
    vacuum(data, keep=1, grace="0s")
    assert (data_files(data, result), result.warnings) == (before, ())
    assert cli("verify", data).code == 0


@image_layouts
def test_undo_after_a_vacuum_waits_for_the_partitions_own_source(disk, data, layout, small_parts):
    days = {day: write_images(disk / day, ord(day), 1, ())["train"] for day in "ab"}
    for day in days:
        publish(disk / day, data, partition=day, layout=layout)
    remove(data, [id := id_of(days["a"][2][0])])
    vacuum(data, keep=1, grace="0s")
    waiting = remove(data, [id], undo=True)
    assert warned(waiting) == ["images_are_restored"]
    assert "Publish the source of a again" in waiting.warnings[0]
    assert not publish(disk / "b", data, partition="b").changed
    result = publish(disk / "a", data, partition="a")
    assert (labelled_images(data, result), result.warnings) == ([*days["a"], *days["b"]], ())
    assert {cli("verify", f"{data}@{n}").code for n in (3, 4, 5)} == {0}


def test_a_removed_image_stays_out_wherever_it_arrives_again(disk, data):
    (disk / "a/train.parquet").write(shard(rows := image_rows(1)))
    (disk / "b/train.parquet").write(shard([*image_rows(2), rows[0]]))
    publish(disk / "a", data, partition="a", resize=8)
    remove(data, [id_of(rows[0][0])])
    result = publish(disk / "b", data, partition="b", resize=8)
    assert result.rows == {"train": 11}
    rejected = (data.at(result.path) / "rejected.parquet").rows()
    assert [(r["partition"], r["row"], r["check"]) for r in rejected] == [
        ("a", 0, "removed"),
        ("b", 6, "removed"),
    ]


def test_it_names_the_copies_that_stay(source, data):
    copy = copy_of(photo(1), (200, 150))
    (source / "train.parquet").write(
        shard([(photo(1), 0), (copy, 0), (photo(2), 1), (photo(3), 2)])
    )
    publish(source, data)
    assert f"under other ids: {id_of(copy)}." in remove(data, [id_of(photo(1))]).warnings[-1]


def test_an_unknown_id_or_an_emptied_split_changes_nothing(source, data):
    rows = write_images(source)
    publish(source, data)
    before = data.contents()
    with pytest.raises(UsageError, match=f"has the id '{id_of(picture(77))}', which no image"):
        remove(data, [id_of(rows["train"][0][0]), id_of(picture(77))])
    with pytest.raises(UsageError, match=r"leave the test split of .* empty"):
        remove(data, [id_of(image) for image, _ in rows["test"]])
    with pytest.raises(UsageError, match="Give a list of ids"):
        remove(data, {id_of(rows["train"][0][0]): False})
    assert data.contents() == before


def test_a_rollback_says_which_corrections_it_takes_back(source, data):
    image, _ = write_images(source)["train"][0]
    publish(source, data)
    remove(data, [id_of(image)])
    assert f"the corrections of 1 image: {id_of(image)}" in cli("rollback", f"{data}@1").out
    assert publish(source, data, rebuild=True).rows["train"] == 18


@image_layouts
def test_corrections_go_with_dropping_leaks(source, data, layout):
    rows = image_rows(0)
    (source / "train.parquet").write(shard(rows))
    (source / "test.parquet").write(shard(image_rows(1)))
    publish(source, data, layout=layout, drop_leaked=True)
    shardmill.relabel(data, {id_of(rows[0][0]): 1})
    remove(data, [id_of(rows[1][0])])
    (source / "test.parquet").write(shard([*image_rows(1), rows[0]]))
    result = publish(source, data, drop_leaked=True, allow_shrink=True)
    assert labelled_images(data, result) == rows[2:]
    assert labelled_images(data, result, "test") == [*image_rows(1), (rows[0][0], 1)]
