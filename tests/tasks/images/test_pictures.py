"""Transparency, metadata and orientation."""

import io
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from shardmill import SourceError, UsageError, publish
from shardmill.formats.images import prepare
from shardmill.loaders import open_dataset
from tests.support.commands import cli
from tests.support.reading import data_files, manifest, metadata, warned
from tests.support.sources import encoded, photo, picture, table


def stripes(step, colour=0):
    pixels = np.zeros((40, 40, 4), np.uint8)
    pixels[::step, 5:35] = (colour, colour, colour, 255)
    return Image.fromarray(pixels)


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def test_a_drawing_that_only_the_alpha_holds_warns_and_a_background_shows_it(source, data):
    files = [
        encoded(stripes(2), "PNG"),
        encoded(stripes(3).convert("LA"), "PNG"),
        encoded(stripes(4).quantize(), "PNG"),
        encoded(stripes(5), "WEBP", lossless=True),
    ]
    (source / "train.parquet").write(table(0, image=files))
    [warning] = publish(source, data).warnings
    assert warning.startswith("drawings_survive: ")
    assert "4 images" in warning
    assert "`background='white'`" in warning
    assert "drawings_survive" not in warned(publish(source, data, background="#ff8000"))
    for step, (image, _) in enumerate(open_dataset(data, "train"), 2):
        expected = np.full((40, 40, 3), (255, 128, 0))
        expected[::step, 5:35] = 0
        np.testing.assert_array_equal(image, expected)


def test_transparency_that_hides_nothing_is_left_alone():
    assert not prepare(encoded(stripes(2, 200), "PNG"), decode=True, resize=None).loses_drawing
    opaque = picture(0, mode="RGBA", format="PNG")
    assert prepare(opaque, decode=True, resize=None, background="white").data == opaque


def test_a_background_must_be_a_colour(source, data):
    with pytest.raises(UsageError, match="such as white"):
        publish(source, data, background="whiet")


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize("chunk", ["iCCP", "zTXt", "iTXt"])
def test_large_png_metadata_is_dropped_and_the_pixels_are_kept(chunk, decode):
    texts = PngImagePlugin.PngInfo()
    (texts.add_text if chunk == "zTXt" else texts.add_itxt)("notes", "a" * 1_200_000, zip=True)
    large = {"icc_profile": bytes(1_200_000)} if chunk == "iCCP" else {"pnginfo": texts}
    stored = prepare(picture(0, format="PNG", **large), decode=decode, resize=None)
    assert (stored.data, stored.changed) == (picture(0, format="PNG"), "large metadata")


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize(
    ("kind", "code"), [(1, "B3x"), (3, "H2x"), (4, "I")], ids=["byte", "short", "long"]
)
def test_an_orientation_of_any_type_is_applied_once(form, order, kind, code):
    start = b"II*\0" if order == "<" else b"MM\0*"
    exif = b"Exif\0\0" + start + struct.pack(f"{order}IHHHI{code}I", 8, 1, 0x112, kind, 1, 6, 0)
    upright = np.rot90(pillow(photo(0)), -1)
    file = encoded(Image.open(io.BytesIO(photo(0))), form, exif=exif, quality=95)
    stored = prepare(file, decode=True, resize=None)
    for decoded in (pillow(stored.data), opencv(stored.data)):
        assert np.abs(decoded - upright.astype(int)).mean() < 3


def test_running_out_of_memory_gives_a_message(source, data, monkeypatch):
    def allocate(*_, **__):
        return np.empty(2**60, np.uint8)

    (source / "train.parquet").write(table(0))
    monkeypatch.setattr("shardmill.tasks.images.part.prepare", allocate)
    with pytest.raises(SourceError, match=r"Memory ran out on row 0 of .*train.parquet"):
        publish(source, data)
    monkeypatch.setattr("shardmill.tasks.pipeline.run.list_source", allocate)
    ran = cli("publish", source, data)
    assert (ran.code, "Error: Memory ran out" in ran.err) == (1, True)


def test_a_webp_is_kept_as_it_is_unless_it_must_change(source, data):
    frames = [Image.new("RGB", (24, 16), colour) for colour in ("red", "blue")]
    kept = [picture(0, format="WEBP"), picture(1, mode="RGBA", format="WEBP", lossless=True)]
    changed = [
        encoded(frames[0], "WEBP", save_all=True, append_images=frames[1:]),
        picture(2, (90, 60), format="WEBP"),
    ]
    (source / "train.parquet").write(table(0, image=kept + changed, label=[0] * 4))
    result = publish(source, data, resize=20)
    files = data_files(data, result)
    assert [name.rpartition(".")[2] for name in files] == ["webp", "webp", "png", "png"]
    assert [*files.values()][:2] == kept
    for image, (pixels, _) in zip(kept, open_dataset(data), strict=False):
        assert (pixels == np.asarray(Image.open(io.BytesIO(image)).convert("RGB"))).all()
    assert metadata(data, result)["format_version"] == 2


def test_a_dataset_of_the_first_release_goes_on_storing_webp_as_png(source, data):
    data.copy_from(Path(__file__).parents[2] / "stored/release-0.1.0/datasets/unlabelled")
    (source / "a.webp").write(picture(0, format="WEBP"))
    result = publish(source, data, partition="new", unlabelled=True)
    assert [row["changed"] for row in manifest(data, result) if row["partition"] == "new"] == [
        "WEBP"
    ]
    assert metadata(data, result)["format_version"] == 1
