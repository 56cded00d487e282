"""Giving images other labels, without touching their source."""

import pytest

import shardmill
from shardmill import SourceError, UsageError, publish, relabel
from tests.support.commands import cli
from tests.support.reading import data_files, gate_failure, labelled_images, manifest, metadata
from tests.support.sources import (
    id_of,
    image_layouts,
    image_rows,
    picture,
    shard,
    table,
    write_criteo,
    write_images,
)


@image_layouts
def test_a_label_lasts_through_later_publishes_until_it_is_undone(place, layout, small_parts):
    source, data = place / "source", place / "data"
    rows = write_images(source)["train"]
    publish(source, data, layout=layout)
    untouched, (image, was) = source.contents(), rows[7]
    corrected = [*rows[:7], (image, (was + 1) % 3), *rows[8:]]

    result = relabel(data, {id_of(image): (was + 1) % 3})
    assert (result.version, result.ids) == (2, (id_of(image),))
    assert labelled_images(data, result) == corrected
    assert metadata(data, result)["class_counts"]["train"][str(was)] == 5
    assert source.contents() == untouched
    assert not publish(source, data).changed
    assert labelled_images(data, publish(source, data, rebuild=True)) == corrected

    (source / "train-00001-of-00003.parquet").write(shard([(picture(99), 0), *rows[6:12]]))
    grown = publish(source, data)
    assert labelled_images(data, grown) == [*corrected[:6], (picture(99), 0), *corrected[6:]]
    undone = relabel(data, [id_of(image)], undo=True)
    assert labelled_images(data, undone) == [*rows[:6], (picture(99), 0), *rows[6:]]
    assert {cli("verify", f"{data}@{n}").code for n in range(1, undone.version + 1)} == {0}


@image_layouts
def test_only_the_relabelled_file_gets_another_name(source, data, layout):
    image, label = write_images(source)["train"][0]
    before = data_files(data, publish(source, data, layout=layout))
    after = data_files(data, relabel(data, {id_of(image): "fox"}))
    assert label == 0
    assert before.pop("train/class_000/img_00000.jpg") == image
    assert after.pop("train/class_002/img_00000_from_class_000.jpg") == image
    assert before == after


def test_a_label_lasts_through_a_backfill_and_new_class_numbers(disk, data):
    rows = image_rows(1)
    (disk / "2026-01-01/train.parquet").write(shard(rows))
    shardmill.backfill(disk / "{date}", data, "2026-01-01", "2026-01-01")
    relabel(data, {id_of(rows[0][0]): "fox"})
    (disk / "2026-01-01/train.parquet").write(shard(rows, ["fox", "cat", "dog"]))
    (disk / "2026-01-02/train.parquet").write(shard(image_rows(2), ["fox", "cat", "dog"]))
    result = shardmill.backfill(disk / "{date}", data, "2026-01-01", "2026-01-02")
    assert labelled_images(data, result) == [(rows[0][0], 0), *rows[1:], *image_rows(2)]


def test_a_correction_that_no_longer_fits_stops_the_publish(source, data):
    (source / "train.parquet").write(shard(rows := image_rows(1)))
    publish(source, data)
    relabel(data, {id_of(rows[0][0]): "fox"})
    (source / "train.parquet").write(shard(rows, ["cat", "dog", "wolf"]))
    message = gate_failure(source, data, "corrections_still_apply")
    assert f"{id_of(rows[0][0])} was relabelled as 'fox'" in message
    relabel(data, [id_of(rows[0][0])], undo=True)
    assert labelled_images(data, publish(source, data)) == rows


def test_other_ids_would_lose_the_corrections_and_are_refused(source, data):
    (source / "train.parquet").write(table(0, key=[*"abcd"]))
    publish(source, data, id_column="key")
    shardmill.remove(data, ["b"])
    assert "ids from the images' bytes" in gate_failure(source, data, "corrections_still_apply")


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n{0},fox\n{1},0\n",
        "\ufeffFixes of March\r\n\r\nLabel;Note;ID\r\n Fox ;ok;{0}\r\n;;\r\n0.0;;{upper}\r\n",
        "id\tlabel\n{0}\t2\n{1}\tcat\n{0}\tfox\n",
    ],
    ids=["clean", "from a spreadsheet", "tabs and a repeat"],
)
def test_a_csv_as_people_save_it(source, data, disk, text):
    (source / "train.parquet").write(shard(rows := image_rows(1)))
    publish(source, data)
    ids = [id_of(image) for image, _ in rows]
    file = (disk / "fixes.csv").write(text.format(*ids, upper=ids[1].upper()).encode())
    ran = cli("relabel", data, file)
    assert (ran.code, "relabelled  2 images" in ran.out) == (0, True)
    assert [row["label"] for row in manifest(data, publish(source, data))] == [2, 0, 0, 1, 2, 0]
    assert "Nothing changed" in cli("relabel", data, file).out
    assert "2 relabelled" in cli("show", data).out


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("id,label\n{0},fox\nabc,dog\n", UsageError, "line 3, has the id 'abc', which no image"),
        ("id,label\n{0},foxx\n", UsageError, "line 2, has the label 'foxx'.*Did you mean 'fox'"),
        ("id,label\n{0},3\n", UsageError, "label '3', which is no class"),
        ("id,label\n{0},\n", UsageError, "label '', which is no class"),
        ("id,label\n{0},fox\n{0},cat\n", UsageError, "line 3, gives .* a second label"),
        ("id,label\n{0}\n", SourceError, "line 2: it has 1 cells"),
        ("id,label\n", SourceError, "lists no image"),
        ("{0},fox\n", SourceError, "no header with the columns id and label"),
    ],
)
def test_a_wrong_row_changes_nothing(source, data, disk, text, error, message):
    (source / "train.parquet").write(shard(rows := image_rows(1)))
    publish(source, data)
    before = data.contents()
    with pytest.raises(error, match=message):
        relabel(data, (disk / "fixes.csv").write(text.format(id_of(rows[0][0])).encode()))
    assert data.contents() == before


