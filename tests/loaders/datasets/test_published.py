import hashlib
import io
import pickle

import numpy as np
import pytest
from PIL import Image

from shardmill import DatasetError, LoaderError, UsageError, publish
from shardmill.loaders import Loader, create_transforms, mix, open_dataset
from shardmill.tasks.model.parts import PartSizes
from tests.support.datasets import plain
from tests.support.reading import assert_same_rows
from tests.support.sources import (
    WRITERS,
    criteo_rows,
    train_name,
    write_criteo,
    write_images,
    write_split,
)


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def test_images_come_back_as_rgb_with_their_labels_and_origins(place):
    rows = write_images(place / "source")
    publish(place / "source", place / "data", partition="day")
    for split in rows:
        data = open_dataset(place / "data", split=split)
        assert (len(data), data.version, data.metadata["num_classes"]) == (len(rows[split]), 1, 3)
        for (image, label), (source_bytes, source_label) in zip(data, rows[split], strict=True):
            np.testing.assert_allclose(image, pixels(source_bytes), atol=2)
            assert (image.dtype, label) == (np.uint8, source_label)
    origin = open_dataset(place / "data").origin(7)
    assert origin[:3] == ("day", train_name(1), 1)
    assert place.at(origin.path).read() == rows["train"][7][0]


def test_ranks_batches_of_criteo_join_to_the_source(place, small_parts):
    rows = write_criteo(place / "source", train=5001)["train"]
    publish(place / "source", place / "data")
    ranks = [Loader(open_dataset(place / "data"), 512, rank=r, world_size=3) for r in range(3)]
    batches = [batch for step in zip(*ranks, strict=True) for batch in step]
    (dense, ids), labels = batches[0]
    assert [(a.shape, a.dtype) for a in (dense, ids, labels)] == [
        ((512, 13), np.float32),
        ((512, 26), np.int64),
        ((512, 1), np.float32),
    ]
    columns = zip(*((dense, ids, labels) for (dense, ids), labels in batches), strict=True)
    parsed = dict(zip(["den_fea", "spa_fea", "label"], map(np.concatenate, columns), strict=True))
    assert_same_rows(parsed, rows)


def test_shuffled_ranks_share_an_epoch_of_images_exactly(place, published):
    images = published("images", place)
    location, rows = images.location, images.rows["train"]
    seen = []
    for rank in range(2):
        loader = Loader(open_dataset(location), 4, shuffle=True, rank=rank, world_size=2)
        steps = [loader.indices(step) for step in range(len(loader))]
        for indices, (images, labels) in zip(steps, loader, strict=True):
            np.testing.assert_allclose(images, [pixels(rows[i][0]) for i in indices], atol=2)
            assert labels.tolist() == [rows[i][1] for i in indices]
            seen += list(indices)
    assert sorted(seen) == list(range(18)) != seen


def test_a_criteo_sample_traces_to_its_source_row_past_rejected_ones(disk, small_parts):
    rows = criteo_rows(0, 4000)
    bad = [0, 1, 700, 1333, 2000]
    rows["label"][bad] = 9
    write_split(disk / "source/train", rows)
    publish(disk / "source", disk / "data", max_rejected=5)
    data, kept = open_dataset(disk / "data"), np.delete(np.arange(4000), bad)
    for index in (0, 697, 698, 1329, 1330, 1996, -1):
        assert data.origin(index)[1:3] == ("train", kept[index])
        np.testing.assert_array_equal(data[index][0][1], rows["category"][kept[index]])
    with pytest.raises(IndexError):
        data[3995]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("damage", ["missing", "altered"])
def test_a_damaged_file_stops_the_loader_and_is_named(place, published, kind, damage):
    (place / "data").copy_from(published(kind).location)
    file = place.at(open_dataset(place / "data").origin(0).path)
    file.remove() if damage == "missing" else file.write(file.read()[:-9] + bytes(9))
    with pytest.raises(LoaderError, match="shardmill verify") as caught:
        list(Loader(open_dataset(place / "data"), 4))
    assert file in str(caught.value)
    assert isinstance(caught.value.__cause__, DatasetError)


def test_an_open_dataset_stays_on_its_version(disk):
    rows = write_criteo(disk / "source", 1)["train"]
    publish(disk / "source", disk / "data")
    data = open_dataset(disk / "data")
    write_criteo(disk / "source", 2)
    publish(disk / "source", disk / "data")
    np.testing.assert_array_equal(data[5][0][1], rows["category"][5])
    assert (data.version, open_dataset(disk / "data").version) == (1, 2)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_state_follows_the_content_not_the_place(published, kind):
    data, copy = published(kind, seeds=(0, 1)).location, published(kind).location
    state = Loader(open_dataset(f"{data}@1")).state_dict()
    Loader(open_dataset(copy)).load_state_dict(state)
    with pytest.raises(UsageError, match="other data"):
        Loader(open_dataset(f"{data}@2")).load_state_dict(state)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_source_that_was_read_still_works_after_a_fork_or_pickling(place, published, kind):
    data = open_dataset(published(kind, place).location)
    operations = [create_transforms(8)] if kind == "images" else []

    def epoch(source, **workers):
        return plain(list(Loader(source, 8, shuffle=True, operations=operations, **workers)))

    assert epoch(data) == epoch(data, processes=2) == epoch(pickle.loads(pickle.dumps(data)))


def test_a_criteo_epoch_too_large_for_one_window_gives_each_row_once_and_reads_it_once(
    disk, monkeypatch, inject
):
    inject(sizes=PartSizes(records=300_000))
    count = 2_300_000
    rows = {name: np.resize(v, (count, *v.shape[1:])) for name, v in criteo_rows(0).items()}
    rows["category"][:, 3] = np.arange(count)
    write_split(disk / "source", rows)
    publish(disk / "source", disk / "data")
    data, seen, reads = open_dataset(disk / "data"), [], []
    fetch = data._fetch_block
    monkeypatch.setattr(data, "_fetch_block", lambda *block: reads.append(block) or fetch(*block))

    loader = Loader(data, 8192, shuffle=True)
    for (_, ids), labels in loader:
        assert np.array_equal(labels[:, 0], rows["label"][ids[:, 3]])
        seen.append(ids[:, 3].copy())
        assert len(np.unique(ids[:, 3] * 8 // count)) == 8 or len(ids) < 8192
    assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(count))
    assert len(reads) < 1.2 * count / 4096
    assert loader.stats()["decode_seconds"] > 0


def test_mixed_criteo_batches_are_their_sources_rows(published):
    old, new = published("criteo"), published("criteo", seeds=(0, 1))
    rows = [version.rows["train"]["category"] for version in (old, new)]
    both = mix([open_dataset(f"{new.location}@{number}") for number in (1, 2)], [3, 1])
    for operations in ([], [tuple]):
        loader = Loader(both, 40, shuffle=True, operations=operations)
        (_, ids), _ = next(iter(loader))
        assert np.array_equal(ids, np.concatenate(rows)[loader.indices(0)])
        assert (loader.indices(0) < 200).sum() == 30


def test_a_kind_from_a_newer_release_asks_for_an_upgrade(published, disk):
    data = (disk / "data").copy_from(published("images").location)
    [build] = (data / name for name in data.names() if name.endswith("build.json"))
    old = build.read()
    new = build.write_json(build.json() | {"kind": "audio"}).read()
    old_hash, new_hash = (hashlib.sha256(text).hexdigest().encode() for text in (old, new))
    for name, text in data.contents(".json").items():
        (data / name).write(text.replace(old_hash, new_hash))
    with pytest.raises(DatasetError, match=r"(?i)upgrade"):
        open_dataset(data)
