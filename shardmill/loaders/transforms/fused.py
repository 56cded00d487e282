"""The "imagenet" training recipe for a run of images, in one call that releases the GIL.

Each crop is drawn first, so only that part of a JPEG is decoded. The pixels are the same as
`ImagePipeline` gives one image at a time.
"""

import ctypes
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.baseline.frame import Frame, Tables, read_frame, workspace
from shardmill.formats.baseline.window import Box, decode_box, has_windows, scratch_bytes
from shardmill.formats.jit import Bytes, bytes_at, inline, kernel, outlined
from shardmill.loaders.cache.decoded import DecodedCache
from shardmill.loaders.cache.records import copy_record, find
from shardmill.loaders.datasets.decoding import Pixels
from shardmill.loaders.transforms import pcg64
from shardmill.loaders.transforms.bilinear import OVERREAD, Resizer, resize
from shardmill.loaders.transforms.colour import SCALE, SHIFT
from shardmill.loaders.transforms.geometry import CROP_ATTEMPTS, IMAGENET_CROP

Ints = NDArray[np.int64]

_LEAST_AREA, (_NARROWEST, _WIDEST) = IMAGENET_CROP
_JPEGS, _CACHE_KEYS, _PIXELS = range(3)
_DONE, _REFUSED = 0, -1  # Any other outcome is the bytes of scratch that the image needs.
_NO_CACHE = np.frombuffer(b"", np.uint8)


class _Memory(threading.local):
    def __init__(self) -> None:
        self.scratch = np.empty(0, np.uint8)
        self.resizers: dict[Any, Resizer] = {}


_memory = _Memory()


