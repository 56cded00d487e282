"""The EXIF orientation, which OpenCV applies whatever type of number holds it."""

from PIL import Image, ImageOps

_ORIENTATION = 0x0112


def is_rotated(image: Image.Image) -> bool:
    try:
        exif = image.getexif()
    except (SyntaxError, ValueError):  # Unreadable EXIF rotates nothing in either decoder.
        return False
    if isinstance(value := exif.get(_ORIENTATION), bytes) and value:  # Pillow would ignore it.
        exif[_ORIENTATION] = value[0]
    return exif.get(_ORIENTATION) in range(2, 9)


def upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) if is_rotated(image) else image
