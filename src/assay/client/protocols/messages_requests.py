"""A chat body as a request of Anthropic's Messages API."""

import json
import re

from assay.chat.json_text import is_json_object
from assay.client.protocols.translation import (
    Fields,
    Inexpressible,
    check_turn,
    pop_limit,
    pop_thinking_switch,
    reasoning_of,
)

_LEAST_THINKING_BUDGET = 1024
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


def write(chat: Fields) -> Fields:
    """Raises Inexpressible. A field that it does not know stays as it is."""
    body = dict(chat)
    turns = list(body["messages"])
    if turns and turns[0]["role"] == "system":
        check_turn(turns[0])
        body["system"] = _content(turns.pop(0)["content"])
    body |= {"messages": _messages(turns), "max_tokens": pop_limit(body)}
    if stop := body.pop("stop", None):
        body["stop_sequences"] = stop if isinstance(stop, list) else [stop]
    if "tools" in body:
        body["tools"] = [_tool(tool["function"]) for tool in body["tools"]]
    choice, parallel = body.pop("tool_choice", None), body.pop("parallel_tool_calls", True)
    if choice or not parallel:
        body["tool_choice"] = _tool_choice(choice or "auto", parallel)
    switch, effort = pop_thinking_switch(body), body.pop("reasoning_effort", None)
    if switch is not None or effort == "none":
        body["thinking"] = _thinking(bool(switch), body["max_tokens"] or 0)
    output = _format(body.pop("response_format", None))
    if effort not in (None, "none"):
        output["effort"] = effort
    return body | ({"output_config": output} if output else {})


def _messages(turns: list[Fields]) -> list[Fields]:
    """The results of one turn's calls share one message of the user's."""
    messages: list[Fields] = []
    for place, turn in enumerate(turns):
        check_turn(turn)
        if turn["role"] == "tool":
            if not place or turns[place - 1]["role"] != "tool":
                messages.append({"role": "user", "content": []})
            result = {"tool_use_id": turn["tool_call_id"], "content": _content(turn["content"])}
            messages[-1]["content"].append({"type": "tool_result"} | result)
        elif turn["role"] in ("user", "assistant"):
            messages.append({"role": turn["role"], "content": _said(turn)})
        else:
            raise Inexpressible(f"{turn['role']} turn within a conversation")
    return messages


def _said(turn: Fields) -> str | list[Fields]:
    content, thought = _content(turn.get("content") or ""), reasoning_of(turn)
    calls = [_call(call) for call in turn.get("tool_calls") or ()]
    if not (thought or calls):
        return content
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content else []
    thinking = [{"type": "thinking", "thinking": thought, "signature": ""}] if thought else []
    return [*thinking, *content, *calls]


def _content(parts: str | list[Fields]) -> str | list[Fields]:
    return parts if isinstance(parts, str) else [_block(part) for part in parts]


def _block(part: Fields) -> Fields:
    if part["type"] == "text":
        return part
    if part["type"] != "image_url":
        raise Inexpressible(f"content of type {part['type']}")
    url = part["image_url"]["url"]
    if inline := _DATA_URL.fullmatch(url):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[1], "data": inline[2]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _call(call: Fields) -> Fields:
    function = call["function"]
    if not is_json_object(function["arguments"]):
        raise Inexpressible("call whose arguments are not a JSON object")
    arguments = json.loads(function["arguments"])
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}


def _tool(function: Fields) -> Fields:
    kept = {name: function[name] for name in ("name", "description", "strict") if name in function}
    return kept | {"input_schema": function.get("parameters") or {"type": "object"}}


def _tool_choice(choice: str | Fields, parallel: bool) -> Fields:
    single = {} if parallel or choice == "none" else {"disable_parallel_tool_use": True}
    if isinstance(choice, str):
        return {"type": _CHOICES[choice], **single}
    return {"type": "tool", "name": choice["function"]["name"], **single}


def _thinking(on: bool, limit: int) -> Fields:
    """More servers know `enabled`, but it needs a budget that is under the limit."""
    if not on:
        return {"type": "disabled"}
    if limit > _LEAST_THINKING_BUDGET:
        return {"type": "enabled", "budget_tokens": limit - 1}
    return {"type": "adaptive"}


def _format(form: Fields | None) -> Fields:
    if form is None or form["type"] == "text":
        return {}
    if form["type"] != "json_schema":
        raise Inexpressible("JSON mode without a schema")
    return {"format": {"type": "json_schema", "schema": form["json_schema"]["schema"]}}
