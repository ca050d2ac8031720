"""Reads the calls in a reply: those that the server parsed, and those that the model wrote."""

import json
import re
from typing import Any

from msgspec.structs import replace

from assay.chat.reasoning import split_reasoning
from assay.oracles.calls import MARKUP, MAX_SCANNED_CHARACTERS, json_objects
from assay.probes.framework.schemas import load
from assay.probes.framework.twins import parting, text_differs, trimmed
from assay.probes.tools.cases import Call
from assay.records import Reply, excerpt


def canonical(value: Any) -> str:
    """Equal for equal JSON. Python alone holds 0 equal to False."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def parsed(reply: Reply) -> list[Call] | None:
    """None if some call's arguments are not one JSON object."""
    try:
        calls = [(call.name, load(call.arguments)) for call in reply.tool_calls]
    except ValueError:
        return None
    return calls if all(isinstance(arguments, dict) for _, arguments in calls) else None


def as_dictated(reply: Reply) -> bool:
    return "calls" in reply.tags and canonical(parsed(reply)) == canonical(reply.tags["calls"])


def shown(reply: Reply) -> str:
    calls = parsed(reply)
    if calls is None:
        return " ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls)
    return written(calls)


def written(calls: list[Call]) -> str:
    return " ".join(f"{name}({canonical(arguments)})" for name, arguments in calls) or "no call"


def holds_dictated(text: str, calls: list[Call]) -> bool:
    """Whether raw output holds just these calls, in a format with a parser here or with JSON arguments."""
    from assay.chat.parsers.formats import FORMATS
    from assay.chat.parsers.output import parse_output

    text = split_reasoning(text, opened=True)[1] or text
    if not calls or not MARKUP.search(text) or len(text) > MAX_SCANNED_CHARACTERS:
        return False
    if "<tool_call>" not in text:
        found = {canonical(value) for value, _ in json_objects(text)}
        return all(name in text and canonical(arguments) in found for name, arguments in calls)
    if not len(calls) == text.count("<tool_call>") == text.count("</tool_call>"):
        return False
    tools = [{"function": {"name": name, "parameters": _types(arguments)}} for name, arguments in calls]
    readings = (parse_output(text, tool_format=form, tools=tools).calls for form in FORMATS.values())
    return any(
        canonical([(call.name, _first_object(call.arguments)) for call in reading]) == canonical(calls)
        for reading in readings
    )


def _first_object(text: str) -> Any:
    return next((value for value, _ in json_objects(text)), None)


def _types(arguments: dict[str, Any]) -> dict[str, Any]:
    names = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
    return {"properties": {key: {"type": names[type(value)]} for key, value in arguments.items()}}


def left_as_text(reply: Reply) -> bool:
    """A well-formed call sits in the answer. A malformed one is the model's doing."""
    return bool(MARKUP.search(reply.answer)) if as_dictated(reply) else _holds_call(reply.answer, reply)


def only_thought(reply: Reply) -> bool:
    return bool(reply.reasoning.strip()) and not reply.answer.strip() and not reply.tool_calls


def _holds_call(text: str, reply: Reply) -> bool:
    if holds_dictated(text, reply.tags.get("calls", [])):
        return True
    offered = [tool["function"]["name"] for tool in (reply.request.body or {}).get("tools", ())]
    bodies = re.findall(r"<tool_call>(.*?)</tool_call>", text[:MAX_SCANNED_CHARACTERS], re.DOTALL)
    return 0 < len(bodies) == text.count("<tool_call>") and all(_is_call(body, offered) for body in bodies)


def _is_call(body: str, offered: list[str]) -> bool:
    try:
        call = load(body)
    except ValueError:
        return False
    return isinstance(call, dict) and call.get("name") in offered and isinstance(call.get("arguments"), dict)


def calls_differ(reply: Reply, whole: Reply) -> str | None:
    """Servers rightly differ on what to stream of a call that is cut short or malformed."""
    wanted = parsed(whole)
    if not whole.tool_calls:
        if as_dictated(reply):
            return f"the stream has {shown(reply)}, and the whole reply no call"
        plain = not reply.tool_calls and not MARKUP.search(whole.content) and whole.finish_reason == "stop"
        return text_differs(reply, whole) if plain else None
    if whole.finish_reason == "length" or wanted is None or left_as_text(reply):
        return None
    if canonical(parsed(reply)) != canonical(wanted):
        if parsed(reply) is None:
            return f"the streamed arguments do not join into JSON objects: {excerpt(shown(reply), 120)}"
        return f"the stream has {parting(shown(reply), shown(whole))}"
    # Some servers drop what follows a call from the whole reply only.
    if trimmed(reply.content).startswith(trimmed(whole.content)):
        reply = replace(reply, content=whole.content)
    return text_differs(reply, whole)
