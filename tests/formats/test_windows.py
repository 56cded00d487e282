"""Decoding only a box of a JPEG. The expected pixels are libjpeg-turbo's, from a whole decode."""

import io
import os

import numba
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from shardmill.formats.baseline.frame import read_frame, workspace
from shardmill.formats.baseline.window import Box, decode_box, has_windows, scratch_bytes
from tests.support.commands import python
from tests.support.jpegs import damaged, noisy_jpeg, varied_jpegs


@numba.njit(error_model="numpy", _nrt=False)
def _decode(data, frames, tables, box, scratch):
    """With no scratch, return the bytes of it that are needed."""
    frame = frames[0]
    if not (read_frame(data, frame, tables) and has_windows(frame)):
        return -1
    if box.left + box.width > frame.width or box.top + box.height > frame.height:
        return -1
    if len(scratch):
        return decode_box(data, frame, tables, box, scratch)
    return scratch_bytes(data, frame, box)


def decoded(data, box):
    given = np.frombuffer(data, np.uint8), workspace.frames, workspace.tables, box
    if (size := _decode(*given, np.empty(0, np.uint8))) < 0:
        return None
    if (at := _decode(*given, scratch := np.full(size, 0xA5, np.uint8))) < 0:
        return None
    return scratch[at : at + 3 * box.width * box.height].reshape(box.height, box.width, 3)


def boxes(data, random, count):
    width, height = Image.open(io.BytesIO(data)).size
    yield from (Box(0, 0, width, height), Box(width - 1, height - 1, 1, 1))
    for _ in range(count):
        (left, right), (top, bottom) = (sorted(random.integers(0, n, 2)) for n in (width, height))
        yield Box(*map(int, (left, top, right - left + 1, bottom - top + 1)))


def cut(image, box):
    return image[box.top : box.top + box.height, box.left : box.left + box.width]


def check(files, boxes_each):
    random = np.random.default_rng(0)
    for data in files:
        whole = simplejpeg.decode_jpeg(data)
        for box in boxes(data, random, boxes_each):
            if whole.shape[1] > 4:
                np.testing.assert_array_equal(decoded(data, box), cut(whole, box), str(box))


def test_any_box_has_libjpegs_pixels():
    check(varied_jpegs(300), 12)


def test_any_box_of_a_real_photo_has_libjpegs_pixels(samples):
    photos = sorted((samples / "photos").iterdir())
    assert len(photos) == 252
    check((path.read_bytes() for path in photos), 2)


def with_steps(data, step):
    at = data.index(b"\xff\xdb") + 5
    return data[:at] + bytes([step] * 64) + data[at + 64 :]


@pytest.mark.parametrize(
    "data",
    [
        noisy_jpeg(0, (40, 40), progressive=True),
        noisy_jpeg(0, (40, 40), "CMYK"),
        noisy_jpeg(0, (40, 40), keep_rgb=True),
        noisy_jpeg(0, (4, 40)),
        simplejpeg.encode_jpeg(np.zeros((40, 40, 3), np.uint8), colorsubsampling="440"),
        simplejpeg.encode_jpeg(np.zeros((40, 40, 3), np.uint8), colorsubsampling="411"),
        with_steps(noisy_jpeg(0, (40, 40), quality=100), 255),
        noisy_jpeg(0, (40, 40))[:-30],
        b"",
    ],
    ids=["progressive", "CMYK", "RGB", "narrow", "4:4:0", "4:1:1", "overflow", "cut", "empty"],
)
def test_an_unusual_file_is_left_to_libjpeg(data):
    assert decoded(data, Box(0, 0, 4, 40)) is None


def damage_jpegs(trials):
    """Return how many were decoded by both, which must then agree."""
    random, compared = np.random.default_rng(1), 0
    for data in varied_jpegs(60):
        for box in boxes(data, random, trials):
            if (found := decoded(spoilt := damaged(data, random), box)) is None:
                continue
            try:
                whole = simplejpeg.decode_jpeg(spoilt)
            except ValueError:  # The damage lies past the box.
                continue
            np.testing.assert_array_equal(found, cut(whole, box))
            compared += 1
    return compared


@pytest.mark.slow
def test_damage_stays_in_bounds_and_never_gives_other_pixels_than_libjpegs(tmp_path):
    code = "from tests.formats.test_windows import damage_jpegs; print(damage_jpegs(400))"
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    ran = python(code, env=os.environ | checked, cwd=os.path.dirname(__file__) + "/../..")
    assert ran.code == 0, ran.err
    assert int(ran.out) > 1000
