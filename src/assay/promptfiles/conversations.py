"""Joins the entries of a file that holds one message a line into conversations."""

from dataclasses import replace
from typing import Any

from assay.promptfiles.entries import Entry
from assay.promptfiles.fields import PROMPT_FIELDS, REQUEST_FIELDS, typed
from assay.promptfiles.messages import MESSAGE_FIELDS, role_of

_MESSAGE_FIELDS = (*MESSAGE_FIELDS, "from", "value")
_CONVERSATION_ID = "conversation_id"


def joined(entries: list[Entry]) -> list[Entry]:
    """Lines that are all the user's, and name no conversation, stay so many prompts."""
    roles = [_own_role(entry) for entry in entries]
    if set(roles) <= {None, "user"} and not (all(roles) and _named(entries)):
        return entries
    if None in roles:
        raise entries[roles.index(None)].error(
            'has no "role", in a file of one message a line. Give it one, or put each conversation '
            'under "messages".'
        )
    groups = _by_name(entries) if _named(entries) else _by_system_message(entries, roles)
    return [_conversation(group) for group in groups]


def _own_role(entry: Entry) -> str | None:
    """None unless the entry is itself a message. Beside a "prompt", a role is a label."""
    if not isinstance(entry.value, dict):
        return None
    if entry.folded(entry.value).keys() & set(PROMPT_FIELDS) - {"content"}:
        return None
    return role_of(entry.value)


def _named(entries: list[Entry]) -> bool:
    return any(_CONVERSATION_ID in entry.folded(entry.value) for entry in entries)


def _by_name(entries: list[Entry]) -> list[list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        name = entry.folded(entry.value).get(_CONVERSATION_ID)
        if name is None:
            raise entry.error(f"has no {_CONVERSATION_ID!r}, and other lines have. Give it one.")
        groups.setdefault(str(name).strip(), []).append(entry)
    return list(groups.values())


def _by_system_message(entries: list[Entry], roles: list[str | None]) -> list[list[Entry]]:
    """Where the first conversation opens with a system message, the next one opens the next."""
    groups = [[entries[0]]]
    for entry, role, previous in zip(entries[1:], roles[1:], roles, strict=False):
        if role == roles[0] == "system" and previous != "system":
            groups.append([])
        groups[-1].append(entry)
    return groups


def _conversation(lines: list[Entry]) -> Entry:
    messages = []
    beside: dict[str, Any] = {}
    for line in lines:
        fields = line.folded(line.value)
        if fields.get("tool_calls"):
            fields["tool_calls"] = typed(line, "tool_calls", fields["tool_calls"], list)
        messages.append({name: value for name, value in fields.items() if name in _MESSAGE_FIELDS})
        for name, value in fields.items():
            if name in _MESSAGE_FIELDS:
                continue
            if beside.setdefault(name, value) != value and name in REQUEST_FIELDS:
                raise line.error(f"gives its conversation a second {name!r}. Keep one.")
    if _CONVERSATION_ID in beside:
        beside["id"] = beside.pop(_CONVERSATION_ID)
    place = f"The conversation that starts at {lines[0].place[0].lower()}{lines[0].place[1:]}"
    return replace(lines[0], place=place, value=beside | {"messages": messages}, may_be_body=False)
