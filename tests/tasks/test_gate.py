"""Every check, failing. Those that guard against our own faults get such a fault."""

import dataclasses
import re
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import SourceError, UsageError, publish
from shardmill.tasks import publish as steps
from shardmill.tasks.criteo import part as criteo_part
from shardmill.tasks.images import part as image_part
from shardmill.tasks.quality import checks, gate
from tests.support.reading import gate_failure, images, manifest, metadata, warned
from tests.support.sources import (
    VOCAB_SIZES,
    criteo_rows,
    expected_tree,
    image_rows,
    parquet,
    picture,
    shard,
    train_name,
    write_criteo,
    write_images,
    write_split,
)


@pytest.fixture
def source(disk):
    return disk / "source"


@pytest.fixture
def data(disk):
    return disk / "data"


def after_converting(monkeypatch, action):
    original = steps.run_parts

    def run_parts(plan, *arguments):
        parts = original(plan, *arguments)
        action(plan)
        return parts

    monkeypatch.setattr(steps, "run_parts", run_parts)


def misread_images(monkeypatch, change):
    original = image_part.read_rows
    monkeypatch.setattr(image_part, "read_rows", lambda *a: map(change, original(*a)))


def with_bad_images(source):
    rows = write_images(source)
    broken = rows["train"][6:12]
    broken[1], broken[4] = (picture(1)[:-60], broken[1][1]), (None, broken[4][1])
    (source / train_name(1)).write(shard(broken))
    rows["train"][7], rows["train"][10] = (None, broken[1][1]), (None, broken[4][1])
    return rows


