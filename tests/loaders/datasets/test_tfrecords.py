"""TFRecord files that were not published."""

import gzip
import pickle
import struct

import pytest

from shardmill import SourceError
from shardmill.loaders import (
    Loader,
    open_tfrecords,
)
from tests.support.datasets import plain


def parsed_by_tensorflow(path, compression=""):
    import tensorflow as tf

    examples = (
        tf.train.Example.FromString(r.numpy())
        for r in tf.data.TFRecordDataset(str(path), compression)
    )
    return [
        {
            name: list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []
            for name, feature in example.features.feature.items()
        }
        for example in examples
    ]


def write_examples(path, numbers):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for number in numbers:
            example = tf.train.Example()
            feature = example.features.feature
            feature["id"].int64_list.value.extend([number, -(2**63)])
            feature["score"].float_list.value.append(number / 3)
            feature["blob"].bytes_list.value.append(bytes(number % 7 * 9000))
            writer.write(example.SerializeToString())
    return path.read_bytes()


@pytest.mark.slow
class TestTFRecords:
    @pytest.mark.parametrize(
        ("name", "compression", "count"),
        [("criteo_sample.tr.tfrecords", "", 160), ("data_tfrecord-00000-of-00001.gz", "GZIP", 100)],
    )
    def test_the_samples_read_as_tensorflow_reads_them(self, samples, name, compression, count):
        source = open_tfrecords(samples / "tfrecord" / name)
        assert len(source) == count
        assert plain(list(source)) == parsed_by_tensorflow(samples / "tfrecord" / name, compression)

    @pytest.mark.parametrize("where", ["", "/part-*"], ids=["folder", "pattern"])
    def test_plain_and_gzipped_files_shuffle_and_resume_as_one(self, place, tmp_path, where):
        folder, scratch = place / "records", tmp_path / "scratch"
        (folder / "part-2.tfrecord").write(write_examples(scratch, range(400)))
        (folder / "part-3.tfrecord").write(b"")
        (folder / "part-10.tfrecord.gz").write(
            gzip.compress(write_examples(scratch, range(400, 450)))
        )
        (folder / "README.md").write(b"About these files")
        source = open_tfrecords(folder + where)
        assert plain(source[449]) == parsed_by_tensorflow(scratch)[-1]

        first = Loader(source, 50, shuffle=True, processes=2)
        seen = next(iter(first))["id"][:, 0].tolist()
        assert seen == first.indices(0).tolist()
        resumed = Loader(pickle.loads(pickle.dumps(source)), 50, shuffle=True)
        resumed.load_state_dict(first.state_dict())
        seen += [number for batch in resumed for number in batch["id"][:, 0]]
        assert sorted(seen) == list(range(450))

    @pytest.mark.parametrize(
        ("spoil", "cause"),
        [
            (lambda data: data[:-1], "Record 4 of .* is cut short"),
            (lambda data: data[:-99] + b"!" + data[-98:], "Record 4 of .* fails its CRC"),
            (lambda data: gzip.compress(data)[:-20], "damaged or cut short"),
            (lambda data: b"label,text\n1,something\n", "is not TFRecord"),
            (lambda data: struct.pack("<Q", 2**62) + data[8:], "Record 0"),
        ],
    )
    def test_damage_is_found_when_opening(self, tmp_path, spoil, cause):
        path = tmp_path / "data"
        path.write_bytes(spoil(write_examples(path, range(5))))
        with pytest.raises(SourceError, match=cause):
            open_tfrecords(path)

    def test_another_payload_and_no_file_are_named(self, tmp_path):
        import tensorflow as tf

        with pytest.raises(SourceError, match="matches no TFRecord file"):
            open_tfrecords(tmp_path / "absent-*")
        with tf.io.TFRecordWriter(str(tmp_path / "text")) as writer:
            writer.write(b"just text")
        with pytest.raises(SourceError, match=r"record 0 of .* is not a tf.train.Example"):
            open_tfrecords(tmp_path / "text")[0]
