"""Compare carried columns with the features that TensorFlow parsed, without shardmill's codec."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.tasks.clicks.chunks import Chunk
from shardmill.tasks.clicks.record_features import record_features


def carried_matches(
    parsed: Mapping[str, Any], chunk: Chunk, kept: NDArray[Any]
) -> Iterator[NDArray[np.bool_]]:
    """Yield an array of [kept rows, 1] for each carried feature: whether it is the source's."""
    features = record_features(chunk.shard.schema)
    for name, values in chunk.carried.items():
        found, expected = parsed[name].numpy(), values.take(kept)
        if features[name]["dtype"] == "string":
            yield found == np.asarray(expected.cast(pa.large_binary()))[:, None]
        elif features[name]["dtype"] == "int64":
            yield found == expected.astype(np.int64)[:, None]
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                rounded = expected.astype(np.float32)[:, None]
            yield (found == rounded) | (np.isnan(found) & np.isnan(rounded))
        if bits := features[name].get("bits"):
            yield parsed[bits].numpy() == expected.view(np.int64)[:, None]