class TestImages:
    @pytest.mark.parametrize("missing", [0, 1, 2])
    def test_a_gap_in_a_series_fails_before_any_conversion(self, source, data, missing):
        write_images(source)
        (source / train_name(missing)).remove()
        assert train_name(missing) in gate_failure(source, data, "series_is_complete")
        assert (data / "versions").names() == []

    @pytest.mark.parametrize(
        ("stray", "cause"),
        [
            (train_name(0, 2), "mixes series of 2, 3"),
            ("train-00001-of-00003-ab12.parquet", "there twice"),
            (train_name(5), "past the end"),
        ],
    )
    def test_a_stray_member_of_a_series_fails(self, source, data, stray, cause):
        write_images(source)
        (source / stray).write(shard(image_rows(50)))
        assert cause in gate_failure(source, data, "series_is_complete")

    @pytest.mark.parametrize(("label", "names"), [(3, "abc"), (-2, "abc"), (10**12, None)])
    def test_a_label_out_of_range(self, source, data, label, names):
        rows = [*image_rows(0), (picture(9), label)]
        (source / "train.parquet").write(shard(rows, names and list(names)))
        message = gate_failure(source, data, "labels_in_range")
        assert f"train.parquet, row 6, has label {label}" in message

    @pytest.mark.parametrize(
        ("names", "cause"),
        [(["dog", "cat", "fox"], "class 0 as 'dog'"), (["cat", "dog", "fox", "elk"], "3 classes")],
    )
    def test_shards_with_other_classes(self, source, data, names, cause):
        write_images(source)
        (source / train_name(1)).write(shard(image_rows(1), names))
        assert cause in gate_failure(source, data, "class_names_agree")

    def test_a_later_partition_may_add_classes_but_not_rename_them(self, source, data):
        (source / "train.parquet").write(shard(image_rows(0)))
        publish(source, data, partition="a")
        (source / "train.parquet").write(shard(image_rows(1), ["dog", "cat", "fox"]))
        gate_failure(source, data, "class_names_agree", partition="b")
        (source / "train.parquet").write(shard([(picture(5), 3)], ["cat", "dog", "fox", "elk"]))
        assert metadata(data, publish(source, data, partition="b"))["num_classes"] == 4

    def test_a_partition_without_names_must_fit_the_datasets_classes(self, source, data):
        (source / "train.parquet").write(shard(image_rows(0)))
        publish(source, data, partition="a")
        (source / "train.parquet").write(shard([(picture(5), 1500)], names=None))
        assert "label 1500" in gate_failure(source, data, "labels_in_range", partition="b")

    def test_an_unsigned_label_does_not_wrap_to_unlabelled(self, source, data):
        table = pa.table({"image": [picture(0)], "label": pa.array([2**64 - 1], pa.uint64())})
        (source / "train.parquet").write(parquet(table))
        gate_failure(source, data, "labels_in_range")

    def test_one_bad_image_fails_the_run_by_default(self, place):
        with_bad_images(place / "source")
        message = gate_failure(place / "source", place / "data", "images_decode")
        assert f"{train_name(1)}, row 1: the JPEG is truncated" in message
        assert f"{train_name(1)}, row 4: the image is empty" in message
        assert "--max-rejected 2" in message

    @pytest.mark.parametrize(("too_low", "enough"), [(1, 2), ("9.5%", "9.6%")])
    def test_max_rejected_quarantines_up_to_its_limit(self, source, data, too_low, enough):
        rows = with_bad_images(source)
        gate_failure(source, data, "rejected_within_limit", max_rejected=too_low)
        result = publish(source, data, max_rejected=enough)
        assert (result.rejected, result.converted, warned(result)) == (2, 0, ["no_rejected_rows"])
        assert images(data, result) == expected_tree(rows)
        rejected = (data.at(result.path) / "rejected.parquet").rows()
        assert [(r["shard"], r["row"]) for r in rejected] == [
            (train_name(1), 1),
            (train_name(1), 4),
        ]
        assert all(row["reason"] for row in rejected)

        assert publish(source, data, max_rejected=enough).rejected == 2
        gate_failure(source, data, "images_decode")

    def test_a_kept_partitions_gaps_and_rejections_stay_its_own(self, disk, data):
        late = with_bad_images(disk / "late")
        publish(disk / "late", data, partition="2", max_rejected=2)
        early = write_images(disk / "early", seed=5)
        result = publish(disk / "early", data, partition="1")
        assert result.rejected == 0
        assert images(data, result) == expected_tree({s: early[s] + late[s] for s in late})
        assert len((data.at(result.path) / "rejected.parquet").rows()) == 2

    def test_a_row_that_the_reader_loses(self, source, data, monkeypatch):
        write_images(source)
        misread_images(monkeypatch, lambda batch: [row for row in batch if row[0] != 5])
        assert "has 6 rows, but 5 were" in gate_failure(source, data, "rows_accounted_for")

    @pytest.mark.parametrize(
        ("label", "check"), [(0, "rows_by_class"), (9, "published_labels_in_range")]
    )
    def test_a_label_that_the_reader_changes(self, source, data, monkeypatch, label, check):
        (source / "train.parquet").write(shard(image_rows(0, 3)))
        misread_images(monkeypatch, lambda batch: [(row, image, label) for row, image, _ in batch])
        gate_failure(source, data, check)

    @pytest.mark.parametrize(
        ("name", "content", "cause"),
        [
            ("img_00000.jpg", None, "is missing"),
            ("img_00000.jpg", b"cut", "holds 3 bytes"),
            ("stray.jpg", b"stray", "is not in the manifest"),
        ],
    )
    def test_storage_that_differs_from_the_manifest(self, place, monkeypatch, name, content, cause):
        def tamper(plan):
            file = place / "data" / plan.folder / "train/class_001" / name
            file.write(content) if content else file.remove()

        write_images(place / "source")
        after_converting(monkeypatch, tamper)
        message = gate_failure(place / "source", place / "data", "manifest_matches_storage")
        assert f"train/class_001/{name} {cause}" in message

    @pytest.mark.parametrize("rows", [[], [(b"junk", 0)]], ids=["no rows", "all rejected"])
    @pytest.mark.parametrize("alone", [True, False])
    def test_an_empty_split(self, source, data, rows, alone):
        if not alone:
            write_images(source, others=())
        (source / "test.parquet").write(shard(rows))
        assert "test split" in gate_failure(source, data, "no_empty_split", max_rejected=5)


