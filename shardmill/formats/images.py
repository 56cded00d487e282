"""Checking an image, and storing it in a form that OpenCV and Pillow read as the same picture."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from shardmill.formats import exif, jpeg, png, transparency

MAX_PIXELS = 178_956_970  # Pillow, and so most trainers, refuse to open a larger image.
MAX_BYTES = 2**30
NEARLY_FLAT = "nearly flat"
STORED_FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WebP"}  # By extension.

# Pillow's other plugins include ones that run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_PNG_DEPTH_AT = 24
_JPEG_QUALITY = 95
_FLAT_LEVELS = 8
_HASHED_SIDE = 24  # A picture is shrunk for its hash, but not below this many pixels a side.


class BadImageError(ValueError):
    """The bytes are not a whole image."""


class StoredImage(NamedTuple):
    data: bytes
    extension: str
    width: int
    height: int
    changed: str | None = None  # Why `data` is not the source's bytes.
    perceptual_hash: bytes | None = None  # None if the image was not decoded, or is blank.
    loses_drawing: bool = False  # Whether dropping its transparency hides what is drawn.
    source_size: tuple[int, int] | None = None  # Before any rotation. None if it was not changed.
    orientation: int = 1  # The source's EXIF orientation, which `data` has had applied.


def prepare(
    data: bytes,
    *,
    decode: bool,
    resize: int | None,
    background: str | None = None,
    keeps_webp: bool = False,
) -> StoredImage:
    """Check an image, and keep its bytes unless it must be turned into upright 8-bit RGB."""
    if not data:
        raise BadImageError("the image is empty")
    check_size(len(data))
    try:
        plain = _plain_jpeg(data, decode, resize)
        return plain or _any_image(data, decode, resize, background, keeps_webp)
    except (BadImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise BadImageError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise BadImageError(f"not an image: it starts with {data[:12]!r}") from error
    except Exception as error:  # Decoders raise almost any type on damaged input.
        raise BadImageError(f"the image is damaged or truncated ({error})") from error


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImageError(f"{size:,} bytes is over the limit of {MAX_BYTES:,} for an image")


def load_decoders() -> None:
    """Import and compile the decoders once, before many threads need them at the same moment."""
    sample = io.BytesIO()
    Image.new("L", (8 * _HASHED_SIDE,) * 2).save(sample, "JPEG")
    _plain_jpeg(sample.getvalue(), decode=True, resize=None)


def _plain_jpeg(data: bytes, decode: bool, resize: int | None) -> StoredImage | None:
    header = jpeg.plain_header(data)
    if header is None or _too_large(header.width, header.height, resize):
        return None
    if header.may_be_rotated and exif.is_rotated(Image.open(io.BytesIO(data), formats=["JPEG"])):
        return None
    size = header.width, header.height
    is_large = min(size) >= 8 * _HASHED_SIDE
    if decode and is_large and (grey := jpeg.decode_if_ordinary(data, header)) is not None:
        hashed = _hash(grey, size, 8)
    else:
        hashed = _check_jpeg(data, size, header.scan_start, decode)
    return StoredImage(data, "jpg", *size, perceptual_hash=hashed)


def _check_jpeg(data: bytes, size: tuple[int, int], scan_start: int, decode: bool) -> bytes | None:
    """Raise if the JPEG is damaged. With `decode`, return its perceptual hash."""
    if not jpeg.has_end(data, scan_start):
        raise BadImageError("the JPEG is truncated: it has no end marker")
    if not decode:
        return None
    factor = next((n for n in (8, 4, 2) if min(size) >= n * _HASHED_SIDE), 1)
    if (grey := jpeg.decode_if_clean(data, size, factor)) is not None:
        return _hash(grey, size, factor)
    return _hash_of(Image.open(io.BytesIO(data), formats=["JPEG"]))


def _hash(grey: NDArray[np.uint8], size: tuple[int, int], factor: int) -> bytes | None:
    from shardmill.formats.perceptual_hash import perceptual_hash  # Numba loads slowly.

    return perceptual_hash(grey, size[0] / factor, size[1] / factor)


def _hash_of(image: Image.Image) -> bytes | None:
    image.load()
    image.info.pop("transparency", None)  # Trainers see the colours under transparent pixels.
    factor = max(min(image.size) // (2 * _HASHED_SIDE), 1)
    return _hash(np.asarray(image.convert("L").reduce(factor)), image.size, factor)


def _any_image(
    source: bytes, decode: bool, resize: int | None, background: str | None, keeps_webp: bool
) -> StoredImage:
    stream = io.BytesIO(data := png.without_large_metadata(source))
    image = Image.open(stream, formats=_FORMATS)
    is_jpeg = image.format in ("JPEG", "MPO")  # Both decoders read an MPO's first picture.
    header_end = stream.tell()
    reasons = _reasons_to_change(image, data, is_jpeg, resize)
    hashed = None
    if is_jpeg:
        hashed = _check_jpeg(data, image.size, header_end, decode or bool(reasons))
    elif image.format == "PNG":
        Image.open(io.BytesIO(data)).verify()  # Decoding skips the CRCs, which OpenCV checks.
    if background and transparency.is_transparent(image):
        reasons.append("background")
    is_lost = bool(decode or reasons) and not background and transparency.loses_drawing(image)
    if keeps_webp and reasons == ["WEBP"] and _decoders_agree(image, data):
        return StoredImage(data, "webp", *image.size, None, _hash_of(image), is_lost)
    if reasons:
        is_deep, size = _bit_depth(image, data) > 8, _stored_size(image)
        orientation = exif.orientation(image) if "rotated" in reasons else 1
        stored = _normalised(image, is_jpeg, is_deep, resize, background, reasons)
        return stored._replace(loses_drawing=is_lost, source_size=size, orientation=orientation)
    if decode and not is_jpeg:
        hashed = _hash_of(image)
    changed = None if data is source else "large metadata"
    return StoredImage(data, "jpg" if is_jpeg else "png", *image.size, changed, hashed, is_lost)


def _decoders_agree(image: Image.Image, data: bytes) -> bool:
    import cv2

    pixels = np.asarray(image.convert("RGB"))  # First, since Pillow says what is damaged.
    other = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    return other is not None and np.array_equal(pixels, other)


def _stored_size(image: Image.Image) -> tuple[int, int]:
    """Read a TIFF's size from its tags, since Pillow gives the size that it has once upright."""
    if isinstance(image, TiffImageFile):
        return image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
    return image.size


