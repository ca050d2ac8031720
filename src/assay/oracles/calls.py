"""Two ways to lose a tool call that one request and its reply show, whatever the model was asked to write."""

import json
import re
from collections.abc import Iterator
from typing import Any

from assay.oracles.schemas import begins_json, load
from assay.records import Ending, Reply, ToolChoice

MARKUP = re.compile(
    r"</?(?:\w+:)?tool_call>|<function=|</parameter>|</?arg_(?:key|value)>|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<[|｜]tool[_▁]calls?[_▁]|to=functions\.|<\|START_ACTION\|>"
)
MAX_SCANNED_CHARACTERS = 20_000  # Seeking JSON at every brace is quadratic at worst.
_DECODER = json.JSONDecoder()


def call_filed_as_reasoning(reply: Reply) -> str | None:
    """The reply ended by itself with no answer and no call, and its reasoning field ends in a call."""
    ask = reply.ask
    if not reply.ok or reply.ending is Ending.LIMIT or reply.tool_calls or reply.answer.strip():
        return None
    if not ask.tools or ask.tool_choice is ToolChoice.NONE:
        return None
    thought = reply.reasoning_field.strip()[-MAX_SCANNED_CHARACTERS:]
    # For a named tool, some servers have the model write the arguments alone.
    bare_arguments = ask.required_tool is not None and is_json_object(thought)
    if bare_arguments or _ends_in_call(thought, [tool.name for tool in ask.tools]):
        return "a well-formed call is filed as reasoning, and the reply has none"
    return None


def cut_call_marked_complete(reply: Reply) -> str | None:
    """The token limit fell inside the arguments of the last call, and the finish reason hides that."""
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    if not (reply.ok and reply.tool_calls and limit) or reply.ending not in (Ending.TOOL_CALLS, Ending.STOP):
        return None
    arguments = reply.tool_calls[-1].arguments
    if is_json_object(arguments):
        return None
    if tokens is None:
        cut = reply.ending is Ending.TOOL_CALLS and arguments.startswith("{") and begins_json(arguments)
    else:
        cut = tokens >= limit * reply.choices
    if not cut:
        return None
    reason = reply.finish_reason
    return f"max_tokens cut a call short, and the finish reason is {reason!r}, so an agent would run it"


def is_json_object(text: str) -> bool:
    try:
        return isinstance(load(text), dict)
    except ValueError:
        return False


def json_objects(text: str) -> Iterator[tuple[dict[str, Any], int]]:
    """Each JSON object in the text, nested ones too, with the offset of its end."""
    for brace in re.finditer("{", text):
        try:
            yield _DECODER.raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue


def _ends_in_call(text: str, names: list[str]) -> bool:
    if not text.endswith((">", "}", "]")):
        return False
    if "<tool_call>" in text:
        return _parses_as_call(text[text.rfind("<tool_call>") :], names)
    if markup := MARKUP.search(text):
        # A format with no parser here: it must name a tool, and hold JSON or close its tag.
        call = text[markup.start() :]
        complete = call.endswith("tool_call>") or next(json_objects(call), None) is not None
        return complete and any(name in call for name in names)
    last = (value for value, end in json_objects(text) if text[end:].strip() in ("", "]"))
    return any(value.get("name") in names and value.keys() & {"arguments", "parameters"} for value in last)


def _parses_as_call(text: str, names: list[str]) -> bool:
    from assay.chat.parsers.formats import FORMATS
    from assay.chat.parsers.output import parse_output

    for tool_format in FORMATS.values():
        output = parse_output(text, tool_format=tool_format, truncated=True)
        usable = all(call.name in names and is_json_object(call.arguments) for call in output.calls)
        if output.calls and usable and not output.content.strip():
            return True
    return False
