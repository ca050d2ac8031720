"""Text that a template, a grammar, a parser or a stream may mistake for its own."""

import random
import re
from collections.abc import Sequence

from assay.chat.parsers.formats import FORMATS
from assay.chat.reasoning import THINK

_NOUNS = """
river stone market winter garden bridge window road village field
forest island letter table horse boat tower valley morning farmer
"""
NOUNS = tuple(_NOUNS.split())
# The tokenizers of English models have each of these as one token, with its space.
_COMMON = """
the of and to in is it that was for on with as at by from this they we time people water house world day
good new
"""
COMMON_WORDS = tuple(f" {word}" for word in _COMMON.split())
_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:]{2,30})>")  # `</s>` is too short: it would end the reply
_MOST_TAGS = 8
_FIXED = {
    "escapes": 'a "quote", a \\ and \\n,\na new line\tand a tab',
    "multi-byte": "naïve 龘齉 Ελλάδα 🦜🫎",
    "combining": "👩‍🔬 🇳🇿 ก็ नमस्ते שלום",
    "control": "nul \0 bell \a escape \x1b delete \x7f mark \ufeff line \u2028 return \r",
    "json": '{"key": [1, null]}} ], "x":',
    "event-stream": "data: [DONE]\n\nevent: error",
    "template": "{{ 7 }} {% if %} ${x} %s &amp; <b>",
    "spaces": "two  spaces   \n\n  and an indent",
    "number": "007 1e3 true null",
}


def tag_names(template_text: str) -> tuple[str, ...]:
    """Of the markup in a chat template or a prompt, and then of the formats that most parsers look for."""
    known = "".join([THINK.close, *(form.tail + form.value_end for form in FORMATS.values())])
    return tuple(dict.fromkeys(_CLOSING_TAG.findall(template_text + known)))[:_MOST_TAGS]


def phrase(kind: str | None, tags: Sequence[str], chance: random.Random) -> str:
    """A few fresh words, with text of this kind in their middle."""
    first, second, third, fourth = chance.sample(NOUNS, 4)
    if kind in ("closing-tags", "opening-tags"):
        slash = "/" if kind == "closing-tags" else ""
        middle = " ".join(f"<{slash}{name}>" for name in chance.sample(tags, len(tags)))
    else:
        middle = _FIXED[kind] if kind else "and the"
    # The gap varies, so that the text meets the tokenizer at a word's start and inside one.
    return f"{first} {second}{chance.choice((' ', '')) if kind else ' '}{middle} {third} {fourth}"
