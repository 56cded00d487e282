"""Class folders in zips and tars."""

import pickle
import random

import pytest

from shardmill import SourceError, UsageError, publish
from shardmill.tasks.model.parts import PartSizes
from tests.support.archives import ENDINGS, named, tar, write_archive
from tests.support.commands import cli
from tests.support.readers import image_readings, open_source, read_images
from tests.support.reading import data_files, manifest, metadata
from tests.support.sources import picture, write_images, write_pictures

SPLITS = ["train/cat/1.jpg", "train/dog/2.jpg", "test/dog/3.jpg"]


def read(source, archives, **options):
    """Each split's file names, with the names of their classes."""
    for name, members in archives.items():
        write_archive(source / name, named(*members) if isinstance(members, list) else members)
    classes = sorted(open_source(source, **options).profile({}).summary.text_labels)
    return {
        split: [(data.decode().rpartition("/")[2], [*classes, None][label]) for data, label in rows]
        for split, rows in read_images(source, **options).items()
    }


def notes(source, **options):
    return " ".join(open_source(source, **options).profile({}).notes)


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_archive_gives_what_its_unpacked_folder_gives(disk, ending):
    names = ["10/a.jpg", "9/10.jpg", "9/9.JPEG", "9/z.png", "9/a/b.webp", "9 lives/a.jpg"]
    names += ["_background_/a.jpg", "ant/_DSC1.JPG", "猫/a.tif", "bee/.gitkeep", "ant/._a.jpg"]
    files = named(*(f"train/{name}" for name in names), "val/images/1.jpg", "cover.jpg")
    for name, data in files.items():
        (disk / "folder" / name).write(data)
    (disk / "folder").fs.makedirs(disk / "folder/train/empty")
    members = [(f"./photos/{name}", data) for name, data in files.items()]
    members += [("photos/train/empty", None), ("__MACOSX/photos/train/9/._z.png", b"x")]
    random.Random(0).shuffle(members)
    archive = write_archive(disk / f"raw/download.{ending}", members)
    assert read_images(archive, PartSizes(images=4)) == read_images(disk / "folder")
    assert "Passed over photos/cover.jpg" in notes(archive)
    assert "val has no class folders" in notes(archive)


@pytest.mark.parametrize(
    "archives",
    [
        {"a.zip": SPLITS},
        {"a.zip": [f"a/b/{name}" for name in SPLITS]},
        {"dog-test-2.zip": [f"dog-test-2/{name}" for name in SPLITS]},
        {"train.zip": SPLITS[:2], "test.zip": SPLITS[2:]},
        {"train.zip": ["cat/1.jpg", "dog/2.jpg"], "test.tgz": ["dog/3.jpg"]},
        {"x_train.zip": ["x/y/cat/1.jpg", "x/y/dog/2.jpg"], "x_test.zip": ["z/dog/3.jpg"]},
        {"train/a.zip": ["a/cat/1.jpg", "a/dog/2.jpg"], "test/a.zip": ["dog/dog/3.jpg"]},
        {"train-1.zip": ["cat/1.jpg"], "train-2.zip": ["dog/2.jpg"], "test-1.zip": ["dog/3.jpg"]},
        {"p-001.zip": [f"p/{SPLITS[0]}"], "p-002.zip": [f"p/{name}" for name in SPLITS[1:]]},
        {"train/cat.tar": ["1.jpg"], "train/dog.zip": ["dog/2.jpg"], "test/dog.tar": ["3.jpg"]},
        {"train/cat.tar": ["1.jpg"], "train/dog.tar": ["2.jpg"], "test.tar": ["dog/3.jpg"]},
        {
            "img_train.tar": {"cat.tar": tar(named("1.jpg")), "dog.tar": tar(named("2.jpg"))},
            "img_test.tgz": {"img/dog.tar": tar(named("3.jpg"))},
        },
    ],
    ids="+".join,
)
def test_the_ways_to_archive_the_same_splits_and_classes(source, archives):
    expected = {"train": [("1.jpg", "cat"), ("2.jpg", "dog")], "test": [("3.jpg", "dog")]}
    assert read(source, archives) == expected


@pytest.mark.parametrize("classes", [["n01440764", "n01443537"], ["bus", "test_tube", "train"]])
def test_each_tar_may_be_a_class(source, classes):
    found = read(source, {f"{name}.tar": ["b.JPEG", "a.JPEG"] for name in classes})
    assert found == {"train": [(file, name) for name in classes for file in ("a.JPEG", "b.JPEG")]}


def test_imagenets_flat_validation_tar_is_unlabelled(source):
    train = {"n01.tar": tar(named("1.JPEG")), "n02.tar": tar(named("2.JPEG"))}
    found = read(source, {"ILSVRC2012_img_train.tar": train, "ILSVRC2012_img_val.tar": ["3.JPEG"]})
    assert found["validation"] == [("3.JPEG", None)]


def test_numbered_archives_are_no_classes(source):
    archives = {f"cc3m-train-{n:04d}.tar": [f"{n}b.jpg", f"{n}a.jpg"] for n in range(2)}
    with pytest.raises(SourceError, match=r"cc3m-train-0000\.tar is in no class folder"):
        read(source, archives)
    names = ["0b.jpg", "0a.jpg", "1b.jpg", "1a.jpg"]
    assert read(source, archives, unlabelled=True) == {"train": [(name, None) for name in names]}


