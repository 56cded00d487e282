"""Split binaries to TFRecord."""

import json
import struct
import tarfile

import numpy as np
import pytest

from shardmill import SourceError, publish
from shardmill.tasks.clicks.readers.base import even_bounds
from shardmill.tasks.model.parts import PartSizes
from tests.support.commands import python
from tests.support.reading import assert_same_rows, manifest, metadata, read_with_tensorflow
from tests.support.sources import VOCAB_SIZES, criteo_rows, write_criteo, write_split


@pytest.mark.slow
def test_tensorflow_reads_every_row_of_every_part_in_order(place, small_parts):
    rows = write_criteo(place / "source", train=5000)
    data = place / "data"
    result = publish(place / "source", data, check_with_tensorflow=True)
    assert [part["rows"] for part in manifest(data, result)] == [1250] * 4 + [50]
    for split in ("train", "test"):
        assert_same_rows(read_with_tensorflow(data, result, split), rows[split])
    described = metadata(data, result)
    assert (described["vocab_sizes"], described["dense_log"]) == (VOCAB_SIZES, True)
    assert described["clicks"] == {split: rows[split]["label"].sum() for split in rows}


@pytest.mark.slow
def test_float32_binaries_without_the_log_keep_their_values(disk):
    rows = {name: values.astype("<f4") for name, values in criteo_rows(0).items()}
    rows["category"] %= 3
    rows["dense"] = rows["dense"] / 7 - 50
    write_split(disk / "source", rows, dense_log=False)
    result = publish(disk / "source", disk / "data", check_with_tensorflow=True)
    parsed = read_with_tensorflow(disk / "data", result, "train")
    np.testing.assert_array_equal(parsed["den_fea"], rows["dense"])
    np.testing.assert_array_equal(parsed["spa_fea"], rows["category"])


@pytest.mark.slow
def test_rejected_rows_are_left_out_and_the_rest_keep_their_order(disk, small_parts):
    rows, bad = criteo_rows(0, 4000), [0, 1332, 1333, 3999]
    rows["label"][bad[0]], rows["dense"][bad[1], 4], rows["category"][bad[2:], 0] = 2, -3, 3
    write_split(disk / "source", rows)
    result = publish(disk / "source", disk / "data", max_rejected=4, check_with_tensorflow=True)
    assert (result.rows, result.rejected) == ({"train": 3996}, 4)
    kept = {name: np.delete(values, bad, axis=0) for name, values in rows.items()}
    assert_same_rows(read_with_tensorflow(disk / "data", result, "train"), kept)
    assert [row["row"] for row in (disk.at(result.path) / "rejected.parquet").rows()] == bad


def test_the_offset_index_points_at_every_1024th_record(disk):
    rows = criteo_rows(0, 20_000)
    rows["label"][[5, 9000]] = 7
    write_split(disk / "source", rows)
    [part] = manifest(disk, publish(disk / "source", disk / "data", max_rejected=2))
    data, starts = (disk / "data" / part["path"]).read(), [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 16 + struct.unpack_from("<Q", data, starts[-1])[0])
    assert len(starts) - 1 == part["rows"] == 19_998
    assert (part["block_rows"], part["block_offsets"]) == (1024, starts[:-1:1024])


def test_parts_cover_more_rows_than_32_bits_count():
    most = PartSizes().records
    sizes = np.diff(even_bounds(5_000_000_001, most))
    assert sizes.sum() == 5_000_000_001
    assert most * 0.99 < sizes.min() <= sizes.max() <= most


def test_metadata_may_be_in_train_only_and_may_start_with_a_bom(disk):
    write_criteo(disk / "source")
    (disk / "source/test/metadata.json").remove()
    file = disk / "source/train/metadata.json"
    file.write(json.dumps(file.json()).encode("utf-8-sig"))
    assert publish(disk / "source", disk / "data").rows == {"train": 200, "test": 50}


@pytest.mark.slow
def test_writing_needs_neither_tensorflow_nor_prefect(disk):
    write_criteo(disk / "source")
    code = """
import sys, shardmill
sys.modules["tensorflow"] = sys.modules["prefect"] = None
print(shardmill.publish(*sys.argv[1:], prefect=False).version)
"""
    assert python(code, disk / "source", disk / "data").out == "1\n"


def test_a_variant_beside_train_is_not_merged_into_it(disk):
    for name in ("train", "train_small"):
        write_split(disk / "source" / name, criteo_rows(0))
    with pytest.raises(SourceError, match="two places, train and train_small"):
        publish(disk / "source", disk / "data")


def test_a_splits_own_folder_as_the_source_keeps_its_split(disk):
    write_criteo(disk / "source")
    assert publish(disk / "source/test", disk / "data").rows == {"test": 50}


@pytest.mark.slow
def test_files_of_one_size_and_time_are_told_apart_by_their_content(disk):
    rows = write_criteo(disk / "source", train=50, test=50)
    with tarfile.open(disk / "source.tar", "w") as archive:
        archive.add(
            disk / "source", "clicks", filter=lambda entry: entry.replace(mtime=1, deep=False)
        )
    result = publish(f"tar://clicks::{disk}/source.tar", disk / "data", workers=1)
    assert_same_rows(read_with_tensorflow(disk / "data", result, "test"), rows["test"])