class TestExpect:
    @pytest.mark.parametrize(
        ("expected", "cause"),
        [
            ({"total_train_samples": 19}, "total_train_samples should be 19, but is 18"),
            ({"total_test_samples": 2}, "total_test_samples should be 2, but is 3"),
            ({"total_holdout_samples": 2}, "should be 2, but is 0"),
            ({"num_classes": 100}, "num_classes should be 100, but is 3"),
            ({"class_counts": {"train": {"1": 5}}}, "class_counts.train.1 should be 5, but is 6"),
            ({"class_counts": {"train": {"7": 5}}}, "class_counts.train.7 should be 5, but is 0"),
            ({"class_names": ["cat", "elk", "fox"]}, 'class_names[1] should be "elk"'),
            ({"class_names": ["cat", "dog"]}, "length of class_names should be 2, but is 3"),
        ],
    )
    def test_a_figure_that_differs(self, disk, source, data, expected, cause):
        write_images(source)
        file = (disk / "expect.json").write_json(expected)
        assert cause in gate_failure(source, data, "matches_expected", expect=file)

    @pytest.mark.parametrize("write", [write_images, write_criteo])
    def test_a_published_metadata_file_is_a_valid_expectation(self, place, write):
        write(place / "source")
        file = f"{publish(place / 'source', place / 'first').path}/metadata.json"
        assert publish(place / "source", place / "second", expect=file).changed
        write(place / "less", **({"shards": 2} if write is write_images else {"train": 199}))
        gate_failure(place / "less", place / "third", "matches_expected", expect=file)

    def test_unchanged_data_must_still_meet_a_new_expectation(self, disk, source, data):
        write_criteo(source)
        publish(source, data)
        right = (disk / "right.json").write_json({"total_train_samples": 200})
        assert not publish(source, data, expect=right).changed
        wrong = (disk / "wrong.json").write_json({"total_train_samples": 201})
        gate_failure(source, data, "matches_expected", expect=wrong)

    def test_an_image_sources_own_metadata_is_the_default(self, source, data):
        write_images(source, others=["validation"])
        (source / "metadata.json").write_json({"total_validation_samples": 4, "licence": "x"})
        gate_failure(source, data, "matches_expected")
        (source / "metadata.json").write_json({"total_validation_samples": 3, "licence": "x"})
        assert publish(source, data).changed

    def test_it_describes_the_partition_and_may_count_rejected_rows_or_not(self, disk, data):
        write_images(disk / "other", seed=4)
        publish(disk / "other", data, partition="a")
        with_bad_images(disk / "source")
        options = {"partition": "b", "max_rejected": 2, "expect": disk / "expect.json"}
        for rows in (15, 19, 16, 18):
            options["expect"].write_json({"total_train_samples": rows})
            if 16 <= rows <= 18:
                assert publish(disk / "source", data, **options).version == 2
            else:
                gate_failure(disk / "source", data, "matches_expected", **options)

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            (b'{"num_class": 3}', "Did you mean 'num_classes'"),
            (b'{"class_counts": {}}', "expects nothing"),
            (b'{"num_classes": 3,}', "not valid JSON.*line 1"),
            (b'{"num_classes": 4, "num_classes": 3}', "twice"),
            (b"[3]", "one JSON object"),
        ],
    )
    def test_a_file_that_could_not_fail_is_refused(self, disk, source, data, text, cause):
        write_images(source)
        with pytest.raises(SourceError, match=cause):
            publish(source, data, expect=(disk / "expect.json").write(text))


