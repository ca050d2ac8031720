"""The tools on offer, the calls dictated to the model, and the user's own tools."""

import json
from collections import Counter
from typing import Any

from assay.errors import InputError
from assay.probes.framework.schemas import Schema, check_schema, closed_object, one_of, read_items
from assay.userfiles import fold_keys

Tool = dict[str, Any]
Call = tuple[str, Any]  # a name, and its arguments
_TEXT: Schema = {"type": "string"}
_WORDS = ("brook", "field", "stone", "maple", "gate", "mill", "well", "bell")
_PADDED = "    if x:  y    "
_ESCAPED = 'say "hi"\\n\nC:\\tmp <b>é界</b> {'


def tool(name: str, description: str, parameters: Schema, strict: bool = False) -> Tool:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def _needing(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


# One list for every case, so that a prefix cache pays for it once.
OFFERED = [
    tool("get_weather", "Weather in a city.", _needing("city", city=_TEXT)),
    tool(
        "save_note",
        "Saves a note.",
        _needing(
            "title", "body", title=_TEXT, body=_TEXT, folder=_TEXT, tags={"type": "array", "items": _TEXT}
        ),
    ),
    tool(
        "set_alarm",
        "Sets an alarm.",
        _needing(
            "hour",
            hour={"type": "integer"},
            gain={"type": "number"},
            on={"type": "boolean"},
            at={"type": "object"},
        ),
    ),
    tool("get_time", "The time now.", _needing()),
]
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
    return tool(name, "Does as its name says.", closed_object(**properties), strict=True)


def replay(result: str, reasoning: str | None = None) -> list[dict[str, Any]]:
    # Mistral's templates take only ids of nine letters and digits.
    function = {"name": "get_weather", "arguments": '{"city": "Lisbon"}'}
    return [
        {"role": "user", "content": "Get the weather in Lisbon, then tell me the station code."},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "call00001", "type": "function", "function": function}],
        }
        | ({"reasoning_content": reasoning} if reasoning else {}),
        {"role": "tool", "tool_call_id": "call00001", "content": result},
    ]


def read_tools(path: str) -> list[Tool]:
    tools = read_items(path, "tool", _entry)
    [(name, times)] = Counter(tool["function"]["name"] for tool in tools).most_common(1)
    if times > 1:
        raise InputError(f"{path} has two tools named {name!r}. Rename or remove one.")
    return tools


def _entry(value: Any) -> list[Tool]:
    """An OpenAI tool, a bare function, an Anthropic or MCP tool, or a list of them under `tools`."""
    if not isinstance(value, dict):
        raise ValueError("a tool must be a JSON object")
    row = fold_keys(value)
    if isinstance(row.get("tools"), list):
        return [found for listed in row["tools"] for found in _entry(listed)]
    function = fold_keys(row["function"]) if isinstance(row.get("function"), dict) else row
    name = function.get("name")
    if not isinstance(name, str) or not name.strip():
        raise ValueError("it has no name")
    given = (function[key] for key in ("parameters", "input_schema", "inputschema") if function.get(key))
    parameters = check_schema(next(given, _needing()))
    return [tool(name, str(function.get("description") or ""), parameters, function.get("strict") is True)]
