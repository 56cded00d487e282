"""Criteo's binary forms, and exporting to one."""

import io
import json

import numpy as np
import pytest

from shardmill import SourceError, UsageError, publish
from shardmill.loaders import BinaryDataset, Loader, open_dataset
from tests.support import logs
from tests.support.commands import cli
from tests.support.logs import assert_rows, read_rows
from tests.support.reading import data_files, gate_failure, metadata, warned
from tests.support.sources import VOCAB_SIZES, criteo_rows, write_criteo, write_split

ROWS = criteo_rows(0)
HOTNESS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]


def expected(rows):
    return {"label": rows["label"], "dense": np.log(rows["dense"] + 3.0), "ids": rows["category"]}


def records(rows):
    return np.hstack([rows["label"][:, None], rows["dense"], rows["category"]]).tobytes()


def multi_hot_rows():
    ids = np.random.default_rng(0).random((200, sum(HOTNESS))) * np.repeat(VOCAB_SIZES, HOTNESS)
    return ROWS | {"category": ids.astype("<i4")}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_160_byte_records_take_their_vocabulary_from_their_ids_or_a_metadata_file(place):
    test = criteo_rows(1, 50)
    for name, rows in (("train", ROWS), ("test", test)):
        (place / f"raw/{name}_data.bin").write(records(rows))
    result = publish(place / "raw", place / "data")
    assert_rows(read_rows(place / "data"), expected(ROWS))
    assert_rows(read_rows(place / "data", "test"), expected(test))
    highest = np.vstack([ROWS["category"], test["category"]]).max(axis=0)
    assert metadata(place, result)["vocab_sizes"] == [int(n) + 1 for n in highest]
    (place / "raw/metadata.json").write_json({"vocab_sizes": VOCAB_SIZES})
    assert metadata(place, publish(place / "raw", place / "data"))["vocab_sizes"] == VOCAB_SIZES


def test_records_that_are_cut_or_hold_floats_are_named(disk):
    source = (disk / "train_data.bin").write(records(ROWS)[:-7])
    assert "199 rows and 153 bytes" in gate_failure(source, disk / "data", "sizes_agree")
    source.write(records(ROWS | {"dense": np.log(ROWS["dense"] + 3, dtype="f4").view("<i4")}))
    assert "only as float32" in gate_failure(source, disk / "data", "types_fit_the_values")


@pytest.mark.slow
def test_multi_hot_rows_keep_all_their_ids(place):
    rows = write_split(place / "raw/train", multi_hot_rows(), hotness_per_table=HOTNESS)
    result = publish(place / "raw", place / "data", check_with_tensorflow=True)
    assert_rows(read_rows(place / "data"), expected(rows))
    assert metadata(place, result)["features"]["spa_fea"]["length"] == 214
    [((_, ids), _)] = Loader(open_dataset(place / "data"), 200, shuffle=True)
    assert sorted(ids.tolist()) == sorted(rows["category"].tolist())


def test_a_multi_hot_id_is_checked_against_its_own_table(disk):
    rows = multi_hot_rows()
    rows["category"][7, 2] = 3  # The last of the first table's three.
    write_split(disk / "raw", rows, hotness_per_table=HOTNESS)
    assert "row 7: category.bin has 3 in column 2" in gate_failure(
        disk / "raw", disk / "data", "ids_in_vocabulary"
    )


@pytest.mark.parametrize(
    ("kind", "highest"), [("int64", 2**40), ("uint32", 2**32 - 1), ("uint64", 2**62)]
)
def test_wide_and_unsigned_ids(disk, kind, highest):
    rows = ROWS | {"category": ROWS["category"].astype(kind)}
    rows["category"][5, 3] = highest
    write_split(disk / "raw", rows, vocab_sizes=[highest + 2**32] * 26)
    publish(disk / "raw", disk / "data")
    assert_rows(read_rows(disk / "data"), expected(rows))


def test_metadata_in_train_alone_and_with_a_byte_order_mark(disk):
    write_criteo(disk / "raw")
    (disk / "raw/test/metadata.json").remove()
    (disk / "raw/train/metadata.json").write(
        b"\xef\xbb\xbf" + (disk / "raw/train/metadata.json").read()
    )
    assert publish(disk / "raw", disk / "data").rows == {"train": 200, "test": 50}


