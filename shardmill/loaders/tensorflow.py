"""Batches as TensorFlow tensors."""

from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np
import tensorflow as tf

from shardmill._errors import UsageError
from shardmill.loaders.datasets import binaries
from shardmill.loaders.datasets.listed import Listed, listed_within
from shardmill.loaders.loader import Loader
from shardmill.loaders.workers.tensors import times_as_integers

__all__ = ["BinaryDataset", "as_tf_dataset"]


class BinaryDataset(binaries.BinaryDataset):
    """The same as `shardmill.loaders.BinaryDataset`, but its batches are tensors."""

    def __getitem__(self, index: SupportsIndex) -> Any:
        return tf.nest.map_structure(tf.convert_to_tensor, super().__getitem__(index))


def as_tf_dataset(loader: Any, *arguments: Any, repeat: bool = False, **options: Any) -> Any:
    """Return a loader's batches as a `tf.data.Dataset`. One pass over it is one epoch.

    Shapes are static. So is the batch size, unless the last batch is short. Under
    `last_batch="pad"`, `(x, y)` becomes `(x, y, mask)`, which Keras takes as sample weights.
    A column of arrays that vary in length becomes a ragged tensor.

    Args:
        loader: A `Loader`, or a dataset to build one from.
        *arguments, **options: `Loader`'s other arguments, if `loader` is a dataset.
        repeat: Run across epochs without end, for use with `steps_per_epoch`.

    Returns:
        A `tf.data.Dataset` that also has `state_dict` and `load_state_dict`.

    Raises:
        UsageError: An epoch has no batch, arguments are given together with a `Loader`, or no
            tensor can hold a column.

    Example:
        model.fit(as_tf_dataset(open_dataset("criteo@7"), 8192, shuffle=True), epochs=3)
    """
    if not isinstance(loader, Loader):
        loader = Loader(loader, *arguments, **options)
    elif arguments or options:
        raise UsageError("Give as_tf_dataset a Loader alone, or a source and Loader's arguments.")
    if not len(loader):
        raise UsageError('An epoch has no batch. Use a smaller batch_size, or last_batch="pad".')

    listed = {} if loader._maker.collate_fn else loader._dataset.listed_fields or {}

    def shaped(batch: Any) -> Any:
        if listed and loader.last_batch == "pad":
            batch = (_with_ragged(batch[0], listed), batch[1])
        elif listed:
            batch = _with_ragged(batch, listed)
        if loader.last_batch == "pad" and isinstance(batch[0], tuple) and len(batch[0]) == 2:
            batch = (*batch[0], np.asarray(batch[1], np.float32))
        return _as_arrays(batch)

    def batches() -> Iterator[Any]:
        for batch in loader.repeat() if repeat else loader._for_keras():
            yield shaped(batch)

    (example, rows), is_even = loader._example(), loader._has_only_full_batches()

    def load_state_dict(state: Any) -> None:
        loader.load_state_dict(state)
        if is_even and not loader._has_only_full_batches():
            raise UsageError(
                "This state leaves a short last batch, but the dataset's batch size is static. "
                "Load it into a Loader first, and give that to as_tf_dataset."
            )

    def specification(array: Any) -> Any:
        is_batched = array.shape[:1] == (rows,)
        shape = (None, *array.shape[1:]) if is_batched and not is_even else array.shape
        if isinstance(array, tf.RaggedTensor):
            return tf.RaggedTensorSpec([shape[0], None, *shape[2:]], array.dtype, ragged_rank=1)
        return tf.TensorSpec(shape, tf.string if array.dtype.kind in "OUS" else array.dtype)

    dataset = tf.data.Dataset.from_generator(
        batches, output_signature=tf.nest.map_structure(specification, shaped(example))
    )
    settings = tf.data.Options()
    # The loader reads ahead itself. A second queue would put unseen batches in the state.
    settings.experimental_optimization.inject_prefetch = False
    settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    dataset = dataset.with_options(settings)

    # Not assert_cardinality, which would fail the shorter first pass after a resume.
    steps = tf.data.INFINITE_CARDINALITY if repeat else len(loader)
    dataset.cardinality = lambda: tf.constant(steps, tf.int64)
    dataset.state_dict, dataset.load_state_dict = loader.state_dict, load_state_dict
    return dataset


def _with_ragged(batch: Any, listed: Listed, name: str = "") -> Any:
    """Turn each list of arrays into a ragged tensor. Refuse lists that no tensor can hold."""
    if listed.get(()) == "objects":
        raise UsageError(
            f"The column {name[1:]!r} has nulls or a type that no TensorFlow tensor holds. Leave "
            "it out of columns, or give an operation that replaces it with a field of another name."
        )
    if listed.get(()) == "arrays":
        rows = [times_as_integers(np.asarray(row)) for row in batch]
        return tf.RaggedTensor.from_row_lengths(np.concatenate(rows), [*map(len, rows)])
    if not isinstance(batch, dict):
        return batch
    return {k: _with_ragged(v, listed_within(listed, k), f"{name}.{k}") for k, v in batch.items()}


def _as_arrays(batch: Any) -> Any:
    if isinstance(batch, tf.RaggedTensor):
        return batch
    if isinstance(batch, dict):
        return {key: _as_arrays(value) for key, value in batch.items()}
    if isinstance(batch, list) and all(isinstance(item, str | bytes) for item in batch):
        return np.array(batch, object)
    if isinstance(batch, tuple | list):
        return tuple(map(_as_arrays, batch))
    return times_as_integers(np.asarray(batch))
