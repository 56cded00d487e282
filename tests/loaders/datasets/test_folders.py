"""Class folders that were not published."""

import numpy as np
import pytest

from shardmill import LoaderError, SourceError, StorageError, publish
from shardmill.loaders import (
    ImageFolderDataSource,
    Loader,
    OpenCVLoadImageMap,
    PILoadImageMap,
    get_image_extensions,
    open_image_folder,
)
from tests.support.datasets import plain
from tests.support.sources import picture, shard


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
