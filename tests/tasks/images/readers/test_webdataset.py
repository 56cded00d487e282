"""WebDataset's tars, and those that img2dataset writes."""

import io
import json

import pyarrow as pa
import pytest
import webdataset

from shardmill import SourceError, publish
from tests.support.archives import COMPRESSORS, named, write_archive
from tests.support.readers import image_readings, open_source, read_images
from tests.support.reading import labelled_images, manifest, metadata
from tests.support.sources import parquet, picture, write_images


def write(path, samples):
    with webdataset.TarWriter(sink := io.BytesIO()) as writer:
        for sample in samples:
            writer.write(sample)
    return path.write(COMPRESSORS[path.rpartition("/")[2].partition(".")[2]](sink.getvalue()))


def samples(first, count=3, **fields):
    return [
        {"__key__": f"{n:05d}", "jpg": picture(n)} | {f: make(n) for f, make in fields.items()}
        for n in range(first, first + count)
    ]


def rows(source, **options):
    readings = image_readings(source, **options)
    return [row for reading in readings for batch in reading.batches() for row in batch]


def write_download(source, number, succeeded, failed=1):
    """As img2dataset does: the Parquet file lists the failed downloads too."""
    table = [
        {"caption": f"photo {n}", "url": f"https://example.com/{n}", "key": f"{number:05d}{n:04d}"}
        | {"status": "success" if n < succeeded else "failed_to_download", "error_message": None}
        | {"width": 24, "height": 16, "exif": "{}"}
        for n in range(succeeded + failed)
    ]
    found = [
        {"__key__": row["key"], "jpg": picture([number, n]), "txt": row["caption"], "json": row}
        for n, row in enumerate(table[:succeeded])
    ]
    write(source / f"{number:05d}.tar", found)
    (source / f"{number:05d}.parquet").write(parquet(pa.Table.from_pylist(table)))
    stats = {"count": len(table), "successes": succeeded, "failed_to_download": failed}
    (source / f"{number:05d}_stats.json").write_json(stats)


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_cls_is_the_label_and_the_tars_name_the_splits(source, ending):
    for name, first in {"x-train-0000": 0, "x-train-0001": 3, "x-validation-0000": 6}.items():
        write(source / f"{name}.{ending}", samples(first, cls=lambda n: n % 2))
    expected = [(picture(n), n % 2) for n in range(9)]
    assert read_images(source) == {"train": expected[:6], "validation": expected[6:]}


def test_cls_and_txt_are_label_and_caption_together(source):
    write(source / "0.tar", samples(0, cls=lambda n: f"{n}\n", txt=lambda n: f"photo {n}\n"))
    assert [(r.path, r.label, r.caption) for r in rows(source)] == [
        (f"0000{n}.jpg", n, f"photo {n}") for n in range(3)
    ]
    assert open_source(source).profile({}).left_out == []


def test_labels_are_names_in_every_tar_if_they_are_in_one(source):
    write(source / "0.tar", samples(0, 1, cls=lambda n: "7"))
    write(source / "1.tar", samples(1, 1, cls=lambda n: "cat"))
    assert [row.label for row in rows(source)] == ["7", "cat"]


def test_fields_of_the_json_can_have_every_role(source):
    def fields(n):
        return {"kind": "ab"[n % 2], "alt": f"photo {n}", "set": ["train", "val"][n == 1], "n": n}

    write(source / "0.tar", samples(0, json=fields))
    options = {"label_column": "kind", "text_column": "alt", "split_column": "set"}
    found = rows(source, **options, id_column="__key__", columns="all")
    assert [(r.label, r.caption, r.id, r.carried.to_pylist()) for r in found] == [
        ("ab"[n % 2], f"photo {n}", f"0000{n}", [{"n": n}]) for n in (0, 2, 1)
    ]


def test_a_field_with_no_one_type_is_carried_as_json_text(source):
    cells = {"mixed": [1, "a", [2]], "empty": [{}, {}, None], "flag": [True, 1.5, None]}
    cells |= {"huge": [2**70, 1, 2], "boxes": [[{"x": 1}], [], [{"x": 2.5}]], "txt": ["\ud83d"] * 3}
    write(source / "0.tar", samples(0, json=lambda n: json.dumps({k: cells[k][n] for k in cells})))
    found = rows(source, columns="all")
    assert found[0].caption == "\ufffd"
    assert pa.concat_tables(row.carried for row in found).to_pydict() == {
        "mixed": ["1", '"a"', "[2]"],
        "empty": ["{}", "{}", None],
        "flag": ["true", "1.5", None],
        "huge": [str(2**70), "1", "2"],
        "boxes": cells["boxes"],
    }


@pytest.mark.parametrize("ending", ["zip", "tgz"])
def test_members_are_paired_in_any_order(source, ending):
    write_archive(
        source / f"a.{ending}", named("d/2.txt", "d/1.jpg", "d/2.png", "d/1.txt", "README.txt")
    )
    assert read_images(source) == {"train": [(b"d/2.png", "d/2.txt"), (b"d/1.jpg", "d/1.txt")]}


def test_folders_in_the_keys_may_name_the_splits(source):
    write_archive(source / "0.tar", named("train/1.jpg", "train/1.txt", "test/1.jpg", "test/1.txt"))
    assert read_images(source) == {
        split: [(f"{split}/1.jpg".encode(), f"{split}/1.txt")] for split in ("train", "test")
    }


