"""Sources that were not published: trees, TFRecord files, CSVs and binaries."""

import gzip
import pickle
import struct

import numpy as np
import pytest

from shardmill import LoaderError, SourceError, StorageError, UsageError, publish
from shardmill.loaders import (
    BinaryDataset,
    CLIPDataSource,
    ImageFolderDataSource,
    Loader,
    OpenCVLoadImageMap,
    PILoadImageMap,
    get_image_extensions,
    open_image_folder,
    open_tfrecords,
)
from tests.support.datasets import plain
from tests.support.sources import criteo_rows, picture, shard, write_split


class TestImageFolder:
    def test_the_listing_is_sorted_and_takes_any_letter_case(self, place):
        names = ["b/1.JPEG", "b/2.png", "b/deep/0.webp", "b-2/x.Tiff", "a/9.jpg"]
        for seed, name in enumerate([*names, "a/notes.txt", "a/._9.jpg", ".git/0.jpg", "top.jpg"]):
            (place / name).write(picture(seed))
        source = ImageFolderDataSource(place)
        assert source.classes == ["a", "b", "b-2"]
        expected = [
            (place / names[n], label) for n, label in ((4, 0), (0, 1), (1, 1), (2, 1), (3, 2))
        ]
        assert source.samples == list(source) == expected
        assert ".jpeg" in get_image_extensions()

        decoded = plain(list(Loader(open_image_folder(place), 5)))
        assert plain(list(Loader(source, 5, operations=[OpenCVLoadImageMap()]))) == decoded
        by_pillow = next(iter(Loader(source, 5, operations=[PILoadImageMap()])))
        np.testing.assert_allclose(by_pillow[0], decoded[0][0], atol=2)

    def test_a_subclass_is_read_through_its_own_getitem(self, disk):
        class Shifted(ImageFolderDataSource):
            def __getitem__(self, index):
                return super().__getitem__(index)[1] + 100

        (disk / "a/0.jpg").write(picture(0))
        assert plain(list(Loader(Shifted(disk)))) == [[100]]
        assert not Shifted(disk).__getitems__  # Or torch's loader would bypass it.
        with pytest.raises(AttributeError):
            open_image_folder(disk).samples = []

    def test_an_empty_class_keeps_its_label(self, tmp_path):
        for name in "abc":
            (tmp_path / name).mkdir()
        (tmp_path / "c/0.jpg").write_bytes(picture(0))
        assert ImageFolderDataSource(tmp_path)[0][1] == 2

    def test_a_published_tree_keeps_its_labels_even_on_s3(self, place):
        (place / "source/train.parquet").write(shard([(picture(0), 2), (picture(1), -1)]))
        source = open_image_folder(publish(place / "source", place / "data").path + "/train")
        assert ([label for _, label in source], len(source.classes)) == ([2, -1], 3)

    def test_a_failed_read_of_metadata_cannot_shift_the_labels(self, disk, monkeypatch):
        def denied(*_):
            raise StorageError("Cannot read metadata.json: access denied.")

        (disk / "train/class_002/img_00000.jpg").write(picture(0))
        monkeypatch.setattr("shardmill.storage.local.LocalStorage.read", denied)
        with pytest.raises(StorageError, match="access denied"):
            ImageFolderDataSource(disk / "train")

    @pytest.mark.parametrize("load", [None, OpenCVLoadImageMap(), PILoadImageMap()])
    def test_a_truncated_image_is_an_error_that_names_it(self, disk, load):
        file = (disk / "a/0.jpg").write(picture(0, (200, 200))[:-900])
        source = ImageFolderDataSource(disk) if load else open_image_folder(disk)
        with pytest.raises(LoaderError, match=f"Cannot decode {file}"):
            list(Loader(source, operations=[load] if load else []))

    def test_a_folder_without_classes_is_refused(self, disk):
        (disk / "0.jpg").write(picture(0))
        with pytest.raises(SourceError, match="no images in class folders"):
            ImageFolderDataSource(disk)

    @pytest.mark.parametrize("name", ["Portrait_6.jpg", "grey16.png", "pil123p.png"])
    def test_both_load_maps_give_the_same_upright_picture(self, samples, name):
        first, second = (
            m.map((samples / "awkward" / name, "text"))
            for m in (OpenCVLoadImageMap(), PILoadImageMap())
        )
        assert np.abs(first[0].astype(int) - second[0]).mean() < 1
        assert first[1] == second[1] == "text"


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


