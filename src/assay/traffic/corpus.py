"""Natural text and code of any length, read from Python's own documentation and library.

Random tokens would misstate acceptance, and so the speed of speculation.
"""

import importlib.util
import re
from functools import cache
from pathlib import Path

_MODULES = (
    "calendar",
    "cmd",
    "netrc",
    "wave",
    "bdb",
    "plistlib",
    "mailbox",
    "tarfile",
    "fractions",
    "optparse",
)


@cache
def _prose() -> str:
    from pydoc_data.topics import topics

    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    sentences = (" ".join(part.split()) for part in paragraphs if len(part) > 200 and part[0].isupper())
    return "\n\n".join(dict.fromkeys(sentences)) + "\n\n"


@cache
def _code() -> str:
    specs = (importlib.util.find_spec(name) for name in _MODULES)
    return "\n\n".join(Path(spec.origin).read_text("utf-8") for spec in specs if spec and spec.origin)


@cache
def _starts(kind: str) -> list[int]:
    pattern = r"\n\n(?=(?:def|class) )" if kind == "code" else r"\n\n(?=.)"
    return [match.end() for match in re.finditer(pattern, _code() if kind == "code" else _prose())]


def passage(kind: str, choice: int, characters: int) -> str:
    """`characters` of "prose" or "code", from the paragraph or definition that `choice` picks."""
    text, starts = _code() if kind == "code" else _prose(), _starts(kind)
    start = starts[choice % len(starts)]
    piece = text[start : start + characters]
    while len(piece) < characters:
        piece += text[: characters - len(piece)]
    return piece
