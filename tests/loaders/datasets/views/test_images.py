"""Views of images."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.compute import field

from shardmill import UsageError, publish, remove
from shardmill.loaders import Blocks, Loader, create_transforms, open_dataset
from shardmill.loaders.datasets.published.images import PublishedImages
from shardmill.loaders.order.permutation import key_of
from tests.support.sources import CLASS_NAMES, copy_of, photo, picture, shard, table
from tests.support.views import joined, loader_of, rows_of

STORED = Path(__file__).parents[3] / "stored"


def ids(view):
    return set(view.table["id"].to_pylist())


def test_a_split_has_targets_and_classes(images, photos):
    assert images.targets.tolist() == photos.labels.tolist()
    assert images.classes == CLASS_NAMES


def test_a_filter_keeps_the_matching_images_with_their_table_and_origins(images, photos):
    view = images.filter((field("width") >= 54) & (field("label") == 1))
    wanted = [i for i in range(30, 90) if photos.labels[i] == 1]
    assert rows_of(view).tolist() == wanted
    assert view.table["width"].to_pylist() == [24 + i for i in wanted]
    assert (view.targets.tolist(), view.classes) == ([1] * len(wanted), CLASS_NAMES)
    origins = [view.origin(at) for at in range(len(view))]
    assert [(o.partition, o.row) for o in origins] == [("abc"[i // 30], i % 30) for i in wanted]
    assert (view.version, view.split, view.metadata) == (3, "train", images.metadata)


@pytest.mark.parametrize("form", [np.array, list, pa.array, lambda m: pa.chunked_array([m])])
def test_a_filter_takes_booleans(images, form):
    assert rows_of(images.filter(form([i % 9 == 0 for i in range(90)]))).tolist() == [
        *range(0, 90, 9)
    ]


def test_a_null_in_a_filter_is_false(images):
    assert rows_of(images.filter(pa.array([None, True] + [False] * 88))).tolist() == [1]


@pytest.mark.parametrize(
    ("indices", "wanted"),
    [([7, -1, 7, 0], [7, 89, 7, 0]), (range(3), [0, 1, 2]), (slice(None, 86, -1), [89, 88, 87])],
)
def test_select_keeps_order_and_repeats(images, indices, wanted):
    view = images.select(indices)
    assert rows_of(view).tolist() == wanted
    assert view.table["width"].to_pylist() == [24 + i for i in wanted]


@pytest.mark.parametrize(
    ("partitions", "wanted"),
    [
        ("b", range(30, 60)),
        (["c", "a"], [*range(30), *range(60, 90)]),
        (slice(-2, None), range(30, 90)),
    ],
)
def test_partitions_are_read_in_the_datasets_order(photos, partitions, wanted):
    assert rows_of(open_dataset(photos.location, partitions=partitions)).tolist() == [*wanted]


def test_views_compose_and_say_how_they_were_made(photos):
    view = open_dataset(photos.location, partitions=slice(1, None)).select(range(59, 0, -2))
    view = view.filter(field("width") < 70)
    assert rows_of(view).tolist() == [*range(45, 30, -2)]
    assert repr(view.balanced()) == (
        f"open_dataset('{photos.location}@3', split='train', partitions=slice(1, None, None))"
        ".select(<30 of 60>).filter((width < 70)).balanced()"
    )


def lot(text, key):
    """FNV-1a, and then SplitMix64, in Python's own integers."""
    word = 0xCBF29CE484222325
    for byte in text.encode():
        word = (word ^ byte) * 0x100000001B3 % 2**64
    word = (word * 0x9E3779B97F4A7C15 + key) % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return (word ^ word >> 31) / 2**64


def test_the_hash_of_its_id_decides_an_images_side_in_every_release(images):
    key = key_of("holdout", 5, 0)
    assert key == 696703857465962858
    own = [hashlib.sha256(picture(i, (24 + i, 16))).hexdigest()[:24] for i in range(90)]
    rest, held = images.holdout(0.3, seed=5)
    assert rows_of(held).tolist() == [i for i in range(90) if lot(own[i], key) < 0.3]
    assert sorted([*rows_of(rest), *rows_of(held)]) == [*range(90)]


def test_adding_and_filtering_move_no_image_across(images, photos):
    held = ids(images.holdout(0.3)[1])
    for smaller in (open_dataset(f"{photos.location}@1"), images.select(range(89, 2, -1))):
        assert ids(smaller.holdout(0.3)[1]) == held & ids(smaller)
    assert ids(images.holdout(0.3, seed=1)[1]) != held
    assert held < ids(images.holdout(0.5)[1])


def test_a_second_holdout_with_the_same_seed_takes_its_own_share(images):
    rest, _ = images.holdout(0.3)
    assert 0.15 < len(rest.holdout(0.3)[1]) / len(rest) < 0.45


