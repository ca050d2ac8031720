"""Judges a reply by an answer that was planted in its prompt."""

import re
import textwrap
from collections.abc import Sequence

from assay.oracles.checks import RIGHT, Wrong
from assay.records import Reply, excerpt

_SHOWN_CHARACTERS = 80


def missed(reply: Reply, codes: Sequence[str] = ()) -> Wrong | None:
    """Why an answer, with its calls' arguments, does not hold all `codes`: by default, the tag `codes`."""
    for choice in reply.each_choice:
        answer = unformatted(choice.answer + "".join(call.arguments for call in choice.tool_calls))
        lost = " and ".join(code for code in codes or reply.tags["codes"] if unformatted(code) not in answer)
        if lost:
            planted = textwrap.shorten(lost, _SHOWN_CHARACTERS, placeholder="…")
            return Wrong(f"{planted} was planted, and the answer is {excerpt(choice.answer.strip(), 50)}")
    return RIGHT


def unformatted(text: str) -> str:
    return re.sub(r"[\s,*`-]", "", text)
