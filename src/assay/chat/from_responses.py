"""A request of OpenAI's Responses API as the chat request that means the same."""

from typing import Any

Fields = dict[str, Any]
BAD_SHAPE = (LookupError, TypeError, ValueError, AttributeError)
LOGPROBS = "message.output_text.logprobs"  # in `include`
_RENAMED = ("input", "instructions", "max_output_tokens", "reasoning", "text", "include", "store")


def chat_of_responses(body: Fields) -> Fields:
    """Other fields pass as they are. A bad shape raises one of `BAD_SHAPE`."""
    chat = {name: value for name, value in body.items() if name not in _RENAMED}
    given = body["input"]
    turns = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        _add_item(turns, item)
    chat |= {"messages": turns, "max_tokens": body.get("max_output_tokens")}
    if body.get("tools"):
        chat["tools"] = [_tool(tool) for tool in body["tools"]]
    if isinstance(body.get("tool_choice"), dict):
        chat["tool_choice"] = {"type": "function", "function": {"name": body["tool_choice"]["name"]}}
    if effort := (body.get("reasoning") or {}).get("effort"):
        chat["reasoning_effort"] = effort
    if form := (body.get("text") or {}).get("format"):
        named = {name: value for name, value in form.items() if name != "type"}
        chat["response_format"] = {"type": form["type"]} | ({"json_schema": named} if named else {})
    if LOGPROBS in (body.get("include") or ()):
        chat["logprobs"] = True
    return chat


def _add_item(turns: list[Fields], item: Fields) -> None:
    """An assistant's reasoning, text and calls are separate items, and one turn."""
    kind, last = item.get("type", "message"), turns[-1] if turns else {}
    only_thought = "reasoning" in last and not (last["content"] or "tool_calls" in last)
    if kind == "function_call_output":
        turns.append({"role": "tool", "content": _content(item["output"]), "tool_call_id": item["call_id"]})
    elif kind == "reasoning":
        thought = "".join(part["text"] for part in item.get("content") or item["summary"])
        turns.append({"role": "assistant", "content": "", "reasoning_content": thought, "reasoning": thought})
    elif kind == "function_call":
        if last.get("role") != "assistant":
            turns.append({"role": "assistant", "content": ""})
        function = {"name": item["name"], "arguments": item["arguments"]}
        call = {"id": item["call_id"], "type": "function", "function": function}
        turns[-1].setdefault("tool_calls", []).append(call)
    elif kind != "message":
        raise ValueError(f"an item of type {kind!r} has no form in a chat")
    elif item["role"] == "assistant" and only_thought:
        last["content"] = _content(item["content"])
    else:
        turns.append({"role": item["role"], "content": _content(item["content"])})


def _content(parts: str | list[Fields]) -> str | list[Fields]:
    return parts if isinstance(parts, str) else [_part(part) for part in parts]


def _part(part: Fields) -> Fields:
    if part["type"] in ("input_text", "output_text"):
        return {"type": "text", "text": part["text"]}
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part


def _tool(tool: Fields) -> Fields:
    if tool["type"] != "function":
        raise ValueError(f"a tool of type {tool['type']!r} has no form in a chat")
    function = {"name": tool["name"], "description": tool.get("description") or ""}
    function |= {"parameters": tool.get("parameters") or {}} | (
        {"strict": True} if tool.get("strict") else {}
    )
    return {"type": "function", "function": function}