class TestCriteo:
    @pytest.mark.parametrize(
        ("name", "cut", "cause"),
        [
            ("category", 104, "category.bin holds 199 rows but train/label.bin holds 200"),
            ("label", 4, "label.bin holds 199 rows but train/dense.bin holds 200"),
            ("dense", 2, "dense.bin holds 199 rows and 50 bytes but train/label.bin holds 200"),
        ],
    )
    def test_sizes_that_disagree_name_the_odd_file(self, source, data, name, cut, cause):
        write_criteo(source)
        file = source / f"train/{name}.bin"
        file.write(file.read()[:-cut])
        assert cause in gate_failure(source, data, "sizes_agree")
        assert (data / "shards").names() == []

    @pytest.mark.parametrize(
        ("name", "column", "value", "check", "cause"),
        [
            ("label", (), 2, "labels_are_binary", "label.bin has 2, not 0 or 1"),
            ("label", (), 0x3F800000, "labels_are_binary", "it is 1 if read as float32"),
            ("dense", (7,), -3, "dense_is_finite", "dense.bin has -3 in column 7"),
            ("category", (1,), 200, "ids_in_vocabulary", "has 200 in column 1, whose ids run"),
            ("category", (25,), -1, "ids_in_vocabulary", "has -1 in column 25"),
        ],
    )
    def test_a_bad_value_names_its_row(self, source, data, name, column, value, check, cause):
        rows = criteo_rows(0, 20_000)
        rows[name][17_000, *column] = value
        write_split(source / "train", rows)
        message = gate_failure(source, data, check)
        assert "source/train, row 17000: " in message
        assert cause in message

    @pytest.mark.parametrize(
        ("name", "value", "check"),
        [
            ("label", np.nan, "labels_are_binary"),
            ("dense", np.nan, "dense_is_finite"),
            ("dense", np.inf, "dense_is_finite"),
            ("category", np.nan, "ids_in_vocabulary"),
            ("category", 0.5, "ids_in_vocabulary"),
        ],
    )
    def test_floats_that_a_range_check_would_pass(self, source, data, name, value, check):
        rows = criteo_rows(0)
        rows["category"] %= 3
        rows[name] = rows[name].astype("<f4")
        rows[name][3] = value
        write_split(source, rows, dense_log=False)
        gate_failure(source, data, check)

    def test_a_wrong_vocabulary_counts_every_row_but_lists_few(self, source, data):
        rows = write_split(source, criteo_rows(0, 20_000), vocab_sizes=[1] * 26)
        assert rows["category"].any(axis=1).all()
        assert "20,000 rows cannot be published" in gate_failure(source, data, "ids_in_vocabulary")
        [listed] = [n for n in data.names() if n.endswith("rejected.parquet")]
        assert len((data / listed).rows()) == 100

    def test_a_higher_limit_lists_the_rows_that_a_failed_run_only_counted(self, source, data):
        rows = criteo_rows(0, 1000)
        rows["label"][:300] = 5
        write_split(source, rows)
        gate_failure(source, data, "labels_are_binary")
        result = publish(source, data, max_rejected=300)
        assert len((data.at(result.path) / "rejected.parquet").rows()) == 300

    @pytest.mark.parametrize(
        ("change", "cause"),
        [({"dense_log": False}, "dense_log false"), ({"vocab_sizes": VOCAB_SIZES[::-1]}, "[0]")],
    )
    def test_splits_that_disagree_on_their_metadata(self, source, data, change, cause):
        write_criteo(source)
        write_split(source / "test", criteo_rows(1), **change)
        assert cause in gate_failure(source, data, "splits_agree_on_metadata")

    def test_partitions_on_two_scales(self, source, data):
        write_criteo(source)
        publish(source, data, partition="a")
        write_criteo(source, dense_log=False)
        gate_failure(source, data, "partitions_agree_on_dense_log", partition="b")

    def test_an_empty_split(self, source, data):
        write_criteo(source)
        write_split(source / "test", criteo_rows(0, 0))
        assert "test split" in gate_failure(source, data, "no_empty_split")

    @pytest.mark.parametrize("fault", ["a value", "a byte"])
    def test_an_encoder_that_writes_something_else(self, source, data, monkeypatch, fault):
        def encode(rows, original=criteo_part.encode):
            if fault == "a value":
                return original(rows._replace(labels=1 - rows.labels))
            records, starts = original(rows)
            records[40] ^= 1
            return records, starts

        write_criteo(source)
        with monkeypatch.context() as patch:
            patch.setattr(criteo_part, "encode", encode)
            assert "200 records" in gate_failure(source, data, "parts_decode_to_source")
        assert publish(source, data).converted == 2

    def test_an_id_that_slips_past_the_screen(self, source, data, monkeypatch):
        rows = criteo_rows(0)
        rows["category"][9, 4] = 3
        write_split(source, rows)
        monkeypatch.setattr(criteo_part.screen, "screen", lambda *_: 0)
        assert "id 3 in column 4" in gate_failure(source, data, "published_ids_in_vocabulary")

    def test_a_part_lost_from_a_kept_partition(self, source, data):
        write_criteo(source, seed=1)
        path = manifest(data, publish(source, data, partition="a"))[0]["path"]
        (data / path).remove()
        write_criteo(source, seed=2)
        assert path in gate_failure(source, data, "manifest_matches_storage", partition="b")

    @pytest.mark.slow
    def test_tensorflow_notices_a_wrong_transform(self, source, data, monkeypatch):
        write_criteo(source)
        monkeypatch.setattr(
            criteo_part, "dense_features", lambda raw, log: np.log(raw + 4, dtype="f4")
        )
        publish(source, data)
        message = gate_failure(source, data, "tensorflow_reads_parts", check_with_tensorflow=True)
        assert "other values than source row 0" in message

    @pytest.mark.slow
    def test_tensorflow_notices_a_part_damaged_in_storage(self, place, monkeypatch):
        def flip_a_bit(plan):
            file = place / "data/shards" / (place / "data/shards").names()[0]
            file.write(file.read()[:-30] + bytes(30))

        write_criteo(place / "source")
        after_converting(monkeypatch, flip_a_bit)
        options = {"check_with_tensorflow": True}
        message = gate_failure(
            place / "source", place / "data", "tensorflow_reads_parts", **options
        )
        assert "DataLossError" in message


