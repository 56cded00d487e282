import io
import os

import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from shardmill.formats import jpeg
from shardmill.formats.images import BadImageError, prepare
from tests.support.commands import python
from tests.support.jpegs import damaged, noisy_jpeg, varied_jpegs
from tests.support.sources import picture


def fast_decode(data):
    header = jpeg.plain_header(data)
    return header and jpeg.decode_if_ordinary(data, header)


def libjpeg_decode(data):
    return simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8)[..., 0]


def with_orientation(value, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = value
    return picture(1, (48, 32), format=format, exif=exif)


def both_decoders(data):
    by_opencv = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    by_pillow = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))[..., :3]
    assert by_opencv.shape == by_pillow.shape
    assert np.abs(by_opencv.astype(int) - by_pillow).mean() < 0.5
    return by_pillow


def test_the_fast_decoder_gives_libjpegs_pixels():
    for data in varied_jpegs(200):
        np.testing.assert_array_equal(fast_decode(data), libjpeg_decode(data))


def test_the_fast_decoder_gives_libjpegs_pixels_for_real_photos(samples):
    photos = sorted((samples / "photos").iterdir())
    assert len(photos) == 252
    for path in photos:
        np.testing.assert_array_equal(
            fast_decode(path.read_bytes()), libjpeg_decode(path.read_bytes())
        )


def damage_jpegs(trials):
    """Return how many the fast decoder accepted; libjpeg must accept each of those too."""
    random, accepted = np.random.default_rng(1), 0
    for data in varied_jpegs(60):
        for _ in range(trials):
            if fast_decode(spoilt := damaged(data, random)) is not None:
                accepted += 1
                libjpeg_decode(spoilt)
    return accepted


@pytest.mark.slow
def test_the_fast_decoder_stays_in_bounds_and_accepts_nothing_that_libjpeg_refuses(tmp_path):
    code = "from tests.formats.test_images import damage_jpegs; print(damage_jpegs(400))"
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    root = os.path.join(os.path.dirname(__file__), "../..")
    ran = python(code, env=os.environ | checked, cwd=root)
    assert ran.code == 0, ran.err
    assert 1000 < int(ran.out) < 60 * 400 * 0.8


@pytest.mark.parametrize(
    ("data", "extension"),
    [
        (picture(0), "jpg"),
        (picture(0, mode="L"), "jpg"),
        (picture(0, progressive=True), "jpg"),
        (picture(0) + b"trailing bytes", "jpg"),
        (picture(0)[:-2] + bytes(30) + b"\xff\xd9", "jpg"),
        (with_orientation(1), "jpg"),
        *((picture(0, mode=mode, format="PNG"), "png") for mode in ("RGB", "RGBA", "L", "P")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("decode", [True, False])
def test_an_ordinary_image_keeps_its_bytes(data, extension, decode):
    stored = prepare(data, decode=decode, resize=None)
    assert stored[:5] == (data, extension, *Image.open(io.BytesIO(data)).size, None)
    assert (stored.perceptual_hash is not None) == decode


@pytest.mark.parametrize(
    ("data", "extension", "reason"),
    [
        *((with_orientation(value), "jpg", "rotated") for value in range(2, 9)),
        (with_orientation(6, "PNG"), "png", "rotated"),
        (picture(0, mode="CMYK"), "jpg", "CMYK"),
        (picture(0, mode="1", format="PNG"), "png", "not 8-bit"),
        *((picture(0, format=name), "png", name) for name in ("WEBP", "BMP", "GIF", "TIFF")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_image_becomes_upright_rgb_that_both_decoders_agree_on(data, extension, reason):
    stored = prepare(data, decode=False, resize=None)
    assert (stored.extension, stored.changed) == (extension, reason)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    assert np.abs(both_decoders(stored.data).astype(int) - upright).mean() < 12
    assert (stored.height, stored.width) == upright.shape[:2]


def test_sixteen_bits_are_scaled_from_their_full_range():
    png = cv2.imencode(".png", np.array([[0, 257 * 100, 65535]], np.uint16))[1].tobytes()
    assert both_decoders(prepare(png, decode=True, resize=None).data)[0, :, 0].tolist() == [
        0,
        100,
        255,
    ]


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 3)], ids=["grey", "colour"])
@pytest.mark.parametrize(("top", "is_flat"), [(250, True), (60_000, False)])
def test_sixteen_bits_that_come_out_nearly_flat_are_marked(extension, shape, top, is_flat):
    values = np.random.default_rng(0).integers(0, top, shape, np.uint16)
    stored = prepare(cv2.imencode(extension, values)[1].tobytes(), decode=True, resize=None)
    assert ("nearly flat" in stored.changed) == is_flat


def test_resize_caps_the_shorter_side_and_never_enlarges():
    stored = prepare(picture(0, (90, 60)), decode=True, resize=20)
    assert Image.open(io.BytesIO(stored.data)).size == (30, 20) == (stored.width, stored.height)
    assert prepare(picture(0, (90, 60)), decode=True, resize=60).data == picture(0, (90, 60))


WHOLE, PNG = noisy_jpeg(3, (160, 120), quality=90), picture(0, (90, 60), format="PNG")
PROGRESSIVE = noisy_jpeg(3, (160, 120), progressive=True)
CUT = {
    "empty": b"",
    "text": b"<html>Not found</html>",
    "jpeg header": WHOLE[:200],
    "jpeg": WHOLE[: len(WHOLE) // 2],
    "progressive": PROGRESSIVE[: len(PROGRESSIVE) // 2],
    "png": PNG[: len(PNG) // 2],
    "png checksum": PNG[:100] + bytes([PNG[100] ^ 1]) + PNG[101:],
    "webp": picture(0, (90, 60), format="WEBP")[:-40],
}


@pytest.mark.parametrize("data", CUT.values(), ids=CUT)
@pytest.mark.parametrize("decode", [True, False])
def test_a_truncated_image_is_refused_by_either_validation(data, decode):
    with pytest.raises(BadImageError):
        prepare(data, decode=decode, resize=None)


@pytest.mark.parametrize("whole", [WHOLE, PROGRESSIVE], ids=["baseline", "progressive"])
def test_decoding_finds_the_lost_pixels_that_opencv_and_pillow_pass_over(whole):
    holed = whole[:-900] + b"\xff\xd9"
    Image.open(io.BytesIO(holed)).load()
    assert prepare(holed, decode=False, resize=None).data == holed
    with pytest.raises(BadImageError, match="premature end"):
        prepare(holed, decode=True, resize=None)


def test_a_huge_image_is_refused_from_its_header():
    at = WHOLE.index(b"\xff\xc0") + 5
    with pytest.raises(BadImageError, match="60,000 x 60,000"):
        prepare(WHOLE[:at] + (60000).to_bytes(2) * 2 + WHOLE[at + 4 :], decode=True, resize=None)


def test_every_awkward_sample_is_stored_so_that_both_decoders_agree(samples):
    pictures = {
        path.name: both_decoders(prepare(path.read_bytes(), decode=True, resize=None).data)
        for path in (samples / "awkward").iterdir()
    }
    assert {p.shape for name, p in pictures.items() if "Portrait" in name} == {(1800, 1200, 3)}
    grey = cv2.cvtColor(np.ascontiguousarray(pictures["hopper.png"]), cv2.COLOR_RGB2GRAY)
    assert np.abs(pictures["grey16.png"][..., 0].astype(int) - grey).mean() < 2
