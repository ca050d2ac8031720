"""An ask as the fields of a chat or completions body, and any such body as an ask."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from assay.asks import Ask, Content, Format, Tool, ToolCall, ToolChoice, Turn

Fields = dict[str, Any]
THINKING_SWITCHES = ("enable_thinking", "thinking")  # Templates read one name or the other.
_REASONING_NAMES = ("reasoning_content", "reasoning")  # Servers read one name or the other.
_NUMBER = (int, float)
# The fields that have one name and one meaning on both sides, with the JSON types that they may have.
_ALIKE: dict[str, tuple[type, ...]] = {
    "parallel_tool_calls": (bool,),
    "max_tokens": (int,),
    "max_completion_tokens": (int,),
    "min_tokens": (int,),
    "temperature": _NUMBER,
    "top_p": _NUMBER,
    "top_k": (int,),
    "min_p": _NUMBER,
    "frequency_penalty": _NUMBER,
    "presence_penalty": _NUMBER,
    "repetition_penalty": _NUMBER,
    "seed": (int,),
    "reasoning_effort": (str,),
    "cache_salt": (str,),
}
_FLAGS = ("ignore_eos", "echo")
_NOT_ASKED_OF_THE_MODEL = ("model", "stream", "stream_options")


def write(ask: Ask) -> Fields:
    """Only what the ask sets, without its prompt. None as a value removes a field that settings would add."""
    fields = {name: getattr(ask, name) for name in _ALIKE if getattr(ask, name) is not None}
    fields |= {name: True for name in _FLAGS if getattr(ask, name)}
    fields |= _write_tools(ask) | _write_reasoning(ask)
    if ask.max_completion_tokens is not None and ask.max_tokens is None:
        fields["max_tokens"] = None
    if ask.choices != 1:
        fields["n"] = ask.choices
    if ask.format is not None:
        fields["response_format"] = write_format(ask.format)
    if ask.stop:
        fields["stop"] = list(ask.stop)
    if ask.keep_stop:
        fields["include_stop_str_in_output"] = True
    if ask.keep_special_tokens:
        fields["skip_special_tokens"] = False
    if ask.logit_bias:
        fields["logit_bias"] = {str(token): bias for token, bias in ask.logit_bias.items()}
    if ask.logprobs is not None:
        for_chat = {"logprobs": True, "top_logprobs": ask.logprobs}
        fields |= for_chat if ask.is_chat else {"logprobs": ask.logprobs}
    return fields


def _write_tools(ask: Ask) -> Fields:
    fields: Fields = {"tools": [write_tool(tool) for tool in ask.tools]} if ask.tools else {}
    if ask.required_tool is not None:
        fields["tool_choice"] = {"type": "function", "function": {"name": ask.required_tool}}
    elif ask.tool_choice is not None:
        fields["tool_choice"] = ask.tool_choice.value
    return fields


def write_tool(tool: Tool) -> Fields:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function | ({"strict": True} if tool.strict else {})}


def _write_reasoning(ask: Ask) -> Fields:
    fields: Fields = {}
    variables = dict(ask.template_variables)
    if ask.thinking is not None:
        variables |= dict.fromkeys(THINKING_SWITCHES, ask.thinking)
    if variables:
        fields["chat_template_kwargs"] = variables
    if ask.reasoning_effort == "" or (ask.thinking is not None and ask.reasoning_effort is None):
        fields["reasoning_effort"] = None
    return fields


def write_format(form: Format) -> Fields:
    if form.schema is None:
        return {"type": "json_object"}
    named = {"name": "answer", "strict": form.strict, "schema": form.schema}
    return {"type": "json_schema", "json_schema": named}


def write_turn(turn: Turn) -> Fields:
    message: Fields = {"role": turn.role}
    if isinstance(turn.content, tuple):
        message["content"] = [_write_content(piece) for piece in turn.content]
    elif not turn.omit_content:
        message["content"] = turn.content
    if turn.reasoning is not None:
        message |= dict.fromkeys(_REASONING_NAMES, turn.reasoning)
    if turn.tool_calls:
        message["tool_calls"] = [_write_call(call) for call in turn.tool_calls]
    if turn.answers_call is not None:
        message["tool_call_id"] = turn.answers_call
    return message | turn.extra


def _write_content(piece: Content) -> Fields:
    if piece.text is not None:
        return {"type": "text", "text": piece.text} | piece.extra
    if piece.image_url is not None:
        return {"type": "image_url", "image_url": {"url": piece.image_url}} | piece.extra
    return piece.extra


def _write_call(call: ToolCall) -> Fields:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def read(body: Fields, adapter: str | None = None) -> Ask:
    """Never raises. A field that an ask has no place for, or that has an odd value, is kept in `extra`.

    `adapter` is the one that the body was written for. Only the server's own list would give its name.
    """
    known: Fields = {"stream": bool(body.get("stream")), "adapter": adapter}
    extra = {}
    for name, value in body.items():
        if value is None or name in _NOT_ASKED_OF_THE_MODEL or (name == "lora" and adapter is not None):
            continue
        try:
            known |= _read_field(name, value, body)
        except (LookupError, TypeError, ValueError, AttributeError):
            extra[name] = value
    if "prompt" in extra:  # Several prompts at once: still no chat.
        known["prompt"] = ""
    return Ask(**known, extra=extra)


def _read_field(name: str, value: Any, body: Fields) -> Fields:
    if name in _ALIKE:
        checked = _of_type(value, *_ALIKE[name])
        return {name: max(checked, 0) if name == "top_k" else checked}
    if name in _FLAGS:
        return {name: bool(value)}
    if name == "logprobs" and type(value) is bool:
        return {"logprobs": _of_type(body.get("top_logprobs") or 0, int)} if value else {}
    return _READERS[name](value)


def _of_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(value)
    return value


def _read_prompt(value: Any) -> Fields:
    if not isinstance(value, str) and not all(type(token) is int for token in _of_type(value, list)):
        raise TypeError(value)
    return {"prompt": value}


def _read_stop(value: Any) -> Fields:
    listed = value if isinstance(value, list) else [value]
    return {"stop": tuple(stop for stop in listed if _of_type(stop, str))}


def read_tool(value: Fields) -> Tool:
    function = value["function"]
    parameters = _of_type(function.get("parameters") or {}, dict)
    description = str(function.get("description") or "")
    return Tool(_of_type(function["name"], str), description, parameters, function.get("strict") is True)


def _read_tool_choice(value: Any) -> Fields:
    if isinstance(value, str):
        return {"tool_choice": ToolChoice(value)}
    return {"required_tool": _of_type(value["function"]["name"], str)}


def _read_format(value: Fields) -> Fields:
    if value["type"] == "json_object" and "schema" not in value:
        return {"format": Format()}
    named = value["json_schema"]
    return {"format": Format(_of_type(named["schema"], dict), named.get("strict") is True)}


def _read_variables(value: Fields) -> Fields:
    first, second = (value.get(name) for name in THINKING_SWITCHES)
    if type(first) is bool and first is second:
        rest = {name: given for name, given in value.items() if name not in THINKING_SWITCHES}
        return {"thinking": first, "template_variables": rest}
    return {"template_variables": value}


def read_turn(message: Fields) -> Turn:
    """Written again, the turn gives this very message: what it has no place for stays in `extra`."""
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(piece, dict) for piece in content):
        content = tuple(map(_read_content, content))
    elif not isinstance(content, str):
        content = None
    role, call_id = str(message.get("role", "")), message.get("tool_call_id")
    calls = _read_calls(message.get("tool_calls"))
    answers_call = call_id if isinstance(call_id, str) else None
    turn = Turn(role, content, None, calls, answers_call, omit_content="content" not in message)
    return replace(turn, extra=_left_over(message, write_turn(turn)))


def _read_content(piece: Fields) -> Content:
    text, image = piece.get("text"), piece.get("image_url")
    url = image.get("url") if isinstance(image, dict) else None
    known = Content()
    if piece.get("type") == "text" and isinstance(text, str):
        known = Content(text=text)
    elif piece.get("type") == "image_url" and isinstance(url, str):
        known = Content(image_url=url)
    return Content(known.text, known.image_url, _left_over(piece, _write_content(known)))


def _read_calls(calls: Any) -> tuple[ToolCall, ...]:
    try:
        return tuple(
            ToolCall(str(call["id"]), str(call["function"]["name"]), str(call["function"]["arguments"]))
            for call in calls
        )
    except (LookupError, TypeError):
        return ()


def _left_over(given: Fields, written: Fields) -> Fields:
    return {name: value for name, value in given.items() if name not in written or written[name] != value}


_READERS: dict[str, Callable[[Any], Fields]] = {
    "messages": lambda messages: {"turns": tuple(map(read_turn, messages))},
    "prompt": _read_prompt,
    "n": lambda value: {"choices": max(_of_type(value, int), 1)},
    "tools": lambda tools: {"tools": tuple(map(read_tool, tools))},
    "tool_choice": _read_tool_choice,
    "response_format": _read_format,
    "stop": _read_stop,
    "include_stop_str_in_output": lambda value: {"keep_stop": True} if value else {},
    "no_stop_trim": lambda value: {"keep_stop": True} if value else {},
    "skip_special_tokens": lambda value: {"keep_special_tokens": value is False},
    "logit_bias": lambda bias: {"logit_bias": {int(token): float(size) for token, size in bias.items()}},
    "logprobs": lambda value: {"logprobs": _of_type(value, int)},
    "top_logprobs": lambda value: {},  # read with `logprobs`
    "repeat_penalty": lambda value: {"repetition_penalty": _of_type(value, *_NUMBER)},
    "thinking_token_budget": lambda value: {"thinking_budget": _of_type(value, int)},
    "thinking_budget_tokens": lambda value: {"thinking_budget": _of_type(value, int)},
    "chat_template_kwargs": _read_variables,
}