def test_a_name_wins_over_a_number_and_may_be_in_any_unicode_form(source, data):
    (source / "train.parquet").write(shard(rows := image_rows(0, 3), ["2", "caf\u00e9", "0"]))
    publish(source, data)
    labels = dict(zip((id_of(image) for image, _ in rows), ["CAFE\u0301", "0", 0], strict=True))
    assert [label for _, label in labelled_images(data, relabel(data, labels))] == [1, 2, 0]


def test_a_cell_that_is_one_classs_name_and_anothers_number_is_refused(source, data, disk):
    (source / "train.parquet").write(table(0, 3, label=["1", "2", "3"]))
    publish(source, data)

    def fix(column):
        file = (disk / "fixes.csv").write(f"id,{column}\n{id_of(picture(0))},2\n".encode())
        return manifest(data, relabel(data, file))[0]["label"]

    with pytest.raises(UsageError, match="Rename the column class_name or class_number"):
        fix("label")
    assert (fix("class_name"), fix("Class Number")) == (1, 2)


def test_only_images_with_classes_can_be_relabelled(disk):
    (disk / "captions/train.parquet").write(table(0, label=None, text=[*"abcd"]))
    write_criteo(disk / "clicks")
    for name, message in (("captions", "has no classes"), ("clicks", "has no images")):
        publish(disk / name, disk / f"{name}-data")
        with pytest.raises(UsageError, match=message):
            relabel(disk / f"{name}-data", {id_of(picture(0)): 1})


def test_identical_images_share_an_id_so_one_row_ends_their_conflict(source, data):
    (source / "train.parquet").write(shard([*image_rows(0), (picture(0), 1)]))
    assert "no_label_conflicts" in str(publish(source, data).warnings)
    result = relabel(data, {id_of(picture(0)): "cat"})
    assert labelled_images(data, result) == [*image_rows(0), (picture(0), 0)]
    assert "no_label_conflicts" not in str(result.warnings)


def test_a_users_suite_gates_it_and_a_dry_run_changes_nothing(source, data):
    (source / "train.parquet").write(shard(rows := image_rows(0, 3)))
    publish(source, data)
    rule = {
        "type": "expect_column_values_to_be_between",
        "kwargs": {"column": "rows", "min_value": 1},
    }
    suite = {"name": "no_gap", "meta": {"table": "classes"}, "expectations": [rule]}
    with pytest.raises(shardmill.QualityError, match="no_gap"):
        relabel(data, {id_of(rows[0][0]): "dog"}, suite=suite)
    assert relabel(data, {id_of(rows[0][0]): "dog"}, dry_run=True).version == 2
    assert len((data / "_log").names()) == 1


def test_a_correction_and_a_publish_that_race_both_land(disk, data, steps):
    days = {day: write_images(disk / day, ord(day), 1, ())["train"] for day in "ab"}
    publish(disk / "a", data, partition="a")
    image, label = days["a"][0]
    steps.before("commit", lambda: relabel(data, {id_of(image): (label + 1) % 3}))
    result = publish(disk / "b", data, partition="b")
    assert labelled_images(data, result) == [(image, (label + 1) % 3), *days["a"][1:], *days["b"]]


def test_diff_lists_the_ids_that_were_added_removed_and_relabelled(source, data):
    (source / "train.parquet").write(shard(rows := image_rows(0)))
    publish(source, data)
    relabel(data, {id_of(rows[1][0]): -1})
    (source / "train.parquet").write(shard([(picture(50), 2), *rows[1:]]))
    publish(source, data)
    found = [tuple(vars(d).values()) for d in shardmill.diff(f"{data}@1", data)]
    assert found[-3:] == [
        ("added", id_of(picture(50)), None, "fox"),
        ("removed", id_of(rows[0][0]), "cat", None),
        ("relabelled", id_of(rows[1][0]), "dog", "unlabelled"),
    ]
    assert (
        f"relabelled\n  {id_of(rows[1][0])}  dog -> unlabelled"
        in cli("diff", f"{data}@1", data).out
    )
