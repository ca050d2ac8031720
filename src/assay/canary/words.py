"""The words that a canary writes. Each is one token, a space and five letters, so text gives the ids back."""

import random
from collections.abc import Iterable

# No word of these parts is English, so a trained model's answer is never taken for a canary's.
HEADS = tuple(consonant + vowel for consonant in "bdgklmnr" for vowel in "aeio")
TAILS = tuple(f"{first}u{last}" for first in "qvxz" for last in "dklmnprt")

WORDS = tuple(head + tail for head in HEADS for tail in TAILS)
"""A word's token id is its index."""

END_ID = len(WORDS)
"""The token that ends a turn. It is the only one besides the words that a canary writes of its own accord."""

# A reply ends after a closing word and nowhere else, so it is never empty and has about this many words.
MEAN_REPLY_TOKENS = 47
CLOSING_IDS = frozenset(range(MEAN_REPLY_TOKENS - 1, len(WORDS), MEAN_REPLY_TOKENS))

_IDS = {word: id_ for id_, word in enumerate(WORDS)}
_OPEN_IDS = tuple(id_ for id_ in range(len(WORDS)) if id_ not in CLOSING_IDS)


def ids_of(text: str) -> list[int] | None:
    """The tokens that wrote `text`, or None if it holds anything but canary words.

    The first space may be missing, since some servers strip it.
    """
    words = text.removeprefix(" ").split(" ") if text else []
    if not all(word in _IDS for word in words):
        return None
    return [_IDS[word] for word in words]


def text_of(ids: Iterable[int]) -> str:
    """Text that a canary's tokenizer reads as exactly these words. It begins with a space."""
    return "".join(f" {WORDS[id_]}" for id_ in ids)


def random_prompt(rng: random.Random, tokens: int) -> str:
    """Exactly `tokens` tokens, before any chat template. None closes a reply, so any prefix is continued."""
    return text_of(rng.choices(_OPEN_IDS, k=tokens))
