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
        answer = searched_text(choice)
        lost = " and ".join(code for code in codes or reply.tags["codes"] if unformatted(code) not in answer)
        if lost:
            planted = textwrap.shorten(lost, _SHOWN_CHARACTERS, placeholder="…")
            return Wrong(f"{planted} was planted, and the answer is {excerpt(choice.answer.strip(), 50)}")
    return RIGHT


def searched_text(reply: Reply) -> str:
    """Where a known answer may stand: in the answer, or in the arguments of its calls."""
    return unformatted(reply.answer + "".join(call.arguments for call in reply.tool_calls))


def unformatted(text: str) -> str:
    return re.sub(r"[\s,*`-]", "", text)
