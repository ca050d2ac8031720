"""Tells a call that the model wrote and the server's parser lost from a call that was wrong or never made."""

import json
import re
from typing import Any

from assay.chat.parsers.formats import CALL_OPEN, GLM, QWEN_XML
from assay.chat.parsers.output import parse_output
from assay.chat.reasoning import KNOWN_TAGS, split_reasoning
from assay.records import Ending, Reply, ToolChoice
from assay.suites import calls
from assay.suites.calls import Call
from assay.suites.tasks import Calls, Task

_TAGGED = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_JSON_FOLLOWS = re.compile(r"\[TOOL_CALLS\]|<\|python_tag\|>")  # Mistral's and Llama's
_MARKUP = re.compile(f"{CALL_OPEN}|{_JSON_FOLLOWS.pattern}")
_CLOSING_TAGS = tuple(tags.close for tags in KNOWN_TAGS)
_MAX_SCANNED_CHARACTERS = 100_000


def lost_call(task: Task, reply: Reply, generated: str | None = None) -> str | None:
    """How a call was lost, if one was. `generated` is the model's text before any parser, if known."""
    ask = reply.ask
    if not task.tools or not reply.ok or reply.ending is Ending.LIMIT or ask.tool_choice is ToolChoice.NONE:
        return None
    if reply.ending is Ending.TOOL_CALLS and not reply.tool_calls:
        return "the reply ended for a tool call, and holds none"
    if _MARKUP.search(ask.text):
        return None  # The model may be writing in a format that its prompt taught it.
    if _written(reply.answer, task):
        return "a well-formed call was left in the answer's text"
    # A model that calls before it closes its reasoning has only itself to blame, unless the prompt closed it.
    closed_by_prompt = (reply.prompt_text or "").rstrip().endswith(_CLOSING_TAGS)
    if closed_by_prompt and not reply.tool_calls and _written(reply.reasoning, task):
        return "a well-formed call was filed as reasoning"
    if generated is None:
        return None
    return _lost_from(split_reasoning(generated, opened=bool(reply.reasoning))[1], task, reply)


def _lost_from(visible: str, task: Task, reply: Reply) -> str | None:
    if not reply.tool_calls:
        return (
            "the model wrote a well-formed call, and the reply has none" if _written(visible, task) else None
        )
    # Parsers rightly differ on the types of values that the model wrote as bare text, so only JSON counts.
    written = _written(visible, task, only_json=True)
    if reply.ask.parallel_tool_calls is False or not written or written == calls.of_reply(reply.tool_calls):
        return None
    if isinstance(task.check, Calls) and calls.grade(task.check, calls.as_text(written)).passed:
        return "the model wrote the right calls, and the reply has others"
    return None


def _written(text: str, task: Task, *, only_json: bool = False) -> list[Call]:
    """The calls in a text. There are none if any is malformed, since a parser may then give up on all."""
    first = _MARKUP.search(text)
    if first is None or len(text) > _MAX_SCANNED_CHARACTERS:
        return []
    if text.count("`", 0, first.start()) % 2:
        return []  # It is only shown, in a code span.
    found: list[Call] = []
    if marker := _JSON_FOLLOWS.search(text):
        found = _json_calls(text[marker.end() :])
    else:
        blocks = list(_TAGGED.finditer(text))
        for block in blocks:
            found += _json_calls(block[1]) or ([] if only_json else _tagged_call(block[0], task))
        if not len(found) == len(blocks) == text.count(CALL_OPEN):
            return []
    offered = {tool["function"]["name"] for tool in task.tools}
    return found if all(call.name in offered and call.arguments is not None for call in found) else []


def _json_calls(text: str) -> list[Call]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [_json_call(item) for item in (value if isinstance(value, list) else [value])]


def _json_call(item: Any) -> Call:
    fields = item if isinstance(item, dict) else {}
    arguments = fields.get("arguments", fields.get("parameters"))
    return Call(str(fields.get("name")), arguments if isinstance(arguments, dict) else None)


def _tagged_call(block: str, task: Task) -> list[Call]:
    """One call whose arguments are tags, as Qwen's and GLM's are."""
    if block.removeprefix(CALL_OPEN).lstrip().startswith("{"):
        return []  # Broken JSON, which Assay's own parser would mend.
    for tool_format in (QWEN_XML, GLM):
        output = parse_output(block, tool_format=tool_format, tools=task.tools)
        if len(output.calls) == 1 and not output.content.strip():
            return calls.of_reply(output.calls)
    return []
