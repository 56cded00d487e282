"""Transparent pictures. OpenCV and Pillow both drop the alpha, and show the colours under it."""

import numpy as np
from PIL import Image, ImageColor

_MOST_PIXELS = 2**20
_LEAST_ALPHA_RANGE = 32
_SAME_COLOUR = 8  # Levels of 255.
_LEAST_HIDDEN_SHARE = 0.05  # Less is a rounded corner, and no background.


def is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255


def on_background(image: Image.Image, colour: str) -> Image.Image:
    background = Image.new("RGBA", image.size, ImageColor.getcolor(colour, "RGB"))
    return Image.alpha_composite(background, image.convert("RGBA"))


def loses_drawing(image: Image.Image) -> bool:
    """Tell whether most of what is drawn has the colour that is stored around it."""
    if not image.has_transparency_data:
        return False
    pixels = np.asarray(image.convert("RGBA")).reshape(-1, 4)
    pixels = pixels[:: len(pixels) // _MOST_PIXELS | 1]
    least, most = int(pixels[:, 3].min()), int(pixels[:, 3].max())
    is_drawn = pixels[:, 3] > (least + most) // 2
    if most - least < _LEAST_ALPHA_RANGE or 1 - is_drawn.mean() < _LEAST_HIDDEN_SHARE:
        return False
    around = np.median(pixels[~is_drawn, :3], axis=0).astype(np.int16)
    return bool((np.abs(pixels[is_drawn, :3] - around).max(axis=1) <= _SAME_COLOUR).mean() > 0.5)
