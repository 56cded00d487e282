"""Images in tars that versions share."""

import json

import pytest

import shardmill
from shardmill import publish
from tests.support.commands import cli
from tests.support.reading import data_files, labelled_images, manifest
from tests.support.sources import (
    copy_of,
    id_of,
    image_rows,
    photo,
    picture,
    shard,
    table,
    write_images,
)


def tars(data, result):
    return {row["path"] for row in manifest(data, result)}


@pytest.mark.slow
def test_webdataset_reads_images_labels_captions_and_columns(source, data, small_parts):
    import webdataset

    images = [picture(n, format=f) for n, f in enumerate(["JPEG", "PNG", "WEBP"] * 2)]
    boxes = [[[n, 0.5]] * n for n in range(6)]
    (source / "train.parquet").write(table(0, 6, image=images, txt=[*"aébcde"], boxes=boxes))
    options = {"label_column": "label", "text_column": "txt", "columns": "boxes"}
    publish(source, data, layout="packed", **options)
    shardmill.relabel(data, {id_of(images[0]): 1})
    shardmill.remove(data, [id_of(images[4])])

    urls = cli("files", data, "--split", "train").out.split()
    read = webdataset.WebDataset(urls, shardshuffle=False)
    assert len(urls) == 2
    assert len({sample["__key__"] for sample in read}) == 5
    found = [*read.decode().to_tuple("jpg;png;webp", "cls", "txt", "json")]
    assert found == [
        (images[n], label, "aébcde"[n], {"id": id_of(images[n]), "boxes": boxes[n]})
        for n, label in {0: 1, 1: 1, 2: 0, 3: 1, 5: 1}.items()
    ]


def test_a_new_day_or_a_correction_writes_only_its_own_tars(s3, proxy, small_parts):
    def written():
        found = [r for r in proxy.requests if r.is_write and r.path.endswith(".tar")]
        assert not any(request.is_copy for request in proxy.requests)
        proxy.requests.clear()
        return len(found)

    rows = write_images(s3 / "1", 1)["train"]
    write_images(s3 / "2", 2, shards=1, others=())
    first = publish(s3 / "1", s3 / "data", partition="1", layout="packed")
    assert written() == len(tars(s3 / "data", first)) == 7
    assert publish(s3 / "2", s3 / "data", partition="2", dry_run=True).estimate.write_requests == 2
    publish(s3 / "2", s3 / "data", partition="2")
    assert written() == 2
    shardmill.relabel(s3 / "data", {id_of(rows[0][0]): -1})
    assert written() == 1
    shardmill.vacuum(s3 / "data", keep=1, grace="0s")
    assert len((s3 / "data").contents(".tar")) == 9
    assert cli("verify", s3 / "data").code == 0


def test_every_layout_becomes_every_other_without_its_source(place, disk, conversions):
    (place / "a/train.parquet").write(
        shard([*image_rows(1), (b"junk", 0), (picture(1, format="PNG"), 0)])
    )
    (place / "b/train.parquet").write(shard(image_rows(2)))
    publish(place / "a", place / "data", partition="a", max_rejected=1)
    tree = data_files(place / "data", publish(place / "b", place / "data", partition="b"))
    place.fs.rm(place / "a", recursive=True)
    conversions.clear()
    for number, layout in enumerate(["packed", "shared", "packed", "tree"]):
        result = publish(place / "b", place / "data", partition="b", layout=layout)
        assert data_files(place / "data", result) == tree
        assert (
            cli("verify", place / "data").code
            == cli("export", place / "data", disk / f"{number}").code
            == 0
        )
        assert (disk / f"{number}").contents(".jpg", ".png") == tree
    assert conversions == []


@pytest.mark.parametrize("fault", ["missing", "in a header", "in an image", "cut short"])
def test_a_damaged_tar_is_named_and_can_be_mended(source, data, disk, fault):
    write_images(source)
    result = publish(source, data, layout="packed")
    row = manifest(data, result)[1]
    tar, at = data / row["path"], row["offset"] + (-400 if fault == "in a header" else 100)
    whole = tar.read()
    tar.remove()
    if fault != "missing":
        tar.write(whole[:at] if fault == "cut short" else whole[:at] + b"!" + whole[at + 1 :])
    verified = cli("verify", data)
    assert (verified.code, verified.out.split()[1:]) == (1, [tar])
    exported = cli("export", data, disk / "out")
    assert exported.code == 0 if fault == "in a header" else tar in exported.err
    assert publish(source, data, rebuild=fault.startswith("in a")).changed
    assert (cli("verify", data).code, tar.read()) == (0, whole)


def test_a_large_part_becomes_several_tars(place, monkeypatch, steps, conversions):
    monkeypatch.setattr("shardmill.tasks.images.layouts.packed._PACK_BYTES", 8000)
    (place / "source/train.parquet").write(shard(rows := image_rows(0, 8)))
    steps.abandon(lambda: publish(place / "source", place / "data", layout="packed"))
    first = publish(place / "source", place / "data", layout="packed")
    assert (len(tars(place / "data", first)), len(conversions)) == (3, 1)
    result = shardmill.remove(place / "data", [id_of(rows[3][0])])
    assert labelled_images(place / "data", result) == [*rows[:3], *rows[4:]]
    assert len(tars(place / "data", first) & tars(place / "data", result)) == 1
    assert cli("verify", place / "data").code == 0


def test_a_killed_run_is_taken_over(source, data, steps, conversions):
    write_images(source)
    steps.abandon(lambda: publish(source, data, layout="packed"))
    conversions.clear()
    assert publish(source, data, layout="packed").rows == {"train": 18, "test": 3}
    assert conversions == []


def test_copies_are_found_and_shown_in_the_report(source, data, disk):
    copy = copy_of(photo(1), (200, 150), "WEBP")
    (source / "train.parquet").write(shard([(photo(1), 0), (photo(2), 1), (photo(3), 2)]))
    (source / "test.parquet").write(shard([(photo(4), 1), (copy, 0)]))
    result = publish(source, data, layout="packed")
    [leak] = (data.at(result.path) / "duplicates.parquet").rows()
    assert (leak["id"], leak["other_id"]) == (id_of(copy), id_of(photo(1)))
    page = data.at(result.report).read().decode()
    assert ("No preview" in page, id_of(copy) in page, "WebP" in page) == (False, True, True)
    assert publish(source, data, drop_leaked=True, allow_shrink=True).rows["train"] == 2


def test_croissant_describes_the_export(source, data, disk):
    write_images(source)
    publish(source, data, layout="packed")
    assert "shardmill export" in cli("croissant", data).err
    assert cli("export", data, disk / "out").code == 0
    described = json.loads(
        disk.at(cli("croissant", data, "--export", disk / "out").out.strip()).read()
    )
    assert described["distribution"][1]["includes"] == ["*.jpg"]