def test_copies_of_a_picture_stay_on_one_side_even_if_they_come_later(source, data):
    originals = [photo(seed) for seed in range(12)]
    (source / "a/train.parquet").write(shard([(image, 0) for image in originals]))
    copies = [copy_of(image, quality=70) for image in originals]
    (source / "b/train.parquet").write(shard([(image, 0) for image in copies]))
    for name in "ab":
        publish(source / name, data, partition=name)

    def held(version):
        view = open_dataset(f"{data}@{version}").holdout(0.5)[1]
        return [(view.origin(at).partition, view.origin(at).row) for at in range(len(view))]

    assert held(2) == held(1) + [("b", row) for _, row in held(1)]
    remove(data, open_dataset(data, partitions="a").table["id"].to_pylist()[:6])
    assert held(3) == [(name, row) for name, row in held(2) if name == "b" or row >= 6]
    with pytest.warns(UserWarning, match="6 pictures .* both sides .* differ in 'partition'"):
        open_dataset(data).holdout(0.5, seed=2, by="partition")


def test_holdout_by_a_column_keeps_each_group_whole(images):
    rest, held = images.holdout(0.5, by="partition")
    assert {len(rest), len(held)} == {30, 60}
    assert not {*rest.table["partition"]} & {*held.table["partition"]}


def test_removing_images_moves_no_other_across(source, data):
    (source / "train.parquet").write(table(0, 60))
    publish(source, data)
    before, gone = open_dataset(data).holdout(0.3), open_dataset(data).table["id"].to_pylist()[:3]
    remove(data, gone)
    assert [*map(ids, open_dataset(data).holdout(0.3))] == [ids(side) - {*gone} for side in before]


def test_carried_columns_filter_and_group(source, data):
    patients = [None if row < 20 else row % 10 for row in range(60)]
    columns = {
        "patient": patients,
        "is new": pa.array(["yes", "no", None] * 20).dictionary_encode(),
        "camera": [{"iso": row} for row in range(60)],
    }
    (source / "train.parquet").write(table(0, 60, **columns))
    publish(source, data, columns="all")
    images = open_dataset(data)
    view = images.filter((field("is new") != "yes") & (field("camera", "iso") < 9))
    assert [view.origin(at).row for at in range(len(view))] == [1, 4, 7]

    rest, held = (side.table["patient"].to_pylist() for side in images.holdout(0.5, by="patient"))
    assert {*rest} & {*held} == {None}  # An image with no patient goes by its own id.
    assert len(rest) + len(held) == 60
    with pytest.raises(UsageError, match="cannot name a group"):
        images.holdout(0.5, by="camera")


def test_each_of_several_labels_shares_its_draws_among_its_images(source, data):
    labels = [["sea"]] * 56 + [["sea", "boat"], ["cloud"], [], None]
    (source / "train.parquet").write(table(0, 60, label=None, labels=labels))
    publish(source, data)
    images = open_dataset(data)
    assert (images.classes, images.targets[-4:]) == (
        ["boat", "cloud", "sea"],
        [[0, 2], [1], [], None],
    )
    counts = np.bincount(Loader(images.balanced(), 60).indices(0), minlength=60)
    assert [counts[:56].sum(), *counts[56:]] == pytest.approx([15, 15, 15, 15, 0], abs=1)
    assert not counts[59]


@pytest.mark.parametrize("shuffle", [True, False])
def test_balanced_draws_each_class_equally_and_anew_each_epoch(images, photos, shuffle):
    loader = loader_of(images.balanced(), shuffle=shuffle)
    epochs = [joined(loader) for _ in range(12)]
    assert {len(epoch) for epoch in epochs} == {90}
    assert len({tuple(sorted(epoch)) for epoch in epochs}) == 12
    assert np.bincount(photos.labels[np.concatenate(epochs)]) == pytest.approx([360] * 3, rel=0.1)
    assert len(set(np.concatenate(epochs))) >= 88


def test_weights_decide_how_often_each_image_comes(images):
    weights = np.zeros(90)
    weights[[0, 17, 40, 89]] = 1e300, 2e300, 6e300, 1e300
    counts = np.bincount(rows_of(images.weighted(weights), shuffle=True), minlength=90)
    assert np.flatnonzero(counts).tolist() == [0, 17, 40, 89]
    assert counts[[0, 17, 40, 89]] == pytest.approx([9, 18, 54, 9], abs=1)


def test_unlabelled_images_are_never_drawn(source, data):
    labels = [0, -1, 2, -1, 0, 0]
    (source / "train.parquet").write(
        shard([(picture(i, (24 + i, 16)), n) for i, n in enumerate(labels)])
    )
    publish(source, data)
    assert sorted(rows_of(open_dataset(data).balanced())).count(2) == 3
    assert not {1, 3} & {*rows_of(open_dataset(data).balanced())}
    with pytest.raises(UsageError, match="have no labels"):
        open_dataset(data).select([1, 3]).balanced()


