"""Where images lie: each in a file of its own, or many in one tar, which is called a pack.

The manifest has a row for each image either way. In a pack, `size` and `sha256` are the image's,
and the pack's own are in the row of its first image.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.storage.base import BLOCK_BYTES, Storage
from shardmill.store import filenames
from shardmill.store.manifest import with_columns
from shardmill.store.versions import Version

PACK_FIELDS = [
    pa.field("offset", pa.int64()),
    pa.field("extension", pa.string()),
    pa.field("pack_size", pa.int64()),
    pa.field("pack_sha256", pa.string()),
]


def is_packed(manifest: pa.Table) -> bool:
    return "offset" in manifest.column_names and manifest["offset"].null_count < len(manifest)


def stored_files(manifest: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Return these columns with a row for each file, where `size` and `sha256` are the file's."""
    if not is_packed(manifest):
        return manifest.select(columns)
    own = {name: manifest[f"pack_{name}"] for name in ("size", "sha256") if name in columns}
    return with_columns(manifest, own).select(columns).filter(pc.is_valid(manifest["pack_size"]))


def read_stored_files(version: Version, columns: Sequence[str]) -> pa.Table:
    wanted = [*columns, "offset", "pack_size", "pack_sha256"]
    return stored_files(version.table(filenames.MANIFEST, wanted), columns)


def extensions(manifest: pa.Table) -> pa.ChunkedArray:
    """Return each image's file extension, without the dot."""
    if is_packed(manifest):
        return manifest["extension"]
    return pc.utf8_ltrim(pc.utf8_slice_codeunits(manifest["path"], -len("webp")), ".")


def read_image(dataset: Storage, manifest: pa.Table, row: int) -> bytes:
    path, offset, size = (manifest[name][row].as_py() for name in ("path", "offset", "size"))
    if offset is None:
        return dataset.read(path or "")
    return dataset.read_range(path, offset, offset + size)


class Run(NamedTuple):
    """Neighbouring images that one request reads. Each is a row of the manifest."""

    images: list[dict[str, Any]]

    def read(self, dataset: Storage) -> list[bytes]:
        first, last = self.images[0], self.images[-1]
        if (start := first["offset"]) is None:
            return [dataset.read(first["path"])]
        data = dataset.read_range(first["path"], start, last["offset"] + last["size"])
        starts = [image["offset"] - start for image in self.images]
        return [data[at : at + i["size"]] for at, i in zip(starts, self.images, strict=True)]


def runs(manifest: pa.Table) -> Iterator[Run]:
    images: list[dict[str, Any]] = []
    for image in (row for batch in manifest.to_batches(2**12) for row in batch.to_pylist()):
        if images and not _follows(images, image):
            yield Run(images)
            images = []
        images.append(image)
    if images:
        yield Run(images)


def _follows(run: list[dict[str, Any]], image: dict[str, Any]) -> bool:
    if image["offset"] is None or image["path"] != run[0]["path"]:
        return False
    return bool(run[-1]["offset"] < image["offset"] < run[0]["offset"] + BLOCK_BYTES)
