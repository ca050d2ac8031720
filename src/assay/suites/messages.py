"""Reads the conversation and the tools of a task."""

from typing import Any

from assay.suites.rows import BadRow
from assay.suites.tasks import Message
from assay.userfiles import fold_keys

_ROLES = ("system", "developer", "user", "assistant", "tool")


def read_messages(value: Any) -> tuple[Message, ...]:
    if not isinstance(value, list) or not value:
        raise BadRow("has no list of messages")
    messages = tuple(map(_message, value))
    if messages[-1]["role"] == "assistant":
        raise BadRow("has messages that end with the assistant's, which would give the answer away")
    return messages


def _message(value: Any) -> Message:
    message = fold_keys(value) if isinstance(value, dict) else {}
    role = message.get("role")
    has_content = isinstance(message.get("content"), str | list) or bool(message.get("tool_calls"))
    if not isinstance(role, str) or not role.strip() or not has_content:
        raise BadRow("has a message without a 'role' and a 'content'")
    known = role.strip().lower()
    return message | {"role": known if known in _ROLES else role}  # The server may know other roles.


def read_tools(value: Any) -> tuple[dict[str, Any], ...]:
    """Tools as OpenAI's chat API takes them. A bare function is wrapped."""
    if not isinstance(value, list):
        raise BadRow("has 'tools' that are not a list")
    tools = []
    for item in value:
        tool = fold_keys(item) if isinstance(item, dict) else {}
        tool.pop("type", None)
        function = tool.get("function", tool)
        function = fold_keys(function) if isinstance(function, dict) else {}
        if not isinstance(function.get("name"), str) or not isinstance(function.get("parameters", {}), dict):
            raise BadRow("has a tool without a 'name', or with 'parameters' that are not a schema")
        tools.append({"type": "function", "function": function})
    return tuple(tools)
