"""Turns the part of an entry that holds its prompt into chat messages."""

from typing import Any

from assay.promptfiles.entries import Entry
from assay.promptfiles.fields import typed
from assay.userfiles import fold_keys

Message = dict[str, Any]
MESSAGE_FIELDS = (
    *("role", "content", "name"),
    *("tool_calls", "tool_call_id", "function_call", "reasoning", "reasoning_content"),
)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAREGPT_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant")
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call")


def read_messages(entry: Entry, field: str, value: Any) -> tuple[list[Message], list[str]]:
    """The messages to send, and what was left out of them."""
    if isinstance(value, str):
        if field in ("prompt", "content") or not value.lstrip().startswith("["):
            return [{"role": "user", "content": value}], []
        value = typed(entry, field, value, list)
    if not isinstance(value, list) or not value:
        raise entry.error(f"has a {field!r} that is neither text nor a list of messages. Put text in quotes.")
    if field == "turns" and all(isinstance(turn, str) for turn in value):
        return _first_turn(entry, value)
    messages = [_message(entry, message) for message in value]
    if field in ("conversations", "conversation", "turns"):
        return _as_request(entry, messages)
    return messages, []


def role_of(message: Any) -> str | None:
    """A role that Assay does not know is kept as it was written: the server may know it."""
    fields = fold_keys(message) if isinstance(message, dict) else {}
    role = fields.get("role", fields.get("from"))
    if not isinstance(role, str) or not role.strip():
        return None
    plain = role.strip().lower()
    if "role" not in fields:
        plain = _SHAREGPT_ROLES.get(plain, plain)
    return plain if plain in _ROLES else role.strip()


def _message(entry: Entry, message: Any) -> Message:
    role = role_of(message)
    if role is None:
        raise entry.error('has a bad message. Each needs a "role" and "content".')
    fields = fold_keys(message)
    if "role" not in fields:
        del fields["from"]
        if "value" in fields:
            fields["content"] = fields.pop("value")
    has_content = isinstance(fields.get("content"), str | list)
    if not has_content and not any(name in fields for name in _IN_PLACE_OF_CONTENT):
        raise entry.error(f'has a bad message: one from {role!r} has no text as its "content". Give it some.')
    return fields | {"role": role}


def _first_turn(entry: Entry, turns: list[str]) -> tuple[list[Message], list[str]]:
    """A later turn follows an answer that the file does not hold."""
    if not turns[0].strip():
        raise entry.error("has an empty first turn. Fill it in, or remove the entry.")
    return [{"role": "user", "content": turns[0]}], ["turns after the first"] if turns[1:] else []


def _as_request(entry: Entry, messages: list[Message]) -> tuple[list[Message], list[str]]:
    """A data set's conversation ends with the answer that the server is to give, and labels its turns."""
    asked = [{name: value for name, value in turn.items() if name in MESSAGE_FIELDS} for turn in messages]
    labels = sorted({f"a turn's {name}" for turn in messages for name in turn if name not in MESSAGE_FIELDS})
    while asked and asked[-1]["role"] == "assistant":
        asked.pop()
    if all(message["role"] == "system" for message in asked):
        raise entry.error("has a conversation in which nothing is asked. Remove it.")
    return asked, [*labels, "the last answer"] if len(asked) < len(messages) else labels
