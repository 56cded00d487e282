"""Read a published TFRecord file back, checking its hash."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from shardmill._errors import DatasetError
from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.click_records import Rows, decode
from shardmill.formats.tfrecord import RecordError
from shardmill.store.versions import Version
from shardmill.tasks.clicks.schema import schema_of

_BLOCKS_AT_ONCE = 32


def read_file(
    version: Version, file: Mapping[str, Any], advance: Callable[[int], None] = lambda _: None
) -> Iterator[Rows]:
    """`file` is its row of the manifest. `advance` is called with the bytes as they are read."""
    schema = schema_of(version)
    widths, layout = (
        (schema.width("dense"), schema.width("categorical")),
        CarriedLayout(schema.carried()),
    )
    step = file["block_rows"] * _BLOCKS_AT_ONCE
    edges, total = [*file["block_offsets"][::_BLOCKS_AT_ONCE], file["size"]], hashlib.sha256()
    altered = DatasetError(
        f"{version.storage.url(file['path'])} was altered after it was published. "
        f"See what else is affected with: shardmill verify {version.ref}"
    )
    for number, (start, stop) in enumerate(pairwise(edges)):
        data = version.storage.read_range(file["path"], start, stop)
        total.update(data)
        rows = Rows.empty(min(step, file["rows"] - number * step), *widths)
        try:
            decode(data, rows, layout)
        except RecordError as error:
            raise altered from error
        advance(len(data))
        yield rows
    if total.hexdigest() != file["sha256"]:
        raise altered
