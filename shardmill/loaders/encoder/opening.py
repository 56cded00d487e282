"""`open_encoder`. Numba and Arrow load only when it is called."""

from typing import TYPE_CHECKING

from shardmill.storage.locations import Location, open_storage
from shardmill.storage.retries import with_retries
from shardmill.store.versions import open_version

if TYPE_CHECKING:
    from shardmill.loaders.encoder.encoder import Encoder


def open_encoder(location: Location, *, unknown: int | None = None) -> "Encoder":
    """Open the encoding of a click dataset, to turn raw rows into the arrays that its loader gives.

    Args:
        location: A dataset's path or URL, optionally followed by `@` and a version number or a
            tag. Or a file that `Encoder.save` wrote.
        unknown: The id for unknown keys, for a Criteo version whose vocabulary reserves none.
            Without it, such a key is an error.

    Returns:
        An `Encoder`, with `encode(rows)`, `save(path)`, `.metadata` and `.version`.
        Threads may share it.

    Raises:
        DatasetError: The version or the file is absent or damaged, or needs a newer shardmill.
        UsageError: The dataset holds no click logs, or `unknown` does not apply.

    Example:
        encoder = open_encoder("s3://bucket/clicks@7")
        dense, category = encoder.encode({"price": [9.5], "country": ["NA"]})
    """
    from shardmill.loaders.encoder.encoder import Encoder
    from shardmill.loaders.encoder.stored import from_file, from_version

    def read() -> Encoder:
        storage = open_storage(location)
        file = storage.stat("")
        return Encoder(
            from_file(storage, file) if file else from_version(open_version(location)), unknown
        )

    return with_retries(read)
