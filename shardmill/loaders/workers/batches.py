"""Making one batch: read its samples, apply the operations, collate."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardmill._errors import LoaderError, UsageError
from shardmill.loaders.datasets.base import Dataset, reading_drawn_indices
from shardmill.loaders.datasets.foreign import ForeignDataset
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.order.permutation import Indices, key_of
from shardmill.loaders.timing import Stage
from shardmill.loaders.transforms.base import on_image, own_attribute
from shardmill.loaders.transforms.pushdown import push_down_decoding
from shardmill.loaders.transforms.torchvision import adapted
from shardmill.loaders.workers.buffers import Allocate, batch_array
from shardmill.loaders.workers.collate import MismatchError, collate, with_text_as_arrays
from shardmill.loaders.workers.fused import FusedImages
from shardmill.loaders.workers.seeding import generator_for, seed_bytes, seed_globals

if TYPE_CHECKING:
    from shardmill.loaders.transforms.pipeline import ImagePipeline


class Step(NamedTuple):
    """The task of making one rank's batch."""

    epoch: int
    positions: Indices  # In the epoch, counted over all ranks. They seed each sample's randomness.
    indices: Indices
    real: int  # How many of the samples are not padding.
    position_after: int


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Any]
    is_random: bool

    @classmethod
    def of(cls, operation: Any) -> "Operation":
        if hasattr(operation, "random_map"):
            return cls(operation.random_map, is_random=True)
        if hasattr(operation, "map"):
            return cls(operation.map, is_random=False)
        if not callable(operation):
            raise UsageError(
                f"{operation!r} is not an operation. Give a function, or an object with `map` or "
                "`random_map`: each takes one sample and returns one."
            )
        return cls(operation, is_random=False)


def _sample_operations(operations: Sequence[Any], *, collated_by_us: bool) -> list[Operation]:
    """Wrap the operations. With our own collation, the last may return a `DeferredArray`."""
    found = [Operation.of(adapted(operation)) for operation in operations]
    if (
        collated_by_us
        and found
        and (last := own_attribute(operations[-1], "_random_map_for_collating"))
    ):
        found[-1] = Operation(last, is_random=True)
    return found


