"""Handing the resize that operations begin with to whatever decodes the images."""

from collections.abc import Sequence
from typing import Any

from shardmill._errors import UsageError
from shardmill.loaders.sources.base import Source
from shardmill.loaders.sources.decoding import Decoding, open_decoded_cache


def with_first_steps(
    source: Any, operations: Sequence[Any], cache_decoded: Any = None
) -> tuple[Any, list[Any]]:
    """The operations still resize, which then changes nothing."""
    first, *rest = [*operations] or [None]
    loads = hasattr(first, "_with_decoding")
    resizing = getattr((rest or [None])[0] if loads else first, "_resizing", None)
    if not (loads or (isinstance(source, Source) and source._with_decoding(Decoding()))):
        if cache_decoded:
            raise UsageError(
                "cache_decoded has no decoding to keep. Give it images from open_dataset or "
                "open_image_folder, or paths with OpenCVLoadImageMap() as the first operation."
            )
        return source, [*operations]
    decoding = Decoding(resizing, open_decoded_cache(cache_decoded))
    if loads:
        return source, [first._with_decoding(decoding), *rest]
    return source._with_decoding(decoding), [*operations]
