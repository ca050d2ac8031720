"""A chat body as a request of OpenAI's Responses API."""

from collections.abc import Iterator

from assay.chat.from_responses import LOGPROBS
from assay.client.protocols.translation import (
    Fields,
    Inexpressible,
    check_turn,
    pop_limit,
    pop_thinking_switch,
    reasoning_of,
)


def write(chat: Fields) -> Fields:
    """Raises Inexpressible. A field that it does not know stays as it is."""
    body: Fields = {"store": False} | chat  # Else a hosted API keeps every request.
    turns = list(body.pop("messages"))
    for turn in turns:
        check_turn(turn)
    if len(turns) > 1 and turns[0]["role"] == "system" and _is_plain_text(turns[0]["content"]):
        body["instructions"] = turns.pop(0)["content"]
    body["input"] = [item for place, turn in enumerate(turns) for item in _items(turn, place)]
    body["max_output_tokens"] = pop_limit(body)
    if "tools" in body:  # A tool that does not say is strict here, and not in a chat.
        body["tools"] = [{"type": "function", "strict": False} | tool["function"] for tool in body["tools"]]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = {"type": "function", "name": body["tool_choice"]["function"]["name"]}
    if form := body.pop("response_format", None):
        body["text"] = {"format": {"type": form["type"]} | form.get("json_schema", {})}
    if body.pop("logprobs", None):
        body["include"] = [LOGPROBS]
    switch, effort = pop_thinking_switch(body), body.pop("reasoning_effort", None)
    if switch:
        raise Inexpressible("switch that turns reasoning on")
    if effort or switch is False:
        body["reasoning"] = {"effort": effort or "none"}
    return body


def _is_plain_text(content: object) -> bool:
    return isinstance(content, str) and bool(content)


def _items(turn: Fields, place: int) -> Iterator[Fields]:
    role, content, calls = turn["role"], turn.get("content") or "", turn.get("tool_calls") or ()
    if role == "tool":
        output = _content(content, role)
        yield {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": output}
        return
    if thought := reasoning_of(turn):
        parts = [{"type": "reasoning_text", "text": thought}]
        yield {"type": "reasoning", "id": f"rs_{place}", "summary": [], "content": parts}
    if content or not calls:
        yield {"type": "message", "role": role, "content": _content(content, role)}
    for call in calls:
        function = {name: call["function"][name] for name in ("name", "arguments")}
        yield {"type": "function_call", "call_id": call["id"]} | function


def _content(parts: str | list[Fields], role: str) -> str | list[Fields]:
    if isinstance(parts, str):
        return parts
    if role == "assistant":  # Its parts are valid only beside an id that the server gave.
        return "".join(part["text"] for part in parts)
    return [_part(part) for part in parts]


def _part(part: Fields) -> Fields:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] != "image_url":
        raise Inexpressible(f"content of type {part['type']}")
    image = part["image_url"]
    return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
