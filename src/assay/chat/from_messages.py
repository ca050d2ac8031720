"""A request of Anthropic's Messages API as the chat request that means the same."""

import json
from typing import Any

Fields = dict[str, Any]
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_RENAMED = ("system", "stop_sequences", "tool_choice", "thinking", "output_config", "metadata")


def chat_of_messages(body: Fields) -> Fields:
    """Other fields pass as they are. A bad shape raises one of `assay.chat.from_responses.BAD_SHAPE`."""
    chat = {name: value for name, value in body.items() if name not in _RENAMED}
    system = [{"role": "system", "content": _content(body["system"])}] if body.get("system") else []
    chat["messages"] = system + [turn for message in body["messages"] for turn in _turns(message)]
    if body.get("stop_sequences"):
        chat["stop"] = body["stop_sequences"]
    if body.get("tools"):
        chat["tools"] = [_tool(tool) for tool in body["tools"]]
    if body.get("tool_choice"):
        chat |= _tool_choice(body["tool_choice"])
    if body.get("thinking"):
        chat |= _thinking(body)
    output = body.get("output_config") or {}
    if output.get("effort"):
        chat["reasoning_effort"] = output["effort"]
    if output.get("format"):
        named = {"name": "answer", "strict": True, "schema": output["format"]["schema"]}
        chat["response_format"] = {"type": "json_schema", "json_schema": named}
    return chat


def _turns(message: Fields) -> list[Fields]:
    """Each tool result is a turn of its own, before the rest of its message."""
    role, blocks = message["role"], message["content"]
    if role not in ("user", "assistant"):
        raise ValueError(f"a role must be user or assistant, not {role!r}")
    if isinstance(blocks, str):
        return [{"role": role, "content": blocks}]
    results = [_result(block) for block in blocks if block["type"] == "tool_result"]
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    unsaid = ("tool_result", "tool_use", "thinking", "redacted_thinking")
    said = [block for block in blocks if block["type"] not in unsaid]
    if results and not said:
        return results
    turn = {"role": role, "content": _content(said)}
    if role == "assistant":
        turn["content"] = "".join(block["text"] for block in said)
    if thoughts:
        turn |= dict.fromkeys(("reasoning_content", "reasoning"), "".join(thoughts))
    return [*results, turn | ({"tool_calls": calls} if calls else {})]


def _content(blocks: str | list[Fields]) -> str | list[Fields]:
    return blocks if isinstance(blocks, str) else [_part(block) for block in blocks]


def _part(block: Fields) -> Fields:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] != "image":
        return block
    source = block["source"]
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _result(block: Fields) -> Fields:
    content = _content(block.get("content") or "")
    return {"role": "tool", "content": content, "tool_call_id": block["tool_use_id"]}


def _call(block: Fields) -> Fields:
    function = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
    return {"id": block["id"], "type": "function", "function": function}


def _tool(tool: Fields) -> Fields:
    function = {"name": tool["name"], "description": tool.get("description", "")}
    function |= {"parameters": tool["input_schema"]} | ({"strict": True} if tool.get("strict") else {})
    return {"type": "function", "function": function}


def _tool_choice(choice: Fields) -> Fields:
    fields: Fields = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    if choice["type"] == "tool":
        return fields | {"tool_choice": {"type": "function", "function": {"name": choice["name"]}}}
    return fields | {"tool_choice": _CHOICES[choice["type"]]}


def _thinking(body: Fields) -> Fields:
    switch = dict.fromkeys(("enable_thinking", "thinking"), body["thinking"]["type"] != "disabled")
    fields: Fields = {"chat_template_kwargs": (body.get("chat_template_kwargs") or {}) | switch}
    budget = body["thinking"].get("budget_tokens")
    limits_reasoning = budget is not None and budget < body["max_tokens"] - 1
    return fields | ({"thinking_token_budget": budget} if limits_reasoning else {})