@pytest.mark.parametrize(
    ("name", "stored", "declared", "check", "cause"),
    [
        (
            "category",
            "int64",
            "int32",
            "sizes_agree",
            "category_raw_type should be a type of 64 bits",
        ),
        (
            "category",
            "int32",
            "int64",
            "sizes_agree",
            "category_raw_type should be a type of 32 bits",
        ),
        (
            "dense",
            "float64",
            "float32",
            "sizes_agree",
            "dense_raw_type should be a type of 64 bits",
        ),
        ("dense", "float32", "int32", "types_fit_the_values", "Set dense_raw_type to float32"),
        ("dense", "int32", "float32", "types_fit_the_values", "Set dense_raw_type to int32"),
        ("label", "float32", "int32", "types_fit_the_values", "Set label_raw_type to float32"),
        ("label", "int32", "float32", "types_fit_the_values", "Set label_raw_type to int32"),
    ],
)
def test_a_type_that_contradicts_the_metadata_is_named(disk, name, stored, declared, check, cause):
    write_split(
        disk / "raw", ROWS | {name: ROWS[name].astype(stored)}, **{f"{name}_raw_type": declared}
    )
    assert cause in gate_failure(disk / "raw", disk / "data", check, max_rejected="100%")


def test_undeclared_hotness_and_unsigned_ids_are_named(disk):
    write_split(disk / "raw", multi_hot_rows())
    assert "hotness_per_table should add up to 214" in gate_failure(
        disk / "raw", disk / "data", "sizes_agree"
    )
    ids = ROWS["category"].copy()
    ids[0, 0] = -5
    write_split(disk / "raw", ROWS | {"category": ids}, vocab_sizes=[2**32] * 26)
    assert "if read as uint32" in gate_failure(disk / "raw", disk / "data", "ids_in_vocabulary")


def test_values_that_are_logged_already_warn(disk):
    write_split(disk / "raw", ROWS | {"dense": np.log(ROWS["dense"] + 3, dtype="f4")})
    assert warned(publish(disk / "raw", disk / "data")) == ["dense_is_logged_once"]


@pytest.mark.slow
def test_dense_values_at_or_below_minus_three_fail_unless_clipped(disk):
    dense = ROWS["dense"].copy()
    dense[3, :2] = -3, -1000
    write_split(disk / "raw", ROWS | {"dense": dense})
    assert "clip_dense=True" in gate_failure(disk / "raw", disk / "data", "dense_is_finite")
    result = publish(disk / "raw", disk / "data", clip_dense=True, check_with_tensorflow=True)
    assert_rows(read_rows(disk / "data"), expected(ROWS | {"dense": np.maximum(dense, -2)}))
    assert metadata(disk, result)["clipped_values"] == 2


def test_rules_for_logs_are_refused_for_binaries(disk):
    write_split(disk / "raw", ROWS)
    with pytest.raises(UsageError, match="`modulo` does not apply to split binaries"):
        publish(disk / "raw", disk / "data", modulo=1000)


def write_arrays(folder, day):
    """As torchrec does: logged floats, and each hexadecimal id as a signed int32."""
    rows = [[cell or "0" for cell in row] for row in logs.log_rows(day)]
    ids = np.array([[int(cell, 16) for cell in row[14:]] for row in rows], np.uint32).view(np.int32)
    arrays = {
        "labels": np.array([[int(row[0])] for row in rows], np.int32),
        "dense": np.array(logs.expected_rows(rows)["dense"], np.float32),
        "sparse": ids,
    }
    assert ids.min() < 0
    for name, array in arrays.items():
        (folder / f"day_{day}_{name}.npy").write(npy(array))
    return rows


def test_torchrec_days_give_what_their_logs_give(place):
    days = [write_arrays(place / "raw", day) for day in range(2)]
    result = publish(place / "raw", place / "data", test=1)
    tables = logs.numbering(days[0] + days[1])
    for split, rows in zip(("train", "test"), days, strict=True):
        assert_rows(read_rows(place / "data", split), logs.expected_rows(rows, tables))
    assert metadata(place, result)["dense_log"] is False
    publish(place / "raw", place / "modulo", train=0, ids="modulo", modulo=1000)
    assert read_rows(place / "modulo")["ids"].tolist() == logs.keys_of(days[0], 1000)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("sparse", None, "day_0_sparse.npy is missing"),
        ("sparse", npy(np.zeros((40, 27), "i4")), r"shape \(40, 27\)"),
        ("sparse", npy(np.zeros((40, 26), "i4", order="F")), "stored by column"),
        ("dense", npy(np.zeros((40, 13), "i4")), "holds int32, but torchrec writes logged floats"),
        ("labels", npy(np.array([None] * 40)), "holds object"),
        ("labels", b"junk", "not a NumPy array"),
    ],
    ids=range(6),
)
def test_a_wrong_array_is_named(disk, name, content, cause):
    write_arrays(disk / "raw", 0)
    file = disk / f"raw/day_0_{name}.npy"
    file.remove() if content is None else file.write(content)
    with pytest.raises(SourceError, match=cause):
        publish(disk / "raw", disk / "data")


