"""The EXIF orientation, which OpenCV applies whatever type of number holds it."""

from PIL import Image, ImageOps

_ORIENTATION = 0x0112


def orientation(image: Image.Image) -> int:
    """Return the orientation, from 1 for upright to 8."""
    try:
        exif = image.getexif()
    except (SyntaxError, ValueError):  # Unreadable EXIF rotates nothing in either decoder.
        return 1
    if isinstance(value := exif.get(_ORIENTATION), bytes) and value:  # Pillow would ignore it.
        exif[_ORIENTATION] = value[0]
    return int(exif[_ORIENTATION]) if exif.get(_ORIENTATION) in range(2, 9) else 1


def is_rotated(image: Image.Image) -> bool:
    return orientation(image) != 1


def upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) if is_rotated(image) else image