@dataclass
class BatchMaker:
    """The `Maker` of `Loader` and of the Grain front end."""

    dataset: Dataset
    seed: int
    operations: Sequence[Operation]
    collate_fn: Callable[[list[Any]], Any] | None = None
    batch_operations: Sequence[Operation] = ()
    text_as_array: bool = False
    allocate: Allocate = batch_array
    in_process: bool = False
    fused: "ImagePipeline | None" = None  # The only operation, if it takes many images at once.

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        seed: int,
        operations: Sequence[Any],
        collate_fn: Callable[[list[Any]], Any] | None,
        cache_decoded: Any = None,
        **others: Any,
    ) -> "BatchMaker":
        """Make one from a user's operations, with every shortcut that they allow."""
        is_alone = len(operations) == 1 and collate_fn is None
        fused = operations[0] if is_alone and own_attribute(operations[0], "_can_fuse") else None
        if fused:
            fused._fused  # noqa: B018 - its kernel loads now, so that forked workers inherit it.
        reading, rest = push_down_decoding(dataset, operations, cache_decoded, defers=bool(fused))
        steps = _sample_operations(rest, collated_by_us=collate_fn is None)
        return cls(reading, seed, steps, collate_fn, fused=fused, **others)

    def start_process(self, worker: int, workers: int) -> None:
        self.in_process = True

    def read_ahead(self, task: Step) -> None:
        self.dataset.read_ahead(task.indices)

    def describe(self, task: Step) -> str:
        return name_samples(task.indices)

    def make(self, task: Step) -> Any:
        try:
            with reading_drawn_indices(self.dataset._is_weighted):
                batch = self._collated(task)
            with Stage("transform"):
                return self._applied(self.batch_operations, batch, "batch", task, 0)
        except LoaderError:
            raise
        except Exception as error:
            raise failure(f"The batch of {self.describe(task)}", error) from error

    def _collated(self, task: Step) -> Any:
        if not (self.operations or self.collate_fn):
            with Stage("read"):
                if (batch := self.dataset.read_batch(task.indices)) is not None:
                    return with_text_as_arrays(batch) if self.text_as_array else batch
        done: list[int] = []
        with Stage("collate"):
            samples = (self._fused_samples if self.fused else self._samples)(task, done)
            if self.collate_fn:
                listed = list(samples)
                self._seed("collate", task, 0)
                return self.collate_fn(listed)
            try:
                return collate(
                    samples,
                    len(task.indices),
                    text_as_array=self.text_as_array,
                    allocate=self.allocate,
                    listed=self.dataset.listed_fields,
                )
            except MismatchError as error:
                raise LoaderError(
                    f"{name_sample(self.dataset, done[-1])} does not fit its batch: {error}. Give "
                    "an operation that resizes or pads, such as create_transforms, or a collate_fn."
                ) from error

    def _samples(self, task: Step, done: list[int]) -> Iterator[Any]:
        samples = self._read(task)
        for row, index in enumerate(task.indices.tolist()):
            try:
                with Stage("read"):
                    sample = next(samples)
                with Stage("transform"):
                    sample = self._applied(self.operations, sample, "sample", task, row)
            except LoaderError:
                raise
            except Exception as error:
                raise failure(name_sample(self.dataset, index), error) from error
            done.append(index)
            yield sample

    def _fused_samples(self, task: Step, done: list[int]) -> Iterator[Any]:
        def blame(row: int, error: Exception) -> LoaderError:
            return failure(name_sample(self.dataset, indices[row]), error)

        assert self.fused
        indices, crops = task.indices.tolist(), self.fused._fused
        keys = (key_of("sample", self.seed, task.epoch, at) for at in task.positions.tolist())
        array = self.allocate((len(indices), *crops.shape), crops.dtype)
        add = FusedImages(self.fused, b"".join(map(seed_bytes, keys)), array, blame).add
        read: list[Any] = []
        try:
            with Stage("read"):
                samples = self._read(task)
                for _ in indices:
                    read.append(on_image(next(samples), add))
        except LoaderError:
            raise
        except Exception as error:
            raise blame(len(read), error) from error
        for index, sample in zip(indices, read, strict=True):
            done.append(index)
            yield sample

    def _read(self, task: Step) -> Iterator[Any]:
        dataset, indices = self.dataset, task.indices
        if dataset.is_deterministic:
            return dataset.read_samples(indices)
        if isinstance(dataset, ForeignDataset) and _reads_in_bulk(dataset.source):
            self._seed("read", task, 0)
            return iter(read_many(dataset.source, indices.tolist()))

        def read(row: int) -> Any:
            self._seed("read", task, row)
            return next(dataset.read_samples(indices[row : row + 1]))

        return map(read, range(len(indices)))

    def _seed(self, purpose: str, task: Step, row: int) -> None:
        if self.in_process:
            seed_globals(self._key(f"globals for {purpose}", task, row))

    def _key(self, purpose: str, task: Step, row: int) -> int:
        return key_of(purpose, self.seed, task.epoch, int(task.positions[row]))

    def _applied(
        self, operations: Sequence[Operation], value: Any, purpose: str, task: Step, row: int
    ) -> Any:
        if not operations:
            return value
        self._seed(purpose, task, row)
        rng = None
        for operation in operations:
            if operation.is_random:
                rng = rng or generator_for(self._key(purpose, task, row))
                value = operation.function(value, rng)
            else:
                value = operation.function(value)
        return value


def _reads_in_bulk(source: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    while data and type(source) is data.Subset:  # Its `__getitems__` may be only a loop.
        source = source.dataset
    return bool(getattr(source, "__getitems__", None)) and not isinstance(source, Dataset)


def read_many(source: Any, indices: list[Any]) -> Sequence[Any]:
    """Call the source's `__getitems__`. If it fails, name the sample that caused the failure."""
    try:
        samples: Sequence[Any] = source.__getitems__(indices)
    except Exception as error:
        for index in indices:
            try:
                source.__getitems__([index])
            except Exception:
                raise failure(name_sample(source, index), error) from error
        raise failure(f"The batch of {name_samples(indices)}", error) from error
    if isinstance(samples, list) and len(samples) != len(indices):
        raise LoaderError(
            f"__getitems__ gave {len(samples)} samples for the {len(indices)} indices of "
            f"{name_samples(indices)}. It must give one for each."
        )
    return samples


def failure(what: str, error: BaseException) -> LoaderError:
    return LoaderError(f"{what} failed: {type(error).__name__}: {error}")


def name_sample(source: Any, index: Any) -> str:
    with suppress(Exception):
        if place := as_dataset(source).describe_sample(index):
            return f"Sample {index} ({place})"
    return f"Sample {index}"


def name_samples(indices: Any) -> str:
    if not isinstance(indices, list | np.ndarray):
        return f"sample {indices}"
    more = f" and {len(indices) - 8:,} more" if len(indices) > 8 else ""
    return f"sample{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:8]))}{more}"
