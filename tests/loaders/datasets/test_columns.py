"""`open_dataset(columns=...)`, through each way of making batches."""

import pickle

import numpy as np
import pytest

from shardmill import UsageError, publish
from shardmill.loaders import Loader, mix, open_dataset
from tests.support.carried import DTYPES, carried_values, click_values, publish_carried
from tests.support.sources import write_criteo

ROWS = 5000
CLICKS, CARRIED = click_values(ROWS), carried_values(ROWS)
EXPECTED = CLICKS | {"label": CLICKS["label"][:, None]} | CARRIED
IN_NANOSECONDS = EXPECTED | {"time": CARRIED["time"].view(np.int64)}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    publish_carried(folder := tmp_path_factory.mktemp("carried"), CLICKS, CARRIED)
    return folder / "data"


@pytest.fixture
def everything(published):
    return open_dataset(published, columns=DTYPES)


def rows_of(batches, expected=EXPECTED):
    """Check that each batch has the source's values, and return the source's row numbers."""
    seen = []
    for batch in batches:
        assert batch.keys() == expected.keys()
        rows = batch["row"].tolist()
        for name, values in expected.items():
            if isinstance(values, list):
                assert batch[name] == [values[row] for row in rows]
            else:
                np.testing.assert_array_equal(batch[name], values[rows], name, strict=True)
        seen += rows
    return seen


def test_without_columns_a_batch_is_the_usual_tuple(published):
    [((dense, category), label)] = Loader(open_dataset(published), ROWS)
    for name, values in {"dense": dense, "category": category, "label": label}.items():
        np.testing.assert_array_equal(values, EXPECTED[name], strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"operations": [dict]},
        pytest.param({"processes": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_shuffled_epoch_has_every_rows_own_values(everything, options):
    seen = rows_of(Loader(everything, 2048, shuffle=True, **options))
    assert seen != sorted(seen) == [*range(ROWS)]


def test_a_sample_has_scalars_and_text(published):
    sample = open_dataset(published, columns=["time", "request", "user"])[6]
    assert [*sample] == ["dense", "category", "label", "time", "request", "user"]
    assert [*map(type, sample.values())][3:] == [np.datetime64, str, np.uint64]
    assert (sample["request"], sample["time"]) == ("r6é", CARRIED["time"][6])


@pytest.mark.parametrize(
    ("columns", "added"),
    [("weight", ["weight"]), ([], []), (("label", "row", "dense", "category", "row"), ["row"])],
)
def test_one_name_or_the_usual_names_may_be_given(published, columns, added):
    assert [*open_dataset(published, columns=columns)[0]] == ["dense", "category", "label", *added]


def test_the_label_columns_own_name_gives_the_labels(published):
    [batch] = Loader(open_dataset(published, columns="clicked"), ROWS)
    np.testing.assert_array_equal(batch["clicked"], CLICKS["label"], strict=True)


def test_padding_and_resuming(published, everything):
    plain = Loader(open_dataset(published), 2048, shuffle=True, last_batch="pad")
    next(iter(plain))
    resumed = Loader(everything, 2048, shuffle=True, last_batch="pad")
    resumed.load_state_dict(plain.state_dict())
    batches, masks = zip(*resumed, strict=True)
    assert rows_of(batches) == [*plain.indices(1), *plain.indices(2)]
    assert [mask.sum() for mask in masks] == [2048, ROWS - 4096]


def test_a_copy_and_a_mixture_keep_the_columns(published, everything):
    copy = pickle.loads(pickle.dumps(everything))
    assert repr(copy).endswith(f"split='train', columns={[*DTYPES]})")
    assert repr(open_dataset(published)).endswith("split='train')")
    seen = rows_of(Loader(mix([everything, copy], [1, 1]), 1000, shuffle=True))
    assert sorted(seen) == sorted([*range(ROWS)] * 2)


def test_hundreds_of_columns_are_read_in_shorter_blocks(disk):
    carried = {f"x{at}": np.arange(2500) * at for at in range(300)}
    publish_carried(disk, click_values(2500), carried)
    data = open_dataset(disk / "data", columns=["x299", "x1"])
    [batch] = Loader(data, 2500)
    assert (batch["x299"].tolist(), batch["x1"][-1]) == (carried["x299"].tolist(), 2499)
    assert data.cheap_runs.rows == 1024


def test_columns_that_are_not_there_are_refused(published, disk):
    with pytest.raises(UsageError, match=r"column 'd0'\. Its carried columns are: row, request,"):
        open_dataset(published, columns=["row", "d0"])
    for wrong in (True, [3], b"row"):
        with pytest.raises(UsageError, match="Give a column's name"):
            open_dataset(published, columns=wrong)
    write_criteo(disk / "logs")
    publish(disk / "logs", disk / "criteo")
    with pytest.raises(UsageError, match="has no carried columns"):
        open_dataset(disk / "criteo", columns="weight")
    assert [*open_dataset(disk / "criteo", columns="label")[0]] == ["dense", "category", "label"]


@pytest.mark.slow
@pytest.mark.parametrize("processes", [0, 2])
def test_torch_gets_tensors_and_times_in_nanoseconds(everything, processes):
    from shardmill.loaders.torch import DataLoader

    for loader in (
        Loader(everything, 2048, tensors="torch", processes=processes),
        DataLoader(everything, 2048, num_workers=processes),
    ):
        batches = (
            {name: v if isinstance(v, list) else v.numpy() for name, v in batch.items()}
            for batch in loader
        )
        assert rows_of(batches, IN_NANOSECONDS) == [*range(ROWS)]
    sample = next(iter(DataLoader(everything, None, num_workers=processes)))
    assert (sample["time"].item(), sample["user"].item()) == (
        IN_NANOSECONDS["time"][0],
        CARRIED["user"][0],
    )


@pytest.mark.slow
@pytest.mark.parametrize("last_batch", ["keep", "pad"])
def test_tensorflow_gets_strings_and_times_in_nanoseconds(everything, last_batch):
    from shardmill.loaders.tensorflow import as_tf_dataset

    batches = as_tf_dataset(everything, 2048, last_batch=last_batch).as_numpy_iterator()
    decoded = (
        {name: [*map(bytes.decode, v)] if v.dtype == object else v for name, v in batch.items()}
        for batch in (item[0] if last_batch == "pad" else item for item in batches)
    )
    assert rows_of(decoded, IN_NANOSECONDS)[:ROWS] == [*range(ROWS)]


def test_the_grain_front_end_gives_text_as_an_array(everything):
    from shardmill.loaders import grain

    sampler = grain.IndexSampler(ROWS, num_epochs=1)
    loader = grain.DataLoader(data_source=everything, sampler=sampler, operations=[grain.Batch(3)])
    assert next(iter(loader))["request"].tolist() == ["r0", "r1", "r2"]
