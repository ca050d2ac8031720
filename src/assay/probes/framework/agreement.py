"""What two replies must share to be called the same."""

import json

from assay.records import Reply, ToolCall


def whole_text(reply: Reply) -> str:
    """Reasoning, answer and tool calls. A call's id is random, so it is left out."""
    return reply.reasoning + reply.answer + "".join(map(_call_text, reply.tool_calls))


def _call_text(call: ToolCall) -> str:
    """Parsers differ in how they space and order JSON, which no client sees."""
    try:
        arguments = json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return f"\n{call.name}({arguments})"