def test_a_view_keeps_the_cache_of_decoded_images(images, tmp_path, monkeypatch):
    def epoch(source):
        resize = [create_transforms(8, is_training=False)]
        return next(iter(Loader(source, 90, operations=resize, cache_decoded=(tmp_path, "1MB"))))[0]

    whole = epoch(images)
    monkeypatch.setattr(PublishedImages, "_decode", None)
    np.testing.assert_array_equal(epoch(images.select([5, 3])), whole[[5, 3]])


def test_a_view_of_images_in_blocks_is_shuffled_a_block_at_a_time(images):
    images.cheap_runs = Blocks(1, np.array([90]), in_play=64)
    view = images.filter(field("width") >= 30)
    assert sorted(rows_of(view, shuffle=True)) == [*range(6, 90)]
    drawn = rows_of(view.select(range(83, -1, -1)).weighted([1] * 83 + [83]), shuffle=True)
    assert (drawn == 6).sum() == pytest.approx(42, abs=1)


def test_a_large_splits_manifest_is_read_once_on_a_host(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.loaders.datasets.views.kind.FEWEST_CACHED_ROWS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def view(width=40):
        data = open_dataset(photos.location, partitions=["a", "b"]).filter(field("width") > width)
        return data.holdout(0.5, by="width")[0].holdout(0.2)[0].balanced()

    first = view()
    assert view(60).fingerprint != first.fingerprint
    monkeypatch.setattr(PublishedImages, "read_table", None)
    assert view().fingerprint == first.fingerprint


@pytest.mark.parametrize("name", ["tree", "shared", "captions"])
def test_views_work_on_format_1(name):
    data = open_dataset(STORED / "format-1" / name, partitions="a")
    assert len(data.filter(field("width") == 24)) == 3
    rest, held = data.holdout(0.5, seed=1)
    assert ids(rest) | ids(held) == ids(data)
    np.testing.assert_array_equal(data.select([2])[0][0], data[2][0])
    if name == "captions":
        assert not hasattr(data, "targets")
        with pytest.raises(UsageError, match="captions and no labels"):
            data.balanced()
    else:
        assert [labels.tolist() for _, labels in Loader(data.balanced(), 3)] == [[0, 1, 2]]


MISTAKES = {
    "filter\\(\\(width < 0\\)\\) has none of the 90": lambda d: d.filter(field("width") < 0),
    "no column 'wdth'. Its columns are: id, label, width": lambda d: d.filter(field("wdth") < 9),
    "Cannot filter .* where width is int32": lambda d: d.filter(field("width") == "wide"),
    "true or false for each row": lambda d: d.filter(field("width")),
    "Give columns by name": lambda d: d.filter(field(0) == 1),
    "got bool \\[2\\]. Give 90 booleans": lambda d: d.filter([True, False]),
    "got int64 \\[90\\]": lambda d: d.filter(np.arange(90)),
    "got a function": lambda d: d.filter(lambda sample: True),
    "select\\(<0 of 90>\\) has none": lambda d: d.select([]),
    "index 90, but there are 90": lambda d: d.select([0, 90]),
    "Booleans go to filter": lambda d: d.select([True] * 90),
    "select got a int": lambda d: d.select(3),
    "fraction is 10. Give a share": lambda d: d.holdout(10),
    "fraction is nan": lambda d: d.holdout(float("nan")),
    "seed is -1": lambda d: d.holdout(0.5, seed=-1),
    "no column 'patient'": lambda d: d.holdout(0.5, by="patient"),
    "has none of the 90 samples. Give another fraction": lambda d: d.holdout(1e-9),
    "Give 90 numbers": lambda d: d.weighted([1, 2]),
    "sample 89 is -1": lambda d: d.weighted([1] * 89 + [-1]),
    "sample 0 is nan": lambda d: d.weighted([np.nan] * 90),
    "Every weight is 0": lambda d: d.weighted([0] * 90),
    "holdout\\(\\) would lose the weights": lambda d: d.balanced().holdout(0.5),
    "downsample is for click logs": lambda d: d.downsample(0.5),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_a_clear_error(images, message, mistake):
    with pytest.raises(UsageError, match=message):
        mistake(images)


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        (["a", "z"], "no partition 'z'. .* a, b, c"),
        (7, "no partition 7"),
        ([], "names no partition"),
        (slice(3, None), "names no partition"),
        (slice("a", "b"), "Slice by position"),
    ],
)
def test_wrong_partitions_are_a_clear_error(photos, partitions, message):
    with pytest.raises(UsageError, match=message):
        open_dataset(photos.location, partitions=partitions)


def test_a_dataset_without_partitions_says_so(published):
    with pytest.raises(UsageError, match="has no partitions"):
        open_dataset(published("images").location, partitions=slice(-1, None))
