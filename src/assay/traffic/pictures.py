"""Drawn pictures with a known answer."""

import base64
import io
import random
import re
from functools import lru_cache

from assay.records import Content

COLOURS = {"red": (225, 15, 15), "green": (15, 165, 15), "blue": (15, 30, 225)}
QUESTION = "What colour is the picture? Answer with one word."
ANSWER_TOKENS = 16  # for a model that answers in a whole sentence
_SIDE_PIXELS = 112  # whole patches of 14 or 16 pixels, and few tokens where their number follows the size
_FRAME_PIXELS = 4
_SHADES = 15  # either way, in each channel: too little to change the colour's name
_NAMES = re.compile(rf"\b({'|'.join(COLOURS)})\b")


@lru_cache(256)
def picture(colour: str, variant: int) -> Content:
    """A square of one colour. Each variant has a shade of its own, so no cache has seen it.

    All have one size and one white frame, so a cache key that takes in only part of a picture confuses them.
    """
    from PIL import Image, ImageOps

    chance = random.Random(variant)
    shade = tuple(level + chance.randint(-_SHADES, _SHADES) for level in COLOURS[colour])
    inner = _SIDE_PIXELS - 2 * _FRAME_PIXELS
    drawn = ImageOps.expand(Image.new("RGB", (inner, inner), shade), _FRAME_PIXELS, "white")
    encoded = io.BytesIO()
    drawn.save(encoded, "PNG")
    return Content(image_url=f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}")


def colours_named(answer: str) -> set[str]:
    return set(_NAMES.findall(answer.lower()))


def colour_named(answer: str) -> str | None:
    """None unless it names exactly one of the colours."""
    named = colours_named(answer)
    return named.pop() if len(named) == 1 else None
