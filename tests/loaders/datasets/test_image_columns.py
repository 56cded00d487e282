"""`open_dataset(columns=...)` on images: what a sample holds, and how each type is batched."""

import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from shardmill import UsageError, publish
from shardmill.loaders import Loader, create_transforms, grain, mix, open_dataset
from shardmill.loaders.datasets.published.arrow_values import ColumnValues
from tests.support.columns import BOXES, COLUMNS, COUNT, MASKS, write_columns
from tests.support.datasets import plain
from tests.support.places import Place
from tests.support.sources import table

ROWS = np.arange(COUNT)
STACKED = {
    "weight": (ROWS / 4).astype(np.float32),
    "small": (60_000 + ROWS).astype(np.uint16),
    "flag": ROWS % 3 == 0,
    "taken": (np.datetime64("9000-01-01") + ROWS).astype("datetime64[us]"),
    "day": ROWS.astype("datetime64[D]"),
    "clock": (1000 * ROWS).astype("timedelta64[ms]"),
    "exposure": (1000 * ROWS).astype("timedelta64[ms]"),
    "point": np.stack([ROWS, -ROWS], 1).astype(np.int16),
    "mask": MASKS,
}
LISTS = {
    "blob": [bytes([row, 0]) for row in range(COUNT)],
    "age": [0, 1, 2, 3, 4, 5, None, 7],
    "price": [Decimal(f"{row}.10") for row in range(COUNT)],
    "tags": [["a", str(row)] for row in range(COUNT)],
    "scores": [[("a", row)] for row in range(COUNT)],
    "parts": [[{"name": "leg", "n": row}] for row in range(COUNT)],
    "nothing": [None] * COUNT,
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = Place(str(tmp_path_factory.mktemp("columns")))
    publish(write_columns(folder / "source"), folder / "data", columns="all")
    return folder / "data"


def check(batches, is_array=lambda value: isinstance(value, np.ndarray), *, has_times=True):
    """Check an epoch of two batches that have every column."""
    assert len(batches) == 2
    for batch, rows in zip(batches, (slice(4), slice(4, 8)), strict=True):
        for name, values in STACKED.items():
            is_counted = values.dtype.kind in "mM" and not has_times
            expected = values[rows].view(np.int64) if is_counted else values[rows]
            assert is_array(batch[name]), name
            assert plain(batch[name]) == expected.tolist(), name
        for name, values in LISTS.items():
            assert type(batch[name]) is list, name
            assert batch[name] == values[rows] or name == "scores", name
        assert [*batch["note"]] == [f"é{row}" for row in ROWS[rows]]
        assert [*batch["camera"]] == ["a", "b", "a", "b"]
        assert plain(batch["objects"]["count"]) == [*map(len, BOXES[rows])]
        assert is_array(batch["objects"]["count"])
        for boxes in (batch["boxes"], batch["objects"]["boxes"]):
            assert type(boxes) is list
            assert all(map(is_array, boxes))
            assert [tuple(each.shape) for each in boxes] == [(len(b), 4) for b in BOXES[rows]]
            assert plain(boxes) == BOXES[rows]


def test_a_sample_is_a_dict_of_the_image_and_the_columns_in_their_order(photos):
    image, label = open_dataset(photos)[5]
    names = ["boxes", "label", "width", "id", "orientation", "scores"]
    sample = (data := open_dataset(photos, columns=names))[5]
    assert [*sample] == ["image", *names]
    assert (sample["image"] == image).all()
    assert (sample["label"], label, sample["width"], sample["orientation"]) == (1, 1, 24, 1)
    assert (sample["id"], sample["scores"]) == (data.table["id"][5].as_py(), [("a", 5)])
    assert [*open_dataset(photos, columns=[])[0]] == [*open_dataset(photos, columns="image")[0]]
    assert data.fingerprint == open_dataset(photos).fingerprint

    sample["boxes"] += 1  # An operation may change what it gets.
    assert plain(data[5]["boxes"]) == plain(pickle.loads(pickle.dumps(data))[5]["boxes"])
    assert plain(data[5]["boxes"]) == BOXES[5]


def test_an_unknown_column_is_refused_with_the_choices(photos):
    with pytest.raises(UsageError, match=r"no column 'caption'\. Choose from: id, label, .*boxes"):
        open_dataset(photos, columns=["label", "caption"])


@pytest.mark.parametrize(
    "options",
    [{}, {"processes": 2}, {"operations": [create_transforms(8)]}],
    ids=["threads", "processes", "transforms"],
)
def test_a_column_is_batched_by_its_type_and_not_by_the_batch(photos, options):
    check(batches := list(Loader(open_dataset(photos, columns=COLUMNS), 4, **options)))
    assert {n: batches[0][n].dtype for n in STACKED} == {n: v.dtype for n, v in STACKED.items()}
    assert batches[1]["boxes"][0].dtype == np.float32


def test_grains_front_end_and_a_view_batch_columns_alike(photos):
    data = open_dataset(photos, columns=COLUMNS).select(ROWS)
    sampler = grain.IndexSampler(COUNT, num_epochs=1)
    check(list(grain.DataLoader(data_source=data, sampler=sampler, operations=[grain.Batch(4)])))


def test_a_column_that_an_operation_pads_under_a_new_name_is_stacked(photos):
    def pad(sample):
        return {"padded": np.pad(sample["boxes"], ((0, 5 - len(sample["boxes"])), (0, 0)))}

    [batch] = Loader(open_dataset(photos, columns="boxes"), COUNT, operations=[pad])
    assert batch["padded"].shape == (COUNT, 5, 4)


def test_a_mixed_column_is_a_list_if_any_dataset_has_nulls_in_it(photos, disk):
    publish(write_columns(disk / "source", age=range(COUNT)), disk / "data", columns="age")
    whole, holed = (open_dataset(place, columns="age") for place in (disk / "data", photos))
    assert {type(batch["age"]) for batch in Loader(whole, 1)} == {np.ndarray}
    assert {type(batch["age"]) for batch in Loader(mix([whole, holed], [1, 1]), 1)} == {list}


def test_a_label_and_a_caption_go_together(disk):
    (disk / "source/train.parquet").write(table(0, text=[*"abcd"]))
    publish(disk / "source", disk / "data", label_column="label", text_column="text")
    [batch] = Loader(open_dataset(disk / "data", columns=["caption", "label"]), 4)
    assert (batch["caption"], plain(batch["label"])) == ([*"abcd"], [0, 1, 0, 1])


def test_lists_of_labels_are_multi_hot(disk):
    (disk / "source/train.parquet").write(table(0, label=[[0, 2], [], None, [1]]))
    publish(disk / "source", disk / "data")
    [(_, labels)] = Loader(open_dataset(disk / "data"), 4)
    [batch] = Loader(open_dataset(disk / "data", columns="label"), 4)
    assert labels.dtype == batch["label"].dtype == np.float32
    assert plain(labels) == plain(batch["label"]) == [[1, 0, 1], [0, 0, 0], [-1, -1, -1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([[1, None], [2], [3]], pa.list_(pa.int8())),
        ([[[1], [2, 3]], [], [[4]]], pa.large_list(pa.list_(pa.int8()))),
        ([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)),
        ([["a", "b"], ["c", "d"], ["e", "f"]], pa.list_(pa.string(), 2)),
        ([{"a": 1}, None, {"a": None}], pa.struct({"a": pa.int8()})),
        (["a", None, "c"], pa.large_string()),
        ([1, None, 1], pa.dictionary(pa.int8(), pa.int64())),
    ],
    ids=str,
)
def test_nested_values_and_nulls_come_back_from_any_chunk(rows, kind):
    def as_python(value):
        if isinstance(value, list):
            return [*map(as_python, value)]
        return value.tolist() if isinstance(value, np.ndarray) else value

    array = pa.array(rows, kind)
    column = ColumnValues(pa.chunked_array([array[2:], array[:0], array]))
    assert [as_python(column[row]) for row in range(4)] == [rows[2], *rows]
    assert column.listed == {(): "objects"}


def test_a_tensor_that_is_stored_with_permuted_axes_has_its_own_shape():
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    stored = pa.FixedSizeListArray.from_arrays(pa.array(range(48)), 24)
    tensor = ColumnValues(pa.chunked_array([pa.ExtensionArray.from_storage(kind, stored)]))[1]
    assert tensor.shape == (4, 2, 3)  # As in the example of Arrow's specification.
    assert tensor[3, 1, 0] == 24 + 12 + 3


@pytest.mark.slow
def test_torch_gets_tensors(photos):
    import torch

    from shardmill.loaders.torch import DataLoader

    data = open_dataset(photos, columns=COLUMNS)
    for loader in (
        Loader(data, 4, tensors="torch"),
        DataLoader(data, 4, num_workers=1),
        DataLoader(torch.utils.data.ConcatDataset([torch.utils.data.Subset(data, ROWS)]), 4),
    ):
        check(list(loader), torch.is_tensor, has_times=False)
    assert [int(sample["day"]) for sample in DataLoader(data, None)] == [*ROWS]


@pytest.mark.slow
def test_paddle_gets_tensors(photos):
    import paddle

    from shardmill.loaders.paddle import DataLoader

    data = open_dataset(photos, columns=COLUMNS)
    check(list(DataLoader(data, batch_size=4)), paddle.is_tensor, has_times=False)
    assert [int(sample["small"]) for sample in DataLoader(data, batch_size=None)][1] == 60_001


@pytest.mark.slow
@pytest.mark.parametrize("last_batch", ["keep", "pad"])
def test_tensorflow_gets_ragged_tensors_and_refuses_what_no_tensor_holds(photos, last_batch):
    from shardmill.loaders.tensorflow import as_tf_dataset

    data = open_dataset(photos, columns=[*STACKED, "boxes", "objects", "blob", "note"])
    batches = list(as_tf_dataset(data, 3, last_batch=last_batch))
    batches = [batch for batch, _ in batches] if last_batch == "pad" else batches
    assert [boxes for batch in batches for boxes in batch["boxes"].to_list()][:COUNT] == BOXES
    assert batches[1]["objects"]["boxes"].to_list() == BOXES[3:6]
    assert [*batches[0]["blob"].numpy()] == LISTS["blob"][:3]
    assert plain(batches[0]["day"]) == [0, 1, 2]
    with pytest.raises(UsageError, match="'age' has nulls or a type"):
        as_tf_dataset(open_dataset(photos, columns="age"), 3, last_batch=last_batch)
