"""The layouts that Kaggle's downloads have, unpacked or not."""

import pytest

from shardmill import SourceError, publish
from tests.support.archives import write_archive
from tests.support.reading import labelled_images, metadata
from tests.support.sources import picture


@pytest.fixture(params=["folder", "zip"])
def download(request, source):
    def write(members):
        if request.param == "zip":
            return write_archive(source / "download.zip", members)
        for name, data in members.items():
            (source / name).write(data)
        return source

    return write


def test_doubled_split_folders(download, data):
    names = ["seg_train/seg_train/sea/1.jpg", "seg_train/seg_train/forest/2.jpg"]
    names += ["seg_test/seg_test/sea/1.jpg", "seg_test/seg_test/forest/4.jpg"]
    result = publish(download({name: picture(n) for n, name in enumerate(names)}), data)
    assert metadata(data, result)["class_names"] == ["forest", "sea"]
    assert labelled_images(data, result) == [(picture(1), 0), (picture(0), 1)]
    assert labelled_images(data, result, "test") == [(picture(3), 0), (picture(2), 1)]


def test_a_csv_that_leaves_out_the_images_folder(download, data):
    members = {f"train_images/{n}.jpg": picture(n) for n in range(2)}
    members |= {"test_images/0.jpg": picture(9), "train.csv": b"image_id,label\n0.jpg,1\n1.jpg,0\n"}
    with pytest.raises(SourceError, match="name that with `image_column`"):
        publish(location := download(members), data)
    result = publish(location, data, image_column="image_id")
    assert labelled_images(data, result) == [(picture(0), 1), (picture(1), 0)]