@pytest.mark.parametrize(
    ("archives", "message"),
    [
        ({"photos.zip": ["photos/1.jpg"]}, "photos.zip is in no class folder"),
        ({"0.tar": ["1.jpg"], "1.tar": ["2.jpg"]}, "0.tar is in no class folder"),
        ({"a.zip": ["cat/train/1.jpg", "dog/test/1.jpg"]}, "has a split's name in its path"),
        ({"en/a.zip": SPLITS, "fr/a.zip": SPLITS}, "has a split's name in its path"),
        ({"a.zip": SPLITS, "a.tar": SPLITS}, "probably the same rows"),
        ({"a.zip": SPLITS, "kit.tgz": ["x.mat"]}, "kit.tgz holds no images.* It holds x.mat"),
        ({"a.zip": [*SPLITS, "more.zip"]}, "holds more.zip, which is named like data"),
        ({"a.zip": [*SPLITS, "train/cat/4.heic"]}, "holds train/cat/4.heic"),
        ({"cat.tar": ["1.jpg"], "more.tar": ["fox/1.jpg", "owl/1.jpg"]}, "more.tar holds fox, owl"),
    ],
)
def test_what_could_be_misread_is_refused(source, archives, message):
    with pytest.raises(SourceError, match=message):
        read(source, archives)


def test_options_for_columns_are_refused(source):
    with pytest.raises(UsageError, match="does not apply to archives of class"):
        read(source, {"a.zip": SPLITS}, label_column="x")


def test_exclude_applies_to_members_and_makes_a_new_version(source, data):
    files = {name: picture(n) for n, name in enumerate([*SPLITS, "train/dog/old/4.jpg"])}
    write_archive(source / "a.zip", files)
    assert publish(source, data).rows == {"train": 3, "test": 1}
    assert publish(source, data, exclude=["old"], allow_shrink=True).rows == {"train": 2, "test": 1}


def test_texts_beside_the_images_do_not_outrank_class_folders(source):
    found = read(source, {"a.tar": ["cat/1.jpg", "cat/1.txt", "dog/2.jpg", "dog/2.txt"]})
    assert found == {"train": [("1.jpg", "cat"), ("2.jpg", "dog")]}
    assert "Passed over cat/1.txt, dog/2.txt" in notes(source)


def test_the_last_of_two_members_with_one_name_is_read(source):
    members = [("cat/1.jpg", b"old"), ("dog/2.jpg", b"2.jpg"), ("./cat/1.jpg", b"new")]
    assert read(source, {"a.tar": tuple(members)}) == {"train": [("new", "cat"), ("2.jpg", "dog")]}
    assert "a.tar holds cat/1.jpg more than once" in notes(source)


def test_an_archive_beside_its_unpacked_folder_is_still_passed_over(source):
    write_pictures(source, *SPLITS)
    before = [shard.name for shard in open_source(source).shards]
    (source / "train.zip").write(b"PK\x03\x04")
    assert [shard.name for shard in open_source(source).shards] == before
    write_archive(source / "val.zip", named("dog/4.jpg"))
    with pytest.raises(SourceError, match=r"holds class folders .* and archives of images"):
        open_source(source)


def test_a_plain_archive_is_cut_into_parts_that_pickle_small(source):
    files = {f"{name}/{n:04d}.jpg": bytes(100) for name in ("cat", "dog") for n in range(1000)}
    write_archive(source / "a.tar", files)
    readings = list(image_readings(source, PartSizes(image_bytes=5000)))
    assert [r.span.stop - r.span.start for r in readings] == [50] * 40
    copy = pickle.loads(pickled := pickle.dumps(readings[21]))
    assert len(pickled) < 10_000
    assert next(copy.batches())[0].path == "dog/0050.jpg"


@pytest.mark.parametrize("ending", ["zip", "tar", "tar.zst"])
def test_publishing_an_archive_gives_the_files_of_its_folder(place, ending, small_parts):
    names = [f"{split}/{c}/{n}.jpg" for split in ("train", "test") for c in "ab" for n in range(4)]
    files = write_pictures(place / "folder", *names)
    archive = write_archive(place / f"raw/photos.{ending}", [*files.items()][::-1])
    unpacked, result = publish(place / "folder", place / "one"), publish(archive, place / "two")
    assert data_files(place / "two", result) == data_files(place / "one", unpacked)
    assert {row["source_name"] for row in manifest(place / "two", result)} == {*names}
    assert not publish(archive, place / "two").changed


def test_a_class_tar_that_is_renamed_changes_its_label(source, data):
    for seed, name in enumerate(["cat", "dog"]):
        write_archive(source / f"{name}.tar", {"1.jpg": picture(seed)})
    publish(source, data)
    cat, dog = (source / "cat.tar").read(), (source / "dog.tar").read()
    (source / "cat.tar").write(dog)
    (source / "dog.tar").write(cat)
    assert data_files(data, publish(source, data))["train/class_000/img_00000.jpg"] == picture(1)


def test_a_rejected_member_is_named(source, data):
    files = {f"{name}/{n}.jpg": picture([n, len(name)]) for name in ("a", "bb") for n in range(3)}
    write_archive(source / "a.tar", files | {"a/0.jpg": b"", "a/1.jpg": (b"2", "/etc/hostname")})
    result = publish(source, data, max_rejected=2)
    empty, link = (row["reason"] for row in (data.at(result.path) / "rejected.parquet").rows())
    assert empty.startswith("a/0.jpg: ")
    assert "empty" in empty
    assert link == "a/1.jpg: the archive has no image for it"


def test_a_zipped_export_keeps_its_class_names(disk):
    write_images(disk / "raw")
    first = publish(disk / "raw", disk / "one")
    assert cli("export", disk / "one", disk / "tree").code == 0
    write_archive(
        disk / "tree.zip", {f"tree/{n}": b for n, b in (disk / "tree").contents().items()}
    )
    again = publish(disk / "tree.zip", disk / "two")
    assert metadata(disk / "two", again)["class_names"] == ["cat", "dog", "fox"]
    assert data_files(disk / "two", again) == data_files(disk / "one", first)