def _reasons_to_change(
    image: Image.Image, data: bytes, is_jpeg: bool, resize: int | None
) -> list[str]:
    is_png = image.format == "PNG"
    resized = _too_large(*image.size, resize)
    # Asking a PNG for its EXIF decodes it.
    may_be_rotated = not is_png or any(mark in data for mark in (b"eXIf", b"exif", b"Orientation"))
    reasons = {
        str(image.format): not (is_jpeg or is_png),
        "CMYK": image.mode == "CMYK",
        "animated": not is_jpeg and getattr(image, "is_animated", False),
        "not 8-bit": _bit_depth(image, data) != 8,
        "rotated": may_be_rotated and exif.is_rotated(image),
        "resized": resized,
    }
    return [reason for reason, applies in reasons.items() if applies]


def _too_large(width: int, height: int, resize: int | None) -> bool:
    if width * height > MAX_PIXELS:
        raise BadImageError(f"{width:,} x {height:,} is over the limit of {MAX_PIXELS:,} pixels")
    return resize is not None and min(width, height) > resize


def _bit_depth(image: Image.Image, data: bytes) -> int:
    """Read the depth from the header, since Pillow opens 16-bit colour as 8-bit."""
    if image.format == "PNG":
        return data[_PNG_DEPTH_AT]
    if isinstance(image, TiffImageFile):
        return int(np.max(image.tag_v2.get(BITSPERSAMPLE, 1)))
    return 16 if image.mode.startswith(("I", "F")) else 8


def _normalised(
    image: Image.Image,
    is_jpeg: bool,
    is_deep: bool,
    resize: int | None,
    background: str | None,
    reasons: list[str],
) -> StoredImage:
    if "rotated" in reasons:
        image = exif.upright(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32)
        full_range = 1 if image.mode == "F" else 65535
        levels = np.rint(np.clip(values / full_range, 0, 1) * 255).astype(np.uint8)
        image = Image.fromarray(levels)
    if background and "background" in reasons:
        image = transparency.on_background(image, background)
    if image.mode == "P":
        image = image.convert("RGBA")
    image = image.convert("RGB")
    if is_deep and np.ptp(np.asarray(image)) < _FLAT_LEVELS:
        reasons = [*reasons, NEARLY_FLAT]
    if resize is not None and "resized" in reasons:
        scale = resize / min(image.size)
        size = (round(image.width * scale), round(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC)

    image.info.clear()  # A profile or transparent colour would describe the old pixels.
    encoded = io.BytesIO()
    if is_jpeg:
        image.save(encoded, "JPEG", quality=_JPEG_QUALITY)
    else:
        image.save(encoded, "PNG")
    extension = "jpg" if is_jpeg else "png"
    return StoredImage(
        encoded.getvalue(), extension, *image.size, ", ".join(reasons), _hash_of(image)
    )
