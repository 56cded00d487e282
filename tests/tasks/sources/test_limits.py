"""Past a limit, a source is refused without being read or unpacked."""

import gzip
import io
import os
import tracemalloc
from contextlib import contextmanager

import pyarrow as pa
import pytest
from PIL import Image

from shardmill import SourceError, publish
from tests.support.logs import log_rows, log_text
from tests.support.reading import gate_failure
from tests.support.sources import image_rows, parquet, picture, shard, write_criteo


@contextmanager
def little_memory(most=100 * 2**20):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def _imports_done(disk):
    publish((disk / "warm.parquet").write(shard(image_rows(0))), disk / "warm")


def test_an_image_of_too_many_pixels(disk):
    Image.new("1", (20_000, 10_000)).save(png := io.BytesIO(), "PNG")
    source = (disk / "train.parquet").write(shard([*image_rows(0), (png.getvalue(), 0)]))
    assert "178,956,970 pixels" in gate_failure(source, disk / "data", "images_decode")


def test_an_image_file_of_too_many_bytes(disk):
    os.truncate((disk / "raw/a.jpg").write(picture(0)), 2**30 + 1)
    (disk / "raw/train.csv").write(b"image_path,txt\na.jpg,a cat\n")
    with little_memory():
        assert "a.jpg: 1,073,741,825 bytes is over" in gate_failure(
            disk / "raw", disk / "data", "images_decode"
        )


@pytest.mark.parametrize("before", [0, 2000])
def test_a_line_without_end_in_a_small_gzip(disk, before):
    endless = gzip.compress(b"1" * 2**24) * 256  # 4 GB.
    source = (disk / "day_0.gz").write(gzip.compress(log_text(log_rows(0, before))) + endless)
    with little_memory(300 * 2**20), pytest.raises(SourceError, match="65,536 bytes"):
        publish(source, disk / "data")


def test_a_metadata_file_that_is_too_large(disk):
    write_criteo(disk / "raw", test=0)
    os.truncate(disk / "raw/train/metadata.json", 2**27 + 1)
    with little_memory(), pytest.raises(SourceError, match="over the limit of 134,217,728 bytes"):
        publish(disk / "raw", disk / "data")


def test_too_many_classes(disk):
    labels = pa.array(range(1_000_001)).cast(pa.string())
    source = (disk / "train.parquet").write(
        parquet(pa.table({"image": pa.nulls(len(labels), "binary"), "label": labels}))
    )
    with pytest.raises(SourceError, match=r"limit of 1,000,000 classes.*`text_column`"):
        publish(source, disk / "data")