class TestCaptions:
    PAIRS = (("images/0.jpg", "NA"), ("images/1.jpg", "007"), ("images/2.jpg", 'a "b",\nc; é'))

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    @pytest.mark.parametrize(
        "text",
        [
            'image_path,txt\nimages/0.jpg,NA\nimages/1.jpg,007\nimages/2.jpg,"a ""b"",\nc; é"',
            'My pairs\r\n\r\nTXT;id;"Image_Path"\r\nNA;1;images/0.jpg\r\n;;\r\n007;2;images/1.jpg'
            '\r\n"a ""b"",\nc; é";3;images/2.jpg\r\n',
            'image_path, txt\nimages/0.jpg, NA\nimages/1.jpg, 007\nimages/2.jpg, "a ""b"",\nc; é"',
        ],
        ids=["plain", "spreadsheet", "typed"],
    )
    def test_captions_stay_text_and_paths_start_from_the_csv(self, place, text, encoding):
        source = CLIPDataSource((place / "pairs.csv").write(text.encode(encoding)))
        assert list(source) == [(place / path, caption) for path, caption in self.PAIRS]

    @pytest.mark.parametrize(
        ("data", "cause"),
        [
            (b"image_path,txt\n", "no rows"),
            (b"path,caption\na,b\n", "no header"),
            (b"image_path,txt\na.jpg,one, two\n", "line 2: it has 3 cells"),
            (b"image_path,txt\na.jpg,b\nc.jpg\n", "line 3: it has 1 cells"),
            (b'image_path,txt\na.jpg,"open\nb.jpg,c\n', "unexpected end"),
            (b"image_path,txt\na.jpg,caf\xe9\n", "line 2, is not UTF-8"),
        ],
    )
    def test_a_file_that_could_be_misread_is_refused(self, disk, data, cause):
        with pytest.raises(SourceError, match=cause):
            CLIPDataSource((disk / "pairs.csv").write(data))

    def test_the_sample_has_its_ten_pairs(self, samples):
        source = CLIPDataSource(samples / "captions/captions.csv")
        assert [OpenCVLoadImageMap().map(pair)[0].ndim for pair in source] == [3] * 10


class TestBinaryDataset:
    @staticmethod
    def paths(folder):
        return [folder / f"{name}.bin" for name in ("label", "dense", "category")]

    def test_each_rank_reads_its_rows_in_any_order(self, place):
        rows = write_split(place, criteo_rows(0, 53))
        spans = {0: [(0, 8), (24, 32), (48, 50)], 2: [(16, 24), (40, 48), (52, 53)]}
        for rank, expected in spans.items():
            data = BinaryDataset(*self.paths(place), 8, False, rank, 3, prefetch=4)
            assert len(data) == len(list(data)) == 3
            for step in (2, 0, 1, 0, -1):
                (dense, ids), labels = data[step]
                taken = slice(*expected[step])
                assert (dense.dtype, ids.dtype, labels.dtype) == (np.float32, np.int64, np.float32)
                np.testing.assert_allclose(dense, np.log(rows["dense"][taken] + 3), rtol=1e-6)
                np.testing.assert_array_equal(ids, rows["category"][taken])
                np.testing.assert_array_equal(labels, rows["label"][taken, None])

    def test_a_tail_that_the_ranks_cannot_share_is_dropped_with_a_message(self, disk):
        write_split(disk, criteo_rows(0, 26))
        assert len(BinaryDataset(*self.paths(disk), 4)) == 6
        with pytest.warns(UserWarning, match="last 2 rows are dropped"):
            assert len(BinaryDataset(*self.paths(disk), 4, False, 0, 3)) == 2

    def test_a_wrong_rank_or_size_is_refused(self, disk):
        rows = write_split(disk, criteo_rows(0, 26))
        with pytest.raises(UsageError, match="global_rank is 2"):
            BinaryDataset(*self.paths(disk), global_rank=2, global_size=2)
        (disk / "label.bin").write(rows["label"][:-1].tobytes())
        with pytest.raises(SourceError, match=r"label.bin holds 25 rows but .* holds 26"):
            BinaryDataset(*self.paths(disk))

    @pytest.mark.slow
    def test_the_tensorflow_one_gives_tensors(self, disk):
        import tensorflow as tf

        from shardmill.loaders import tensorflow as ours

        rows = write_split(disk, criteo_rows(0) | {"dense": np.full((200, 13), -7.5, "<f4")})
        (dense, ids), labels = ours.BinaryDataset(
            *self.paths(disk), 4, dense_raw_type=tf.float32, log=False
        )[1]
        assert all(isinstance(part, tf.Tensor) for part in (dense, ids, labels))
        assert (plain(ids), plain(dense)) == (
            plain(rows["category"][4:8]),
            plain(rows["dense"][4:8]),
        )