class FusedCrops:
    """`seeds` has four words for each image, and `out` a contiguous row for each."""

    def __init__(self, size: int, channels_first: bool, dtype: str, least_side: int) -> None:
        self.shape = (3, size, size) if channels_first else (size, size, 3)
        self.dtype = np.dtype(dtype)
        self._form = size, channels_first, dtype == "uint8"
        self._least_side = least_side
        # Load the kernel now, so that forked workers inherit it.
        seeds, out = np.frombuffer(bytes(32), np.int64)[None], np.empty((1, *self.shape), dtype)
        self.from_pixels(np.zeros((8, 8, 3), np.uint8), seeds, out)

    def from_jpegs(self, files: Sequence[bytes], seeds: Ints, out: NDArray[Any]) -> list[int]:
        """Return which of them are left for libjpeg: the unusual, and those that it can shrink."""
        return self._run(_JPEGS, files, [*map(len, files)], _NO_CACHE, seeds, out)[0]

    def from_cache(
        self, cache: DecodedCache, keys: Sequence[bytes], seeds: Ints, out: NDArray[Any]
    ) -> list[int]:
        """Return which of them the cache lacks."""
        missing, found = self._run(_CACHE_KEYS, keys, [*map(len, keys)], cache.memory, seeds, out)
        cache.mark_used(found[found > 0])
        return missing

    def from_pixels(self, image: Pixels, seeds: Ints, out: NDArray[Any]) -> None:
        image = np.ascontiguousarray(image)
        self._run(_PIXELS, [image.ctypes.data], image.shape[:2], _NO_CACHE, seeds, out)

    def _run(
        self,
        kind: int,
        sources: Sequence[bytes | int],
        sizes: Sequence[int],
        cache: Bytes,
        seeds: Ints,
        out: NDArray[Any],
    ) -> tuple[list[int], Ints]:
        pointers: Any = ctypes.c_char_p * len(sources)
        addresses = np.frombuffer(pointers(*sources), np.int64)
        outcomes, found = np.ones(len(sources), np.int64), np.zeros(len(sources), np.int64)
        is_half = self.dtype == np.float16  # Numba has no float16 on a CPU.
        rows = (np.zeros(out.shape, np.float32) if is_half else out).reshape(len(out), -1)
        given = (kind, addresses, np.array(sizes), cache, self._least_side, seeds)
        working = (workspace.frames, workspace.tables, self._resizer(), outcomes, found)
        while (needed := _crop_all(*given, *working, _memory.scratch, rows)) > 0:
            _memory.scratch = np.empty(needed + needed // 4, np.uint8)
        if is_half:
            out[...] = rows.reshape(out.shape)
        return outcomes.nonzero()[0].tolist(), found

    def _resizer(self) -> Resizer:
        if self._form not in _memory.resizers:
            size, channels_first, keeps_levels = self._form
            unchanged = np.ones(3, np.uint8), np.zeros(3, np.uint8)
            scale, shift = unchanged if keeps_levels else (SCALE, SHIFT)
            _memory.resizers[self._form] = Resizer.of(size, channels_first, scale, shift)
        return _memory.resizers[self._form]


@kernel
def _crop_all(
    kind: int,
    addresses: Ints,
    sizes: Ints,
    cache: Bytes,
    least_side: int,
    seeds: Ints,
    frames: NDArray[Any],
    tables: Tables,
    resizer: Resizer,
    outcomes: Ints,
    found: Ints,
    scratch: Bytes,
    out: NDArray[Any],
) -> int:
    """Do the images that have no outcome yet. Return the scratch that the rest need, or 0."""
    frame = frames[0]
    for row in range(len(addresses)):
        if outcomes[row] <= 0:
            continue
        record = 0, 0, 0
        if kind == _PIXELS:
            height, width = sizes[0], sizes[1]
            source = bytes_at(addresses[row], 3 * height * width)
        elif kind == _CACHE_KEYS:
            source = bytes_at(addresses[row], sizes[row])
            _, height, width = record = find(cache, source)
        else:
            source = bytes_at(addresses[row], sizes[row])
            height, width = _jpeg_size(source, frame, tables, least_side)
        outcomes[row] = _REFUSED
        if not height:
            continue

        box, mirror = _draw(seeds[row], width, height)
        stride, at = 3 * box.width, 0
        if kind == _JPEGS:
            needed = scratch_bytes(source, frame, box)
        else:
            needed = OVERREAD + 3 * (box.width * box.height if kind == _PIXELS else width * height)
        if needed > len(scratch):
            outcomes[row] = needed
            return needed
        if kind == _JPEGS:
            at = decode_box(source, frame, tables, box, scratch)
        elif kind == _PIXELS:
            _copy_box(source, width, box, scratch)
        else:
            stride, at = 3 * width, 3 * (box.top * width + box.left)
            at = at if copy_record(cache, source, record, scratch) else -1
        if at >= 0:
            resize(resizer, scratch[at:], stride, box.width, box.height, mirror, out[row])
            outcomes[row], found[row] = _DONE, record[0]
    return 0


@outlined
def _jpeg_size(data: Bytes, frame: Frame, tables: Tables, least_side: int) -> tuple[int, int]:
    is_usual = read_frame(data, frame, tables) and has_windows(frame)
    if not is_usual or min(frame.width, frame.height) >= 2 * least_side:
        return 0, 0
    return frame.height, frame.width


@inline
def _copy_box(pixels: Bytes, width: int, box: Box, out: Bytes) -> None:
    for y in range(box.height):
        source, target = pixels[3 * ((box.top + y) * width + box.left) :], out[3 * box.width * y :]
        for at in range(3 * box.width):
            target[at] = source[at]


@outlined
def _draw(seed: Ints, width: int, height: int) -> tuple[Box, bool]:
    """Draw a box and a flip as `geometry.crop_and_flip` does."""
    state = pcg64.start(seed)
    low, high = math.log(_NARROWEST), math.log(_WIDEST)
    w, h = min(width, round(height * _WIDEST)), min(height, round(width / _NARROWEST))
    box = Box((width - w) // 2, (height - h) // 2, w, h)
    for _ in range(CROP_ATTEMPTS):
        state, area = pcg64.random(state)
        state, shape = pcg64.random(state)
        state, across = pcg64.random(state)
        state, down = pcg64.random(state)
        pixels = width * height * (_LEAST_AREA + (1 - _LEAST_AREA) * area)
        aspect = math.exp(low + (high - low) * shape)
        w, h = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < w <= width and 0 < h <= height:
            box = Box(int(across * (width - w + 1)), int(down * (height - h + 1)), w, h)
            break
    return box, pcg64.random(state)[1] < 0.5
