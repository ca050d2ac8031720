"""Finds tool calls in text that a model wrote, when its format is not known."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from assay.chat.json_text import canonical, is_json_object, json_objects, load
from assay.chat.parsers.formats import FORMATS
from assay.chat.parsers.output import parse_output
from assay.chat.reasoning import split_reasoning

Call = tuple[str, Any]  # a name, and its arguments
MARKUP = re.compile(
    r"</?(?:\w+:)?tool_call>|<function=|</parameter>|</?arg_(?:key|value)>|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<[|｜]tool[_▁]calls?[_▁]|to=functions\.|<\|START_ACTION\|>"
)
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"  # Every format that has a parser here uses these tags.
_MAX_SCANNED_CHARACTERS = 20_000  # Seeking JSON at every brace is quadratic at worst.
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def ends_in_call(text: str, names: Collection[str]) -> bool:
    """Whether the last thing in the text is a well-formed call to one of these tools."""
    text = text[-_MAX_SCANNED_CHARACTERS:]
    if not text.endswith((">", "}", "]")):
        return False
    if _OPEN in text:
        return _parses_as_call(text[text.rfind(_OPEN) :], names)
    if markup := MARKUP.search(text):
        # A format with no parser here: it must name a tool, and hold JSON or close its tag.
        call = text[markup.start() :]
        complete = call.endswith("tool_call>") or next(json_objects(call), None) is not None
        return complete and any(name in call for name in names)
    last = (value for value, end in json_objects(text) if text[end:].strip() in ("", "]"))
    return any(_names_a_tool(value, names) and value.keys() & {"arguments", "parameters"} for value in last)


def _names_a_tool(call: dict[str, Any], names: Collection[str]) -> bool:
    return isinstance(call.get("name"), str) and call["name"] in names


def _parses_as_call(text: str, names: Collection[str]) -> bool:
    for tool_format in FORMATS.values():
        output = parse_output(text, tool_format=tool_format, truncated=True)
        usable = all(call.name in names and is_json_object(call.arguments) for call in output.calls)
        if output.calls and usable and not output.content.strip():
            return True
    return False


def holds_json_calls(text: str, names: Collection[str]) -> bool:
    """Whether the text has call tags, and each holds a well-formed JSON call to one of these tools."""
    bodies = re.findall(f"{_OPEN}(.*?){_CLOSE}", text[:_MAX_SCANNED_CHARACTERS], re.DOTALL)
    if not bodies or len(bodies) != text.count(_OPEN) or not all(map(is_json_object, bodies)):
        return False
    calls = map(load, bodies)
    return all(_names_a_tool(call, names) and isinstance(call.get("arguments"), dict) for call in calls)


def holds_exactly(text: str, calls: list[Call]) -> bool:
    """Whether raw output holds just these calls, in a format with a parser here or with JSON arguments."""
    text = split_reasoning(text, opened=True)[1] or text
    if not calls or not MARKUP.search(text) or len(text) > _MAX_SCANNED_CHARACTERS:
        return False
    if _OPEN not in text:
        found = {canonical(value) for value, _ in json_objects(text)}
        return all(name in text and canonical(arguments) in found for name, arguments in calls)
    if not len(calls) == text.count(_OPEN) == text.count(_CLOSE):
        return False
    return canonical(calls) in map(canonical, _readings(text, calls))


def _readings(text: str, expected: list[Call]) -> Iterator[list[Call]]:
    """The calls that each format finds. Those that write values bare need the types of the expected ones."""
    tools = []
    for name, arguments in expected:
        properties = {key: {"type": _TYPES[type(value)]} for key, value in arguments.items()}
        tools.append({"function": {"name": name, "parameters": {"properties": properties}}})
    for tool_format in FORMATS.values():
        found = parse_output(text, tool_format=tool_format, tools=tools).calls
        yield [(call.name, _first_object(call.arguments)) for call in found]


def _first_object(text: str) -> Any:
    return next((value for value, _ in json_objects(text)), None)