class TestEveryExpectationRan:
    @pytest.mark.parametrize(
        "column",
        [
            {"n": pa.array([], pa.int64())},
            {"n": [float("nan"), 1.0]},
            {"n": [None, 1]},
            {"other": [1]},
        ],
        ids=["no rows", "NaN", "null", "no such column"],
    )
    def test_what_great_expectations_would_pass_or_swallow(self, column):
        table = checks.Table("table", pa.table(column))
        [_, last] = gate.run_checks(
            [checks.Check("range", table, checks.between("n", 0, 1), str, "")]
        )
        assert (last.name, last.success) == ("every_expectation_ran", False)

    def test_an_empty_suite(self):
        assert not gate.run_checks([])[-1].success

    def test_it_stops_a_publish(self, source, data, monkeypatch):
        def on_no_rows(*arguments, original=gate.common.output_checks):
            first, *others = original(*arguments)
            empty = checks.Table("empty", first.table.rows.slice(0, 0))
            return [dataclasses.replace(first, table=empty), *others]

        write_criteo(source)
        monkeypatch.setattr(gate.common, "output_checks", on_no_rows)
        with pytest.raises(shardmill.QualityError, match="rows_accounted_for did not examine"):
            publish(source, data)


def _oddities(source, data, warning):
    """Prepare a source that raises `warning`, and return the options to publish it with."""
    rows = image_rows(0)
    flat = cv2.imencode(".png", np.arange(64, dtype=np.uint16).reshape(8, 8))[1].tobytes()
    extra = {
        "splits_are_labelled_or_not": [(picture(9), -1)],
        "depth_survives": [(flat, 0)],
        "no_rejected_rows": [(b"junk", 0)],
    }
    if warning in ("splits_have_clicks", "one_vocabulary", "partition_keeps_its_rows"):
        for seed, name in enumerate("ab"):
            write_criteo(source, seed, train=1000 if name == "a" else 100, test=0)
            publish(source, data, partition=name)
        clicks = criteo_rows(7, 10 if warning == "partition_keeps_its_rows" else 100)
        larger = [size + 1 for size in VOCAB_SIZES] if warning == "one_vocabulary" else VOCAB_SIZES
        write_split(source / "train", clicks, vocab_sizes=larger)
        if warning == "splits_have_clicks":
            write_split(source / "test", clicks | {"label": clicks["label"] * 0})
        return {"partition": "b"}
    if warning == "one_resize":
        (source / "train.parquet").write(shard(image_rows(1)))
        publish(source, data, partition="a", resize=8)
    if warning == "no_repeated_shards":
        (source / "test.parquet").write(shard(rows))
    rows = rows[:2] if warning == "no_empty_class" else rows + extra.get(warning, [])
    (source / "train.parquet").write(shard(rows))
    return {"partition": "b", "max_rejected": 1}


WARNINGS = [
    "depth_survives",
    "no_empty_class",
    "no_rejected_rows",
    "no_repeated_shards",
    "one_resize",
    "one_vocabulary",
    "partition_keeps_its_rows",
    "splits_are_labelled_or_not",
    "splits_have_clicks",
]


@pytest.mark.parametrize("warning", WARNINGS)
def test_an_oddity_warns_and_can_be_promoted_to_a_failure(source, data, warning):
    options = _oddities(source, data, warning)
    gate_failure(source, data, warning, fail_on=[warning], **options)
    assert warned(publish(source, data, **options)) == [warning]


def test_an_unknown_warning_cannot_be_promoted(source, data):
    write_images(source)
    with pytest.raises(UsageError, match="no_empty_class"):
        publish(source, data, fail_on=["no_empty_clas"])


@pytest.mark.slow
def test_every_check_is_tested_here_and_documented(disk):
    names = set()
    for write, options in ((write_images, {}), (write_criteo, {"check_with_tensorflow": True})):
        source, data = disk / write.__name__, disk / f"{write.__name__}-data"
        expect = (disk / "expect.json").write_json({"total_holdout_samples": 0})
        for seed, partition in enumerate("aba"):
            write(source, seed)
            result = publish(source, data, partition=partition, expect=expect, **options)
        results = (disk.at(result.path) / "quality.json").json()["results"]
        assert all(
            r["ran"] and r["rows"] and r["expectation"].startswith("expect_") for r in results
        )
        names |= {r["name"] for r in results}

    root = Path(__file__).parents[2]
    tests = Path(__file__).read_text() + (root / "tests/store/test_versions.py").read_text()
    assert names <= set(re.findall(r'"(\w+)"', tests))
    assert names == set(re.findall(r"^\| `(\w+)` \|", (root / "docs/quality.md").read_text(), re.M))
