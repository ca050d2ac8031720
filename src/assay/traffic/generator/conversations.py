"""Puts one fact into any place of a conversation that can hold text."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

from assay.asks import Schema, closed_object
from assay.records import Content, Tool, ToolCall, Turn

_CALL_IDS = ("Ab3dE6gH9", "Zy8xW5vU2")  # Mistral's templates want nine letters and digits.
_GREETING = (Turn("user", "Hello."), Turn("assistant", "Hello. How can I help?"))
_BE_BRIEF = "Be brief."
_ASIDE = "It rained today."
# What a client sends back when it appends the message of a reply as its library gave it.
_EMPTY_FIELDS: dict[str, object] = {"tool_calls": [], "function_call": None, "refusal": None}
DEFINITION_PLACES = ("tool-description", "parameter-description", "nested-enum")
TOOL_PLACES = (
    "tool-result",
    "second-tool-result",
    "last-tool-result",
    "call-arguments",
    "call-text",
    *DEFINITION_PLACES,
)


def lookup_tool(place: str | None, fact: str) -> Tool:
    """No task calls it."""
    topic = {"type": "string", "description": fact if place == "parameter-description" else "Its topic."}
    members: dict[str, Schema] = {"topic": topic}
    if place == "nested-enum":
        members["filter"] = closed_object(label={"type": "string", "enum": [fact]})
    parameters = {"type": "object", "properties": members, "required": ["topic"]}
    return Tool(
        "fetch_memo", f"Gets a memo. {fact}" if place == "tool-description" else "Gets a memo.", parameters
    )


def spare_tools(count: int) -> tuple[Tool, ...]:
    return tuple(Tool(f"job_{n:03d}", "Runs it.", {"type": "object", "properties": {}}) for n in range(count))


def conversation(
    place: str | None, form: str | None, fact: str, question: str, history: Sequence[str] = ()
) -> tuple[Turn, ...]:
    """With no place, the question already holds the fact. `history` is said in turns, between the two."""
    held = _in_form(fact, form)
    asked = Turn("user", _in_form(question, form) if place is None else question)
    if place == "prefill":
        return (asked, Turn("assistant", held))
    earlier = {
        "system": (Turn("system", held),),
        "developer": (Turn("developer", held),),
        "first-system": (Turn("system", held), Turn("system", _BE_BRIEF)),
        "second-system": (Turn("system", _BE_BRIEF), Turn("system", held)),
        "late-system": (*_GREETING, Turn("system", held)),
        "late-developer": (Turn("system", _BE_BRIEF), *_GREETING, Turn("developer", held)),
        "earlier-user": (Turn("user", held), Turn("assistant", "Noted.")),
        "named-user": (Turn("user", held, extra={"name": "ada"}), Turn("assistant", "Noted.")),
        "doubled-user": (Turn("user", held),),
        "assistant": (Turn("user", "Tell me something."), Turn("assistant", held)),
        "replayed-assistant": (_GREETING[0], Turn("assistant", held, extra=_EMPTY_FIELDS)),
        "first-assistant": (Turn("assistant", held),),
        "tool-result": _tool_round(results=(held,)),
        "second-tool-result": _tool_round(results=(_ASIDE, held)),
        "call-arguments": _tool_round(topic=fact),
        "call-text": _tool_round(said=held),
    }.get(place or "", ())
    later = {
        "last-system": (Turn("system", held),),
        "last-developer": (Turn("developer", held),),
        "last-tool-result": _tool_round(results=(held,))[1:-1],
    }.get(place or "", ())
    between = map(Turn, ("user", "assistant") * (len(history) // 2), history)
    turns = (*earlier, *between, asked, *later)
    return tuple(map(_as_one_part, turns)) if form == "one-part" else turns


def with_pictures(turns: tuple[Turn, ...], where: str, first: Content, second: Content) -> tuple[Turn, ...]:
    """Only a user's turn may hold a picture."""
    place = max(place for place, turn in enumerate(turns) if turn.role == "user")
    asked = turns[place]
    text = asked.content if isinstance(asked.content, tuple) else (Content(asked.text),)
    if where == "earlier-turn":
        changed: tuple[Turn, ...] = (Turn("user", (first,)), Turn("assistant", "I see it."), asked)
    else:
        pieces = {"before-text": (first, *text), "after-text": (*text, first), "two": (first, *text, second)}
        changed = (replace(asked, content=pieces[where]),)
    return (*turns[:place], *changed, *turns[place + 1 :])


_Text = str | tuple[Content, ...]


def _in_form(text: str, form: str | None) -> _Text:
    parts = {"first-of-parts": (text, ""), "last-of-parts": (f"{_ASIDE}\n\n", text)}.get(form or "")
    if parts is None:
        return text
    return tuple(Content(part or "\n") for part in parts)


def _as_one_part(turn: Turn) -> Turn:
    return replace(turn, content=(Content(turn.content),)) if isinstance(turn.content, str) else turn


def _tool_round(
    results: tuple[_Text, ...] = (_ASIDE,), topic: str = "weather", said: _Text | None = None
) -> tuple[Turn, ...]:
    ids = _CALL_IDS[: len(results)]
    calls = tuple(ToolCall(call_id, "fetch_memo", json.dumps({"topic": topic})) for call_id in ids)
    answers = (
        Turn("tool", result, answers_call=call_id) for call_id, result in zip(ids, results, strict=True)
    )
    return (
        Turn("user", "Get my memos."),
        Turn("assistant", said, tool_calls=calls),
        *answers,
        Turn("assistant", "I have them."),
    )
