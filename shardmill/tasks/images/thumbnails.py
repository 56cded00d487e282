"""Small copies of stored images, for the report."""

import io
from collections.abc import Iterable

import pyarrow as pa
from PIL import Image

from shardmill._errors import StorageError
from shardmill._threads import ordered_map, usable_cores
from shardmill.formats.images import STORED_FORMATS
from shardmill.storage.base import Storage
from shardmill.store.packs import read_image

_SIDE = 160
_QUALITY = 75
_MOST_BYTES = 32 * 2**20
_MOST_DECODED_PIXELS = 25_000_000
_MOST_THREADS = 8


def thumbnails(
    dataset: Storage, manifest: pa.Table, files: Iterable[int]
) -> dict[int, bytes | None]:
    """By manifest row. A report is still worth having without some of its pictures."""

    def one(file: int) -> bytes | None:
        if manifest["size"][file].as_py() > _MOST_BYTES:
            return None
        try:
            return _thumbnail(read_image(dataset, manifest, file))
        except StorageError:
            return None

    wanted = sorted(set(files))
    threads = min(usable_cores(), _MOST_THREADS) if dataset.is_local else _MOST_THREADS
    return dict(zip(wanted, ordered_map(one, wanted, threads), strict=True))


def _thumbnail(data: bytes) -> bytes | None:
    encoded = io.BytesIO()
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=[*STORED_FORMATS.values()])
        scale = min(_SIDE / max(image.size), 1)
        width, height = (max(round(side * scale), 1) for side in image.size)
        image.draft("RGB", (width * 3 // 4 + 1, height * 3 // 4 + 1))
        if image.width * image.height > _MOST_DECODED_PIXELS:
            return None
        image.load()
        image.info.clear()  # Trainers see the colours under any transparency.
        image = image.convert("RGB")
        image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        image.save(encoded, "JPEG", quality=_QUALITY)
    except Exception:  # If only its header was checked it may be broken. Decoders raise any type.
        return None
    return encoded.getvalue()
