"""Commands and JSON that are safe to print, and that mean the same once they are copied from a terminal."""

import os
import shlex
from collections.abc import Iterable

from assay.records import printable


def printable_json(text: str) -> str:
    """JSON text with its unprintable characters as JSON's own escapes. They can stand only in strings."""
    unprintable = {character for character in set(text) if printable(character) != character}
    return text.translate({ord(character): f"\\u{ord(character):04x}" for character in unprintable})


def shell_word(word: str) -> str:
    """A word with a line break or an unprintable character gets the $'...' quotes of bash and zsh."""
    if printable(word) == word and "\n" not in word and "\t" not in word:
        return shlex.quote(word)
    escaped = os.fsencode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", "\\'") + "'"


def shell_command(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))
