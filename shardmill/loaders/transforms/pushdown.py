"""Pushing the first operation's resize down into decoding.

A decoder that knows the final size can decode a JPEG at a smaller scale, and can cache the
resized image instead of the full one.
"""

from collections.abc import Iterable
from typing import Any

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import Dataset, decoded_as
from shardmill.loaders.datasets.decoding import Decoding, open_decoded_cache
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.transforms.base import own_attribute


def push_down_decoding(
    dataset: Dataset, operations: Iterable[Any], cache_decoded: Any = None, *, defers: bool = False
) -> tuple[Dataset, list[Any]]:
    """Give the resize and the cache to the decoder: the dataset, or a first operation that loads.

    The resizing operation stays in the list. It leaves an already resized image unchanged.
    """
    operations = list(operations)
    first, *rest = operations or [None]
    if configure_loading := own_attribute(first, "_with_decoding"):
        resizing = own_attribute(rest[0], "_resizing") if rest else None
        decoding = Decoding(resizing, open_decoded_cache(cache_decoded))
        return dataset, [configure_loading(decoding), *rest]
    if dataset.with_decoding(Decoding()) is not None:
        resizing = own_attribute(first, "_resizing")
        decoding = Decoding(resizing, open_decoded_cache(cache_decoded), defers)
        return as_dataset(decoded_as(dataset, decoding)), operations
    if cache_decoded:
        raise UsageError(
            "cache_decoded has no decoding to keep. Give it images from open_dataset or "
            "open_image_folder, or paths with OpenCVLoadImageMap() as the first operation."
        )
    return dataset, operations
