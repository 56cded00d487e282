"""A drop-in for `torch.utils.data.DataLoader`."""

import base64
import math
import warnings
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils import data
from torch.utils.data import get_worker_info
from torch.utils.data._utils import worker
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from shardmill._errors import UsageError
from shardmill.loaders.datasets.listed import Listed
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.front_ends.fetchers import fetcher_for
from shardmill.loaders.front_ends.generators import GLOBALS, Generator, as_text
from shardmill.loaders.front_ends.resumable import Resumable
from shardmill.loaders.front_ends.sampled import Framework, SampledEpochs
from shardmill.loaders.front_ends.samplers import epoch_counters, epoch_keeper, samplers_within
from shardmill.loaders.workers.collate import collate_columns
from shardmill.loaders.workers.prefetcher import Batches, Prefetcher
from shardmill.loaders.workers.tensors import (
    as_tensors,
    device_to_pin_for,
    pinned,
    times_as_integers,
)

__all__ = ["DataLoader", "get_worker_info"]


_Sample = TypeVar("_Sample", covariant=True)
_REFUSED_SCALARS = (np.datetime64, np.uint64)  # Carried columns have them, and torch fails on them.


class DataLoader(Resumable, data.DataLoader[_Sample], Generic[_Sample]):  # type: ignore[misc]
    """`torch.utils.data.DataLoader` with exact resume, run on shardmill's workers.

    The arguments, their errors, the samplers and the collation are torch's own. It adds
    `state_dict`, `load_state_dict` and `stats`, replaces dead workers, and seeds the workers'
    global generators for each batch. docs/guides/front-ends.md lists the differences.

    Example:
        loader = DataLoader(dataset, batch_size=64, shuffle=True, num_workers=4)
        loader.load_state_dict(checkpoint["loader"])
    """

    def __iter__(self) -> Iterator[Any]:
        if self.num_workers and isinstance(self.dataset, data.IterDataPipe):
            raise UsageError(
                "Each worker would give the whole DataPipe. Use num_workers=0, or an "
                "IterableDataset that shards itself by get_worker_info()."
            )
        prefetcher = self._epochs.prefetcher
        prefetcher.processes, prefetcher.context = self.num_workers, self.multiprocessing_context
        prefetcher.prefetch = self.num_workers * (self.prefetch_factor or 0)
        prefetcher.timeout, prefetcher.persistent = (
            self.timeout or math.inf,
            self.persistent_workers,
        )
        if self.pin_memory and (device := device_to_pin_for()) is not None:
            prefetcher.finish = partial(pinned, device)
        batches = self._epochs.begin(self._framework(listen=True))
        if self._IterableDataset_len_called is not None:
            batches = _warning_past(batches, len(self), self._spare_batches)
        return Batches(batches, self.__len__)

    @property
    def _spare_batches(self) -> int:
        """Each worker's share of an iterable dataset may end with a short batch."""
        return max(self.num_workers - 1, 0) if (self.batch_size or 1) > 1 else 0

    def __getattr__(self, name: str) -> Any:
        if name == "_is_accelerate_prepared":  # Accelerate asks this just before it replaces us.
            warnings.warn(
                "Accelerate's prepare() replaces shardmill's DataLoader with its own, whose "
                "position this one's state_dict() cannot save. Use shardmill.loaders.Loader, and "
                "give it to accelerator.register_for_checkpointing().",
                stacklevel=2,
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @cached_property
    def _epochs(self) -> SampledEpochs:  # type: ignore[override]
        return SampledEpochs(Prefetcher(processes=self.num_workers))

    def _framework(self, *, listen: bool = False) -> Framework:
        is_stream = isinstance(self.dataset, data.IterableDataset)
        samplers = [] if is_stream else samplers_within(self._index_sampler)
        found = [self.generator, *(getattr(sampler, "generator", None) for sampler in samplers)]
        own = {
            f"generator {number}": _state_of(generator)
            for number, generator in enumerate(found)
            if isinstance(generator, torch.Generator)
        }
        listed = None if is_stream else as_dataset(self.dataset).listed_fields
        ours = _collate if listed is None else partial(_collate_columns, listed)
        usual = {id(data.default_collate): ours, id(data.default_convert): _convert}
        collate_fn = usual.get(id(self.collate_fn), self.collate_fn)
        return Framework(
            name="torch",
            dataset=self.dataset,
            sampler=samplers[0] if samplers else None,
            batch_size=self.batch_size,
            shared=GLOBALS | {"torch": _state_of(torch.default_generator)},
            own=own | epoch_counters(samplers),
            rank=next((s.rank for s in samplers if type(getattr(s, "rank", None)) is int), None),
            draw_seed=lambda: int(
                torch.empty((), dtype=torch.int64).random_(generator=self.generator)
            ),
            fetcher=partial(
                fetcher_for, self, collate_fn, _set_worker_info, self._auto_collation, is_stream
            ),
            epoch_keeper=epoch_keeper(samplers or [self.sampler], install=listen),
        )


def _warning_past(batches: Iterator[Any], length: int, spare: int) -> Iterator[Any]:
    for number, batch in enumerate(batches):
        if number == length + spare:
            warnings.warn(
                f"Length of IterableDataset was reported to be {length} batches, but more have "
                "been fetched. With several workers, check that each one yields only its own "
                "share: see get_worker_info().",
                stacklevel=3,
            )
        yield batch


def _state_of(generator: Any) -> Generator:
    def set_state(text: str) -> None:
        generator.set_state(torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))

    return Generator(
        lambda: as_text(generator.get_state().numpy().tobytes()), set_state, generator.manual_seed
    )


def _set_worker_info(number: int, workers: int, seed: int, dataset: Any) -> None:
    worker._worker_info = worker.WorkerInfo(
        id=number, num_workers=workers, seed=seed, dataset=dataset
    )


def _collate(samples: Any) -> Any:
    """In a worker, torch's collation would fill /dev/shm, which is small in a container."""
    info, worker._worker_info = worker._worker_info, None
    try:
        refused = dict.fromkeys(_REFUSED_SCALARS, _as_tensor)
        return collate(samples, collate_fn_map=refused | default_collate_fn_map)
    finally:
        worker._worker_info = info


def _collate_columns(listed: Listed, samples: Any) -> Any:
    if type(samples[0]) is not dict:
        return _collate(samples)
    return as_tensors(collate_columns(samples, listed, _collate))


def _convert(sample: Any) -> Any:
    """Without a batch size, torch converts each sample alone."""
    return data.default_convert(_without_refused(sample) if type(sample) is dict else sample)


def _without_refused(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_refused(item) for key, item in value.items()}
    if type(value) is list:
        return [*map(_without_refused, value)]
    is_refused = isinstance(value, _REFUSED_SCALARS)
    return _as_tensor(value) if is_refused else times_as_integers(value)


def _as_tensor(scalars: Any, **_: Any) -> Any:
    return as_tensors(np.array(scalars))
