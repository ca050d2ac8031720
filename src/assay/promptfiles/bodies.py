"""Makes a prompt of one entry. Each of its fields is sent, used by Assay, or listed as not sent."""

import json
from dataclasses import replace
from typing import Any

from assay.client.secrets import public_value
from assay.evidence.manifest import Prompt
from assay.promptfiles.entries import Entry
from assay.promptfiles.fields import ID_FIELDS, LABELS, PROMPT_FIELDS, REQUEST_FIELDS, SYSTEM_FIELDS, typed
from assay.promptfiles.messages import Message, read_messages

_CHAT_ROUTE = "/chat/completions"
_NAMES_SHOWN = 8


def read_prompt(entry: Entry, default_id: str, id_fields: tuple[str, ...]) -> Prompt:
    entry = _unwrapped(entry)
    spellings = entry.names_in(entry.value)
    left = {name: value for name, value in entry.folded(entry.value).items() if not _is_empty(name, value)}
    field = _first_of(PROMPT_FIELDS, left)
    if field is None:
        raise entry.error(_no_prompt(spellings))
    messages, left_out = read_messages(entry, field, left.pop(field))
    messages = _take_system(entry, left) + messages
    id_field = _first_of(id_fields, left)
    name = str(left.pop(id_field)).strip() if id_field else default_id
    language = left.pop("language").strip().lower() if isinstance(left.get("language"), str) else None
    is_body = entry.may_be_body and _is_body(field, left)
    fields = _take_request_fields(entry, left, spellings, is_body)
    prompt = Prompt(name, messages, language, fields, (*entry.unsent, *left_out, *left))
    _refuse_unsendable(entry, prompt)
    return prompt


def _unwrapped(entry: Entry) -> Entry:
    """The entry as an object. A line of an OpenAI Batch file gives its body, named by its `custom_id`."""
    if not isinstance(entry.value, dict):
        return replace(entry, value={"prompt": entry.value})
    outer = entry.folded(entry.value)
    if "body" not in outer or _first_of(PROMPT_FIELDS, outer):
        return entry
    body = typed(entry, "body", outer.pop("body"), dict)
    route = str(outer.pop("url", None) or _CHAT_ROUTE).strip()
    method = str(outer.pop("method", None) or "POST").strip().upper()
    if method != "POST" or not route.lower().rstrip("/").endswith(_CHAT_ROUTE):
        raise entry.error(f"is a {method} to {route!r}. Keep only the POSTs to /v1{_CHAT_ROUTE}.")
    own = {name: outer.pop(name) for name in (*ID_FIELDS, "language") if name in outer}
    return replace(entry, value=body | own, may_be_body=True, unsent=(*entry.unsent, *outer))


def _is_body(prompt_field: str, others: dict[str, Any]) -> bool:
    """In a request body an unknown field is a server's extension. Elsewhere it is a label."""
    return bool(others.keys() & REQUEST_FIELDS) or (prompt_field == "messages" and "model" in others)


def _is_empty(name: str, value: Any) -> bool:
    if name == "stop":
        return value in (None, "")  # A line break is a common stop string.
    if name in PROMPT_FIELDS and value == []:
        return True
    return value is None or (isinstance(value, str) and not value.strip())


def _first_of(names: tuple[str, ...], fields: dict[str, Any]) -> str | None:
    return next((name for name in names if name in fields), None)


def _no_prompt(spellings: dict[str, str]) -> str:
    if empty := _first_of(PROMPT_FIELDS, spellings):
        return f"has no prompt: its {empty!r} is empty. Fill it in, or remove the entry."
    found = ", ".join(repr(name[:40]) for name in list(spellings.values())[:_NAMES_SHOWN])
    return (
        f"has no prompt among its fields ({found or 'none'}). "
        'Give a string, or "prompt", "content", "messages", "conversations" or "turns".'
    )


def _take_system(entry: Entry, left: dict[str, Any]) -> list[Message]:
    """The chat route has no `system` field, and a server would ignore one."""
    field = _first_of(SYSTEM_FIELDS, left)
    if field is None:
        return []
    if not isinstance(left[field], str | list):
        raise entry.error(f"has a {field!r} that is not text. Put it in quotes.")
    return [{"role": "system", "content": left.pop(field)}]


def _take_request_fields(
    entry: Entry, left: dict[str, Any], spellings: dict[str, str], is_body: bool
) -> dict[str, Any]:
    """Removes from `left` what is to be sent. `model` never is: each arm is asked for its own."""
    never = {"model", "language", *LABELS, *PROMPT_FIELDS, *SYSTEM_FIELDS, *ID_FIELDS}
    fields = {}
    for name in list(left):
        if name in REQUEST_FIELDS:
            fields[name] = typed(entry, name, left.pop(name), REQUEST_FIELDS[name])
        elif is_body and name not in never:
            fields[spellings[name]] = left.pop(name)
    # OpenAI's client lifts `extra_body` into the body, and logs of its calls keep it apart.
    for name, value in fields.pop("extra_body", {}).items():
        if name in ("model", "messages"):
            raise entry.error(f'has {name!r} inside "extra_body". Move it out.')
        if value is not None:
            fields[name] = (
                typed(entry, name, value, REQUEST_FIELDS[name]) if name in REQUEST_FIELDS else value
            )
    return fields


def _refuse_unsendable(entry: Entry, prompt: Prompt) -> None:
    for name in prompt.fields:
        if public_value({name: True}) != {name: True}:
            raise entry.error(
                f"holds {name!r}, and prompts are stored in the run. Remove it, and use ASSAY_API_KEY."
            )
    stored = [prompt.id, prompt.messages, prompt.language, prompt.fields, prompt.unsent]
    try:
        json.dumps(stored, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError as error:
        raise entry.error("holds half of a surrogate pair, which is not text. Remove it.") from error
    except (TypeError, ValueError, RecursionError) as error:
        raise entry.error(f"holds a value that cannot be sent as JSON ({error}). Remove it.") from error
