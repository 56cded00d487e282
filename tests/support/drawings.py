"""Pictures that share a layout and differ in their content. Each number gives another one."""

import random

from PIL import Image, ImageDraw, ImageFont


def _words(rng, letters):
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz     ", k=letters))


def screenshot(number):
    rng, image = random.Random(number), Image.new("RGB", (640, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 640, 40), "navy")
    draw.rectangle((0, 40, 120, 400), "grey")
    for line in range(12):
        draw.text((140, 60 + 26 * line), _words(rng, 60), "black", ImageFont.load_default(14))
    return image


def dialog(number):
    """The same screenshot but for a number of three digits."""
    image = screenshot(0)
    ImageDraw.Draw(image).text((560, 12), f"{number:03d}", "white", ImageFont.load_default(16))
    return image


def chart(number):
    rng, image = random.Random(number), Image.new("RGB", (480, 360), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 480, 36), "#334455")
    draw.rectangle((50, 60, 450, 320), "#eaeaf2", "black")
    line = [(50 + 20 * step, 280 - 8 * step + rng.gauss(0, 8)) for step in range(21)]
    draw.line(line, "#1f77b4", 2)
    return image


def document(number):
    rng, image = random.Random(number), Image.new("L", (850, 1100), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((60, 50, 790, 130), "black")
    for line in range(30):
        draw.text((60, 170 + 28 * line), _words(rng, 95), "black", ImageFont.load_default(15))
    return image


def digits(number):
    image = Image.new("L", (64, 32), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 63, 31), outline="black", width=3)
    draw.text((16, 7), f"{number:03d}", "black", ImageFont.load_default(16))
    return image


DRAWINGS = {draw.__name__: draw for draw in (screenshot, dialog, chart, document, digits)}
