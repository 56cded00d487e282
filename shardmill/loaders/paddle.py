"""A drop-in for `paddle.io.DataLoader`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import paddle
from paddle import io
from paddle.io import get_worker_info
from paddle.io.dataloader import collate, worker

from shardmill._errors import UsageError
from shardmill.loaders.datasets.listed import Listed
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.front_ends.fetchers import fetcher_for
from shardmill.loaders.front_ends.generators import GLOBALS
from shardmill.loaders.front_ends.resumable import Resumable
from shardmill.loaders.front_ends.sampled import Framework, SampledEpochs
from shardmill.loaders.front_ends.samplers import epoch_counters, samplers_within
from shardmill.loaders.workers.collate import collate_columns
from shardmill.loaders.workers.prefetcher import Batches, Failed, Prefetcher
from shardmill.loaders.workers.tensors import times_as_integers

__all__ = ["DataLoader", "get_worker_info"]


class DataLoader(Resumable, io.DataLoader):  # type: ignore[misc]
    """`paddle.io.DataLoader` with exact resume, run on shardmill's workers.

    The arguments, their errors, the samplers and the collation are Paddle's own. It adds
    `state_dict`, `load_state_dict` and `stats`, replaces dead workers, and seeds the workers'
    global generators for each batch. docs/guides/front-ends.md lists the differences.

    Example:
        loader = DataLoader(dataset, batch_size=64, shuffle=True, num_workers=4)
        loader.load_state_dict(checkpoint["loader"])
    """

    def __iter__(self) -> Iterator[Any]:
        prefetcher = self._epochs.prefetcher
        prefetcher.processes, prefetcher.prefetch = (
            self.num_workers,
            self.num_workers * self.prefetch_factor,
        )
        prefetcher.timeout = self.timeout or math.inf
        prefetcher.persistent = self._persistent_workers and self.num_workers > 0
        batches = self._epochs.begin(self._framework())
        length = None if isinstance(self.dataset, io.IterableDataset) else self.__len__
        if not paddle.in_dynamic_mode():
            return Batches(self._feeds(batches), length)
        to_tensor = partial(paddle.to_tensor, place=self.places[0])
        return Batches((_converted(batch, to_tensor) for batch in batches), length)

    @cached_property
    def _epochs(self) -> SampledEpochs:  # type: ignore[override]
        return SampledEpochs(Prefetcher(processes=self.num_workers))

    def _feeds(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Group the batches for static mode, which feeds one batch to each place."""
        while group := list(islice(batches, len(self.places))):
            if failed := [batch for batch in group if isinstance(batch, Failed)]:
                yield failed[0]
                continue
            if self.drop_last and len(group) < len(self.places):
                continue
            feeds = [self._feed(*pair) for pair in zip(group, self.places, strict=False)]
            yield feeds[0] if self.return_list and len(self.places) == 1 else feeds

    def _feed(self, batch: Any, place: Any) -> Any:
        tensors = []

        def dense(array: Any) -> Any:
            tensors.append(paddle.base.core.DenseTensor())
            tensors[-1].set(np.asarray(array), place)
            return tensors[-1]

        converted = _converted(batch, dense)
        if self.return_list:
            return converted
        if len(tensors) != len(self.feed_list):
            raise UsageError(
                f"A batch has {len(tensors)} arrays, but feed_list has {len(self.feed_list)} "
                "variables. Give one for each field of a sample."
            )
        return {
            variable.name: tensor for variable, tensor in zip(self.feed_list, tensors, strict=True)
        }

    def _framework(self) -> Framework:
        is_stream, batched = isinstance(self.dataset, io.IterableDataset), self.auto_collate_batch
        samplers = [] if is_stream else samplers_within(self.batch_sampler)
        usual = collate.default_collate_fn if batched else collate.default_convert_fn
        listed = None if is_stream else as_dataset(self.dataset).listed_fields
        if listed is not None:
            usual = partial(_collate_columns, listed) if batched else _with_paddles_types
        return Framework(
            name="paddle",
            dataset=self.dataset,
            sampler=None
            if is_stream
            else self.batch_sampler
            if batched
            else range(len(self.dataset)),
            batch_size=self.batch_size,
            shared=GLOBALS,
            own=epoch_counters(samplers),
            rank=getattr(self.batch_sampler, "local_rank", None),
            draw_seed=self._draw_seed,
            fetcher=partial(
                fetcher_for, self, self.collate_fn or usual, _set_worker_info, batched, is_stream
            ),
        )

    def _draw_seed(self) -> int:
        if self.num_workers or isinstance(self.dataset, io.IterableDataset):
            return int(np.random.randint(low=0, high=2**63 - 1))
        return 0  # Paddle draws none, and a draw would change its samplers' shuffles.


def _collate_columns(listed: Listed, samples: Any) -> Any:
    if type(samples[0]) is not dict:
        return collate.default_collate_fn(samples)
    return _with_paddles_types(collate_columns(samples, listed, collate.default_collate_fn))


def _with_paddles_types(value: Any) -> Any:
    """Paddle has no times and no wide unsigned types. It would read uint16 as bfloat16."""
    if isinstance(value, dict):
        return {key: _with_paddles_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_paddles_types, value)]
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "u" and value.itemsize > 1):
        return times_as_integers(value)
    if value.max(initial=0) > np.iinfo(np.int64).max:
        raise UsageError(
            f"A column holds {value.max()}, which no integer type of Paddle's can. "
            "Leave the column out, or give a collate_fn."
        )
    return value.astype(np.int64)


def _converted(batch: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(batch, Failed):
        return batch
    if isinstance(batch, np.ndarray):
        return convert(batch)
    if isinstance(batch, Mapping):
        return {key: _converted(value, convert) for key, value in batch.items()}
    if isinstance(batch, Sequence) and not isinstance(batch, str | bytes):
        return [_converted(value, convert) for value in batch]
    return batch


def _set_worker_info(number: int, workers: int, seed: int, dataset: Any) -> None:
    paddle.set_device("cpu")  # A forked process cannot use the trainer's accelerator.
    worker._worker_info = worker.WorkerInfo(
        id=number, num_workers=workers, seed=seed, dataset=dataset
    )
