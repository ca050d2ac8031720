"""Finds the entries of JSON, JSONL and YAML."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from assay.errors import InputError
from assay.promptfiles.entries import MAX_PROMPTS, Entry, within_limit
from assay.promptfiles.fields import ID_FIELDS, PROMPT_FIELDS, REQUEST_FIELDS, SYSTEM_FIELDS
from assay.promptfiles.messages import role_of
from assay.userfiles import json_values
from assay.yamlfile import MAX_BYTES as MAX_YAML_BYTES
from assay.yamlfile import Node, fold, parse_documents

_LIST_OPENS = re.compile(r'\s*\[\s*|.{0,4096}?"prompts"\s*:\s*\[\s*', re.IGNORECASE | re.DOTALL)
_COMMA = re.compile(r"\s*,\s*")
_SHARED_FIELDS = (*REQUEST_FIELDS, *SYSTEM_FIELDS, "language")
_KEPT_AS_TEXT = (*PROMPT_FIELDS, *SYSTEM_FIELDS, *ID_FIELDS, "prompts", "body", "value", "text", "stop")


def json_entries(text: str, source: str) -> list[Entry]:
    if text.count(",") >= MAX_PROMPTS:
        within_limit(_list_items(text), source)
    values = within_limit(json_values(text, source), source)
    lines = [Entry(f"Line {line} of {source}", value) for line, value in values]
    if len(lines) != 1:
        return lines
    return within_limit(_items(lines[0], source), source)


def _list_items(text: str) -> Iterator[None]:
    """Counts the file's outer list without holding it: decoded whole, a long one would fill the memory."""
    decoder = json.JSONDecoder()
    separator = _LIST_OPENS.match(text)
    with contextlib.suppress(ValueError, RecursionError):  # The real reading names the fault.
        while separator:
            _, end = decoder.raw_decode(text, separator.end())
            yield None
            separator = _COMMA.match(text, end)


def yaml_entries(text: str, source: str) -> list[Entry]:
    if len(text.encode()) > MAX_YAML_BYTES:
        raise InputError(
            f"YAML is read up to {MAX_YAML_BYTES // 2**20} MiB, and {source} is more. Use JSONL."
        )
    entries: list[Entry] = []
    for document in parse_documents(text, source):
        whole = Entry(f"Line {document.line} of {source}", _plain(document))
        listed = document.fields("the file").get("prompts") if isinstance(document.value, dict) else document
        lines = [item.line for item in listed.items()] if listed else None
        entries += _items(whole, source, lines)
    return within_limit(entries, source)


def _plain(node: Node) -> Any:
    """As `Node.plain`, but a prompt or an id keeps its spelling: `007` is not the number 7."""
    if isinstance(node.value, list):
        return [_plain(item) for item in node.value]
    if isinstance(node.value, str):
        return None if node.is_null else node.value
    return {
        key: _plain(item) if fold(key) in _KEPT_AS_TEXT else item.plain() for key, item in node.value.items()
    }


def _items(whole: Entry, source: str, lines: list[int] | None = None) -> Iterator[Entry]:
    """The items of a list, or of an object's "prompts". Any other document is one entry."""
    beside = whole.folded(whole.value) if isinstance(whole.value, dict) else {"prompts": whole.value}
    items = beside.pop("prompts", None)
    if not isinstance(items, list):
        yield whole
        return
    shared = {name: value for name, value in beside.items() if name in _SHARED_FIELDS}
    unsent = tuple(name for name in beside if name not in shared)
    if _is_conversation(items):
        yield replace(whole, value=shared | {"messages": items}, unsent=unsent)
        return
    for index, item in enumerate(items):
        place = f"Line {lines[index]}" if lines else f"Item {index + 1}"
        yield _with_shared(Entry(f"{place} of {source}", item, unsent=unsent), shared)


def _with_shared(entry: Entry, shared: dict[str, Any]) -> Entry:
    """What stands beside "prompts" holds for each of them that does not say otherwise."""
    if not shared:
        return entry
    own = entry.value if isinstance(entry.value, dict) else {"prompt": entry.value}
    names = entry.names_in(own)
    return replace(entry, value={name: value for name, value in shared.items() if name not in names} | own)


def _is_conversation(items: list[Any]) -> bool:
    """A list of messages that are all the user's is a list of prompts."""
    roles = {role_of(item) for item in items}
    if None in roles or roles <= {"user"}:
        return False
    return not any(fold(name) in ("prompt", "conversation_id") for item in items for name in item)
