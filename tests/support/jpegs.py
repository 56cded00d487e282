"""JPEGs in all the forms that an encoder gives, and seeded damage to them."""

import io

import numpy as np
from PIL import Image

from tests.support.sources import picture


def noisy_jpeg(seed, size, mode="RGB", **save):
    random = np.random.default_rng(seed)
    smooth = np.asarray(Image.open(io.BytesIO(picture(seed, size, format="PNG"))))
    noise = random.normal(0, random.choice([1, 10, 80]), smooth.shape)
    buffer = io.BytesIO()
    image = Image.fromarray(np.clip(smooth + noise, 0, 255).astype(np.uint8))
    image.convert(mode).save(buffer, "JPEG", **save)
    return buffer.getvalue()


def varied_jpegs(count):
    random = np.random.default_rng(0)
    for seed in range(count):
        yield noisy_jpeg(
            seed,
            tuple(random.integers(1, 90, 2).tolist()),
            random.choice(["RGB", "RGB", "L"]),
            quality=int(random.choice([5, 50, 75, 95, 100])),
            subsampling=int(random.integers(3)),
            optimize=bool(random.integers(2)),
            restart_marker_blocks=int(random.choice([0, 0, 1, 5])),
        )


def damaged(data, random):
    spoilt, at = bytearray(data), int(random.integers(2, len(data)))
    noise = random.bytes(int(random.choice([0, 1, 1, 1, 2, 9])))
    spoilt[at : at + int(random.choice([0, 1, 1, 1, 2, 40]))] = noise
    return bytes(spoilt)
