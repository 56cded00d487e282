"""Handing the resize that operations begin with to whatever decodes the images."""

from collections.abc import Iterable
from typing import Any

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import Source
from shardmill.loaders.datasets.decoding import Decoding, open_decoded_cache


def hook(operation: Any, name: str) -> Any:
    """Only where its own class has it: a subclass or a wrapper may do more than the hook knows."""
    return getattr(operation, name) if name in vars(type(operation)) else None


def with_first_steps(
    source: Any, operations: Iterable[Any], cache_decoded: Any = None
) -> tuple[Any, list[Any]]:
    """The operations still resize, which then changes nothing."""
    operations = list(operations)
    first, *rest = operations or [None]
    loads = hook(first, "_with_decoding")
    resizing = hook((rest or [None])[0] if loads else first, "_resizing")
    if not (loads or (isinstance(source, Source) and source._with_decoding(Decoding()))):
        if cache_decoded:
            raise UsageError(
                "cache_decoded has no decoding to keep. Give it images from open_dataset or "
                "open_image_folder, or paths with OpenCVLoadImageMap() as the first operation."
            )
        return source, operations
    decoding = Decoding(resizing, open_decoded_cache(cache_decoded))
    if loads:
        return source, [loads(decoding), *rest]
    return source._with_decoding(decoding), operations
