"""The tools on offer, and the calls that are dictated to the model."""

import json

from assay.asks import Schema, Tool, ToolCall, Turn
from assay.chat.written_calls import Call
from assay.oracles.schemas import closed_object, one_of
from assay.schemafiles import read_tools as read_tools

_TEXT: Schema = {"type": "string"}
_WORDS = ("brook", "field", "stone", "maple", "gate", "mill", "well", "bell")
_PADDED = "    if x:  y    "
_ESCAPED = 'say "hi"\\n\nC:\\tmp <b>é界</b> {'


def _tool(name: str, description: str, *required: str, **properties: Schema) -> Tool:
    return Tool(name, description, {"type": "object", "properties": properties, "required": list(required)})


_NOTE = {"title": _TEXT, "body": _TEXT, "folder": _TEXT, "tags": {"type": "array", "items": _TEXT}}
_ALARM = {"hour": "integer", "gain": "number", "on": "boolean", "at": "object"}
# One list for every case, so that a prefix cache pays for it once.
OFFERED = (
    _tool("get_weather", "Weather in a city.", "city", city=_TEXT),
    _tool("save_note", "Saves a note.", "title", "body", **_NOTE),
    _tool("set_alarm", "Sets an alarm.", "hour", **{key: {"type": kind} for key, kind in _ALARM.items()}),
    _tool("get_time", "The time now."),
)
DICTATED: dict[str, list[Call]] = {
    "simple": [("get_weather", {"city": "Lisbon"})],
    "optional": [("save_note", {"title": "plan", "body": "buy tea", "folder": "home", "tags": ["a", "b c"]})],
    "padded": [("save_note", {"title": "007", "body": _PADDED})],
    "escaped": [("save_note", {"title": "true", "body": _ESCAPED, "folder": "", "tags": []})],
    "typed": [("set_alarm", {"hour": 0, "gain": -2.5, "on": False, "at": {"room": [1, {"b": None}]}})],
    "empty": [("get_time", {})],
    "parallel": [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Lima"}), ("get_time", {})],
}
# A strict schema leaves only these arguments, so they hold whatever the model.
FORCED: dict[str, Call] = {
    "padded": ("save_text", {"id": "007", "text": _PADDED}),
    "escaped": ("save_text", {"text": _ESCAPED, "tags": ["b c"]}),
    "empty": ("ring_bell", {}),
}


def varied(number: int) -> list[Call]:
    """One of any number of short, plain calls. They are the same in every run, so that saved runs pair."""
    word, other = _WORDS[number % len(_WORDS)], _WORDS[number // len(_WORDS) % len(_WORDS)]
    calls: tuple[Call, ...] = (
        ("get_weather", {"city": f"{word.title()}{other}"}),
        ("save_note", {"title": word, "body": f"order {number + 2} {other}s"}),
        ("set_alarm", {"hour": number // 3 % 24, "on": number % 2 == 0}),
    )
    return [calls[number % len(calls)]]


def dictate(calls: list[Call]) -> str:
    return "\n".join(
        f"Call {name} with exactly these arguments: {json.dumps(arguments, ensure_ascii=False)}"
        for name, arguments in calls
    )


def forcing(call: Call) -> Tool:
    name, arguments = call
    properties = {
        key: one_of(value)
        if isinstance(value, str)
        else {"type": "array", "items": one_of(*value), "minItems": 1, "maxItems": 1}
        for key, value in arguments.items()
    }
    return Tool(name, "Does as its name says.", closed_object(**properties), strict=True)


def replay(result: str, reasoning: str | None) -> tuple[Turn, ...]:
    # Mistral's templates take only ids of nine letters and digits.
    call = ToolCall("call00001", "get_weather", '{"city": "Lisbon"}')
    return (
        Turn("user", "Get the weather in Lisbon, then tell me the station code."),
        Turn("assistant", "", reasoning, (call,)),
        Turn("tool", result, answers_call=call.id),
    )
