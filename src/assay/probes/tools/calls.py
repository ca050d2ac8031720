"""Holds the calls of a reply to those that were dictated, and a stream's to the whole reply's."""

from msgspec.structs import replace

from assay.chat.json_text import canonical, is_json_object, load
from assay.chat.written_calls import MARKUP, Call, holds_exactly
from assay.oracles.calls import call_left_as_text
from assay.oracles.checks import RIGHT, Wrong
from assay.oracles.equivalence import quote_difference, same_text, trimmed
from assay.records import Ending, Reply, excerpt


def parsed(reply: Reply) -> list[Call] | None:
    """None if some call's arguments are not one JSON object."""
    if not all(is_json_object(call.arguments) for call in reply.tool_calls):
        return None
    return [(call.name, load(call.arguments)) for call in reply.tool_calls]


def dictation(reply: Reply) -> list[Call]:
    return list(reply.tags.get("calls", ()))


def as_dictated(reply: Reply) -> bool:
    return bool(dictation(reply)) and canonical(parsed(reply)) == canonical(dictation(reply))


def shown(reply: Reply) -> str:
    calls = parsed(reply)
    if calls is None:
        return " ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls)
    return written(calls)


def written(calls: list[Call]) -> str:
    return " ".join(f"{name}({canonical(arguments)})" for name, arguments in calls) or "no call"


def left_as_text(reply: Reply) -> bool:
    """A dictation shows this in any format, and shows that stray markup is the parser's."""
    if as_dictated(reply):
        return bool(MARKUP.search(reply.answer))
    return holds_exactly(reply.answer, dictation(reply)) or call_left_as_text(reply)


def same_calls(stream: Reply, whole: Reply) -> Wrong | None:
    """Servers rightly differ on what to stream of a call that is cut short or malformed."""
    if not whole.tool_calls:
        if as_dictated(stream):
            return Wrong(f"the stream has {shown(stream)}, and the whole reply no call", "call-count")
        plain = not stream.tool_calls and not MARKUP.search(whole.content) and whole.ending is Ending.STOP
        return same_text(stream, whole) if plain else RIGHT
    if whole.ending is Ending.LIMIT or parsed(whole) is None or left_as_text(stream):
        return RIGHT
    if parsed(stream) is None:
        joined = excerpt(shown(stream), 120)
        return Wrong(f"the streamed arguments do not join into JSON objects: {joined}", "not-json")
    if shown(stream) != shown(whole):
        symptom = "arguments" if len(stream.tool_calls) == len(whole.tool_calls) else "call-count"
        return Wrong(f"the stream has {quote_difference(shown(stream), shown(whole))}", symptom)
    # Some servers drop what follows a call from the whole reply only.
    if trimmed(stream.content).startswith(trimmed(whole.content)):
        stream = replace(stream, content=whole.content)
    return same_text(stream, whole)