def test_a_key_that_comes_again_is_another_sample(source):
    write(source / "0.tar", samples(0, 2, cls=lambda n: n) + samples(0, 1, cls=lambda n: 2))
    assert [row.label for row in rows(source)] == [0, 1, 2]


def test_a_sample_without_an_image_is_rejected(source, data):
    write(source / "0.tar", [*samples(0, cls=lambda n: n % 2), {"__key__": "lost", "cls": 1}])
    result = publish(source, data, max_rejected=1)
    [row] = (data.at(result.path) / "rejected.parquet").rows()
    assert (row["row"], row["reason"]) == (3, "lost: the archive has no image for it")


def test_one_of_several_images_must_be_chosen(source):
    write_archive(source / "0.tar", named("1.jpg", "1.mask.png", "1.npy", "1.txt"))
    assert [row.image for row in rows(source)] == [b"1.jpg"]
    assert "Passed over the members *.mask.png, *.npy" in open_source(source).profile({}).notes[0]
    write_archive(source / "0.tar", named("1.jpg", "1.png", "1.txt"))
    with pytest.raises(SourceError, match=r"several images for the sample 1 \(jpg, png\)"):
        rows(source)
    assert [row.image for row in rows(source, image_column="png")] == [b"1.png"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.json", b'{"a": ', r"0\.tar/1\.json is not valid JSON"),
        ("1.txt", b"caf\xe9", r"0\.tar/1\.txt is not UTF-8"),
        ("1.txt", bytes(2**20 + 1), r"0\.tar/1\.txt is over the limit of 1 MiB"),
    ],
    ids=["json", "text", "size"],
)
def test_a_member_that_cannot_be_read_is_named(source, name, content, message):
    write_archive(source / "0.tar", {"1.jpg": b"x", name: content})
    with pytest.raises(SourceError, match=message):
        rows(source)


def test_img2datasets_folder_is_published_as_it_is(place):
    for number, succeeded in enumerate([0, 3, 2]):
        write_download(place / "raw", number, succeeded)
    result = publish(place / "raw", place / "data", id_column="key", columns="url")
    assert not result.warnings
    assert [(row["id"], row["text"]) for row in manifest(place / "data", result)] == [
        (f"{number:05d}{n:04d}", f"photo {n}")
        for number, count in [(1, 3), (2, 2)]
        for n in range(count)
    ]
    write_download(place / "raw", 3, 1)
    assert publish(place / "raw", place / "data", id_column="key", columns="url").converted == 1


def test_img2datasets_stats_show_what_is_missing(source):
    for number in range(3):
        write_download(source, number, 2)
    (source / "00002_stats.json").remove()
    assert "but not 00002.tar" in open_source(source).profile({}).notes[0]
    write(source / "00001.tar", samples(0, 1, txt=str))
    with pytest.raises(SourceError, match=r"holds 1 sample, but 00001_stats\.json counts 2"):
        rows(source)
    (source / "00001.tar").remove()
    with pytest.raises(SourceError, match=r"00001\.tar is missing"):
        rows(source)
    assert len(rows(source, exclude=["00001*"])) == 4


def test_the_tars_of_a_packed_dataset_are_a_source(disk):
    expected = write_images(disk / "raw", shards=1, others=())["train"]
    first = publish(disk / "raw", disk / "one", layout="packed")
    [path] = {row["path"] for row in manifest(disk / "one", first)}
    (disk / "tars/train-0.tar").write((disk / "one" / path).read())
    (disk / "tars/metadata.json").write_json(metadata(disk / "one", first))
    again = publish(disk / "tars", disk / "two", id_column="id")
    assert labelled_images(disk / "two", again) == expected
    assert metadata(disk / "two", again)["class_names"] == ["cat", "dog", "fox"]


def test_a_list_of_labels_in_the_json_is_multi_label(source, data):
    write(source / "0.tar", samples(0, json=lambda n: {"label": [*range(n)]}))
    assert [row["labels"] for row in manifest(data, publish(source, data))] == [[], [0], [0, 1]]


def test_a_label_in_the_json_wins_over_folders_in_the_keys(source, data):
    members = {}
    for n, label in enumerate(["dog", "cat", "dog"]):
        members |= {
            f"cam{n}/f.jpg": picture(n),
            f"cam{n}/f.json": b'{"label": "%s"}' % label.encode(),
        }
    write_archive(source / "frames.tar", members)
    assert labelled_images(data, publish(source, data)) == [
        (picture(n), 1 - n % 2) for n in range(3)
    ]
    write_archive(
        source / "frames.tar", {k: v.replace(b"label", b"other") for k, v in members.items()}
    )
    assert "Passed over cam0/f.json" in str(publish(source, data).warnings)


def test_keys_with_dots_are_named_as_the_cause(source):
    names = (f"img{n}_jpg.rf.ab{n}.{ending}" for n in range(4) for ending in ("jpg", "cls"))
    write_archive(source / "train.tar", named(*names))
    with pytest.raises(
        SourceError, match=r"dots inside its samples' keys, as in img0_jpg\.rf\.ab0"
    ):
        read_images(source)
