"""Beside Grain's own DataLoader, on the same sources and operations."""

import json
from collections import Counter
from itertools import islice

import grain.python as real
import numpy as np
import pytest

from shardmill import UsageError
from shardmill.loaders import (
    AlbumentationsTransform,
    ImageFolderDataSource,
    Loader,
    OpenCVLoadImageMap,
    create_transforms,
    open_dataset,
)
from shardmill.loaders import grain as ours
from tests.support.datasets import described, plain

pytestmark = pytest.mark.slow

RECORDS = [{"x": np.full(2, i, np.float32), "y": (i, f"n{i}")} for i in range(10)]


class Relabel(real.MapTransform):
    def map(self, element):
        return {**element, "x": element["x"] + 1}


class Jitter(real.RandomMapTransform):
    def random_map(self, element, rng):
        return element, rng.random()


def loader(library, source, operations, shard=None, workers=0, **sampling):
    options = library.ShardOptions(*shard) if shard else library.NoSharding()
    sampler = library.IndexSampler(num_records=len(source), shard_options=options, **sampling)
    return library.DataLoader(
        data_source=source, sampler=sampler, operations=operations, worker_count=workers
    )


@pytest.mark.parametrize("epochs", [1, 3, None])
@pytest.mark.parametrize("batch", [None, (4,), (4, True), (3, False, len)], ids=str)
def test_unshuffled_batches_are_grains(batch, epochs):
    def run(library):
        batching = [library.Batch(*batch)] if batch else []
        after = [Relabel()] if batch and len(batch) < 3 else []
        made = loader(library, RECORDS, [Relabel(), *batching, *after], num_epochs=epochs)
        return described(list(islice(made, 40)))

    assert run(ours) == run(real)


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_shuffled_shards_hold_as_many_samples_as_grains(drop_remainder):
    def run(library):
        shards = [
            list(
                loader(
                    library,
                    range(10),
                    [],
                    (index, 3, drop_remainder),
                    shuffle=True,
                    seed=1,
                    num_epochs=1,
                )
            )
            for index in range(3)
        ]
        return [len(shard) for shard in shards], len(
            {sample for shard in shards for sample in shard}
        )

    assert run(ours) == run(real)


def test_batches_do_not_depend_on_workers_or_shards_and_a_shard_sees_everything():
    sampling = {"shuffle": True, "seed": 3, "num_epochs": 12}
    whole = plain(list(loader(ours, range(10), [Jitter(), ours.Batch(6)], **sampling)))
    halves = [
        plain(list(loader(ours, range(10), [Jitter(), real.Batch(3)], (i, 2), 2 * i, **sampling)))
        for i in (0, 1)
    ]
    assert [[a[0] + b[0], a[1] + b[1]] for a, b in zip(*halves, strict=True)] == whole
    assert Counter(sample for batch in whole for sample in batch[0]) == dict.fromkeys(range(10), 12)
    assert len({noise for batch in whole for noise in batch[1]}) == 120
    assert {sample for batch in halves[0] for sample in batch[0]} == set(range(10))


def test_both_kinds_of_state_resume_exactly():
    def make(batch=4, shard=None):
        return loader(ours, range(10), [Jitter(), ours.Batch(batch)], shard, shuffle=True, seed=0)

    expected, first = plain(list(islice(make(), 9))), make()
    iterator = iter(first)
    assert plain(list(islice(iterator, 5))) == expected[:5]

    again = iter(make())
    again.set_state(iterator.get_state())
    assert plain(list(islice(again, 4))) == expected[5:]
    half = make(2, (1, 2))
    half.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert plain(next(iter(half))) == [field[2:] for field in expected[5]]
    assert plain(next(iter(first))) == expected[0]


def test_grains_own_sampler_and_operations_are_taken():
    sampler = real.IndexSampler(10, real.ShardOptions(1, 2), num_epochs=1)
    assert plain(
        list(ours.DataLoader(data_source=range(10), sampler=sampler, operations=[real.Batch(5)]))
    ) == [[5, 6, 7, 8, 9]]
    [batch] = Loader(RECORDS, 10, operations=[Relabel(), Jitter()])
    assert plain(batch[0]["x"][:, 0]) == list(range(1, 11))


@pytest.mark.parametrize("library", [ours, real])
@pytest.mark.parametrize(
    "arguments", [{"num_records": 0}, {"num_epochs": 0}, {"shuffle": True}], ids=str
)
def test_wrong_sampling_is_a_value_error(library, arguments):
    with pytest.raises(ValueError, match=r"\w"):
        library.IndexSampler(**{"num_records": 3, **arguments})


def test_a_filter_is_refused():
    class Odd(real.FilterTransform):
        def filter(self, element):
            return element % 2

    with pytest.raises(UsageError, match="is not an operation"):
        loader(ours, range(4), [Odd()])


def test_our_sources_and_operations_work_inside_grains_loader(published):
    images, _, tree = published("images")
    transforms = [
        OpenCVLoadImageMap(),
        AlbumentationsTransform(create_transforms(8, is_training=False)),
    ]
    for source, operations in (
        (open_dataset(images), []),
        (open_dataset(published("criteo").location), []),
        (ImageFolderDataSource(f"{tree}/train"), transforms),
    ):
        found, expected = (
            described(list(loader(library, source, [*operations, library.Batch(8)], num_epochs=1)))
            for library in (ours, real)
        )
        assert found == expected
