"""Whether a reply is equivalent to its control. `near_ties` says whether rounding explains a difference."""

import json
from collections.abc import Sequence

from assay.oracles.checks import RIGHT, Wrong
from assay.records import Reply, ToolCall, excerpt

_QUOTED_BEFORE, _QUOTED_IN_ALL = 16, 48  # characters
# A near tie sends a reply another way. One that is this long does not rejoin its control for its last words.
_TELLING_WORDS, _LAST_WORDS = 6, 3


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(first, second, strict=False)
    return next((n for n, (one, other) in enumerate(pairs) if one != other), min(len(first), len(second)))


def quote_difference(got: str, wanted: str) -> str:
    """Both texts, from just before their first difference."""
    start = max(0, shared_length(got, wanted) - _QUOTED_BEFORE)
    return f"{excerpt(got[start:], _QUOTED_IN_ALL)}, not {excerpt(wanted[start:], _QUOTED_IN_ALL)}"


def trimmed(text: str) -> str:
    """Servers may trim the ends, and a stream holds back a character that the limit cut in two."""
    return text.strip().rstrip("\ufffd").rstrip()


def same_text(streamed: Reply, whole: Reply) -> Wrong | None:
    """A stream has the reasoning, the content and the ending of the whole reply."""
    for name, got, wanted in (
        ("reasoning", trimmed(streamed.reasoning_field), trimmed(whole.reasoning_field)),
        ("content", trimmed(streamed.content), trimmed(whole.content)),
    ):
        if got != wanted:
            symptom = f"{name}-tail" if wanted.startswith(got) else name
            return Wrong(f"the streamed {name} is {quote_difference(got, wanted)}", symptom)
    if streamed.ending is not whole.ending:
        endings = f"{streamed.finish_reason!r}, and the whole reply with {whole.finish_reason!r}"
        return Wrong(f"the stream ends with {endings}", "finish-reason")
    return RIGHT


def same_tokens(reply: Reply, control: Reply) -> bool:
    """Whether the model is known to have written the same, so that the server made any difference."""
    if reply.token_ids and reply.token_ids == control.token_ids:
        return True
    tokens = control.usage.completion_tokens
    if not tokens or tokens != reply.usage.completion_tokens:
        return False
    # As many tokens and the same last words, yet words missing or doubled.
    short, long = sorted((f"{r.reasoning_field} {r.content}".split() for r in (reply, control)), key=len)
    if not _TELLING_WORDS <= len(short) < len(long) or short[-_LAST_WORDS:] != long[-_LAST_WORDS:]:
        return False
    rest = iter(long)
    return all(word in rest for word in short)


def whole_text(reply: Reply) -> str:
    """Reasoning, answer and tool calls, to compare as one. A call's id is random, so it is left out."""
    return reply.reasoning + reply.answer + "".join(map(_call_text, reply.tool_calls))


def _call_text(call: ToolCall) -> str:
    """Parsers differ in how they space and order JSON, which no client sees."""
    try:
        arguments = json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return f"\n{call.name}({arguments})"
