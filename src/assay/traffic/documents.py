"""Long prompts with facts planted in them. Only digits and order vary, so equal sizes count equal tokens."""

import random
from collections.abc import Mapping
from functools import cache
from itertools import product

from assay.canary.words import WORDS, random_prompt

MOST_TOKENS_A_SENTENCE = 14
_CANARY_WORDS_A_SENTENCE = 10  # as many tokens as a trained model makes of an English one
_WHO = ("farmer", "baker", "sailor", "teacher", "doctor", "painter", "driver")
_DID = ("watched", "passed", "crossed", "painted", "visited")
_KIND = ("quiet", "green", "narrow", "bright", "cold", "old")
_WHAT = ("bridge", "garden", "market", "road", "field", "valley", "tower", "village")
_WHEN = ("in the morning", "in the evening", "during the winter", "before the night")


@cache
def _pool() -> list[str]:
    pool = ["The {} {} the {} {} {}.".format(*parts) for parts in product(_WHO, _DID, _KIND, _WHAT, _WHEN)]
    random.Random(0).shuffle(pool)
    return pool


@cache
def _canary_pool() -> list[str]:
    rng = random.Random(0)
    return [random_prompt(rng, _CANARY_WORDS_A_SENTENCE).strip() for _ in _pool()]


def six_digits(number: int) -> str:
    return str(100_000 + number % 900_000)


def notebook(
    serial: int,
    sentences: int,
    facts: Mapping[float, str] | None = None,
    *,
    order: int = 0,
    padding: int = 0,
    canary: bool = False,
) -> str:
    """A new `serial` makes it cold. `facts` are sentences by depth, from 0 to 1; `padding` adds tokens.

    A canary reads English byte by byte, so it gets its own words, and the same sizes hold for it.
    """
    pool, filler = (_canary_pool(), WORDS[0]) if canary else (_pool(), "very")
    lines = [pool[index % len(pool)] for index in range(sentences)]
    random.Random(order).shuffle(lines)
    for depth, fact in sorted((facts or {}).items(), reverse=True):
        lines.insert(round(depth * sentences), fact)
    return f"Notebook {serial % 10**9:09d}, a{f' {filler}' * padding} old one.\n\n{' '.join(lines)}\n\n"