def test_a_cut_array_is_named(disk):
    write_arrays(disk / "raw", 0)
    (disk / "raw/day_0_dense.npy").write((disk / "raw/day_0_dense.npy").read()[:-52])
    assert "day_0_dense.npy holds 39 rows but" in gate_failure(
        disk / "raw", disk / "data", "sizes_agree"
    )


def test_an_export_as_binaries_has_the_versions_values_and_its_vocabulary(place, disk):
    rows = logs.log_rows(0, 40_000)
    (place / "raw/train.txt").write(logs.log_text(rows))
    publish(place / "raw", place / "data")
    assert cli("export", place / "data", disk / "out", "--format", "binary").code == 0
    declared = json.loads((disk / "out/train/metadata.json").read())
    files = {name: disk / f"out/train/{name}.bin" for name in ("label", "dense", "category")}
    types = {f"{name}_raw_type": declared[f"{name}_raw_type"] for name in files}
    (dense, ids), labels = BinaryDataset(
        *files.values(), 40_000, log=declared["dense_log"], **types
    )[0]
    assert_rows({"label": labels[:, 0], "dense": dense, "ids": ids}, logs.expected_rows(rows))
    assert declared["vocab_sizes"] == [*map(len, logs.numbering(rows))]
    assert (disk / "out/vocabulary.parquet").exists()
    assert (
        "never overwrites" in cli("export", place / "data", disk / "out", "--format", "binary").err
    )


@pytest.mark.parametrize("changes", [{"hotness_per_table": HOTNESS}, {"vocab_sizes": [2**40] * 26}])
def test_publishing_an_export_gives_the_same_records(disk, changes, small_parts):
    rows = multi_hot_rows() if "hotness_per_table" in changes else criteo_rows(0, 4000)
    write_split(disk / "raw/train", rows, **changes)
    first = publish(disk / "raw", disk / "first")
    assert cli("export", disk / "first", disk / "out", "--format", "binary").code == 0
    assert data_files(disk / "again", publish(disk / "out", disk / "again")) == data_files(
        disk / "first", first
    )


def test_an_altered_part_leaves_no_binaries(disk):
    write_split(disk / "raw", ROWS)
    publish(disk / "raw", disk / "data")
    [(name, content)] = (disk / "data").contents(".tfrecord").items()
    (disk / "data" / name).write(content[:-9] + b"x" + content[-8:])
    ran = cli("export", disk / "data", disk / "out", "--format", "binary")
    assert (ran.code, "was altered" in ran.err, (disk / "out").names()) == (1, True, [])


def test_an_export_of_logs_with_an_unlabelled_split_can_be_published(disk):
    (disk / "raw/train.txt").write(logs.log_text(logs.log_rows(0)))
    (disk / "raw/test.txt").write(logs.log_text([row[1:] for row in logs.log_rows(1)]))
    first = publish(disk / "raw", disk / "first")
    assert cli("export", disk / "first", disk / "out", "--format", "binary").code == 0
    again = publish(disk / "out", disk / "again")
    assert data_files(disk / "again", again) == data_files(disk / "first", first)


def test_arrays_of_wider_hashes_give_the_same_ids_and_raw_counts_are_refused(disk):
    rows, file = write_arrays(disk / "raw", 0), disk / "raw/day_0_sparse.npy"
    file.write(npy(np.load(io.BytesIO(file.read())).astype(np.int64)))
    publish(disk / "raw", disk / "data")
    assert_rows(read_rows(disk / "data"), logs.expected_rows(rows))
    (disk / "raw/day_0_dense.npy").write(npy(ROWS["dense"][:40].astype("f4")))
    assert "torchrec's are logs" in gate_failure(
        disk / "raw", disk / "data", "types_fit_the_values"
    )
