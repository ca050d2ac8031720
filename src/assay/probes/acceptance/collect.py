"""Sends replies that are easy to draft, one at a time, with the server's counters read between them."""

import re
from collections.abc import Iterator
from typing import Any

from assay.client.speculation import of_reply
from assay.probes.framework import Arm, NoOptions, Session
from assay.probes.framework.corpus import passage
from assay.probes.framework.thinking import Mode, quiet_mode
from assay.records import Kind, Reply, Request

TYPICAL, SCHEMA, LONG = "typical/", "schema", "long/"
FORCED_LONG = "forced-long"
EASY_CODE = """def describe_stock(items):
    lines = []
    for name, count in sorted(items.items()):
        if count == 0:
            lines.append(f"{name}: sold out")
        elif count < 5:
            lines.append(f"{name}: only {count} left")
        else:
            lines.append(f"{name}: {count} in stock")
    total = sum(items.values())
    lines.append(f"total: {total}")
    return lines
"""
EASY_SENTENCE = (
    "The ferry leaves the north pier at seven, calls at both islands before noon, waits an hour for the tide "
    "to turn, and is back in the harbour by the time the lamps are lit along the sea wall."
)
_COPY = f"```python\n{EASY_CODE}```\n\nCopy the function above exactly, in one code block."
_PROSE = ("Explain how bread rises, at length.", "Write a long letter to a friend about moving house.")
_TOKENS = 96
_LONG_PROMPT_TOKENS = 8192
_COPIED_CHARACTERS = 120
LOOKS_UP = re.compile(r"ngram|suffix|lookup", re.IGNORECASE)


def copied(reply: Reply) -> bool:
    text = reply.reasoning + reply.answer
    return any(
        source[start : start + _COPIED_CHARACTERS] in text
        for source in (EASY_CODE, EASY_SENTENCE)
        for start in range(0, len(source) - _COPIED_CHARACTERS, 10)
    )


def _requests(session: Session[NoOptions], arm: Arm, quiet: Mode) -> Iterator[tuple[str, Request]]:
    def ask(key: str, text: str, kind: Kind = Kind.CAPPED, **fields: Any) -> tuple[str, Request]:
        fields |= {"kind": kind, "max_tokens": _TOKENS, "seed": session.seed(key)}
        # The figure is of the user's own settings. Liveness needs copied text, which reasoning would delay.
        return key, arm.chat(text, **fields) if key.startswith(TYPICAL) else quiet.chat(
            arm, text, _TOKENS, **fields
        )

    for number in range(6 if session.settings.thorough else 2):
        yield ask(f"{TYPICAL}code/{number}", _COPY)
        yield ask(f"{TYPICAL}prose/{number}", _PROSE[number % len(_PROSE)])
    yield ask("short", _COPY, temperature=0)
    schema = {
        "type": "object",
        "properties": {"text": {"type": "string", "enum": [EASY_SENTENCE]}},
        "required": ["text"],
        "additionalProperties": False,
    }
    response_format = {
        "type": "json_schema",
        "json_schema": {"name": "copy", "strict": True, "schema": schema},
    }
    dictation = f'Reply with exactly this JSON: {{"text": "{EASY_SENTENCE}"}}'
    yield ask(SCHEMA, dictation, Kind.TRIAL, temperature=0, response_format=response_format)
    window = min(arm.server.context_tokens or 2 * _LONG_PROMPT_TOKENS for arm in session.view.arms)
    filler_tokens = min(
        _LONG_PROMPT_TOKENS, window - 512, session.settings.options.get("context_tokens") or window
    )
    while filler_tokens >= 512:
        key, filler = f"{LONG}{filler_tokens}", passage("prose", 0, 4 * filler_tokens)
        yield ask(key, f"{filler}\n\n{_COPY}", Kind.TRIAL, temperature=0)
        reply = arm.view.reply(key)
        # A schema makes a weak model copy. Only a drafter that looks text up is sure to follow it.
        if reply and reply.ok and not copied(reply) and LOOKS_UP.search(arm.server.speculation.method or ""):
            forced = f"{filler}\n\n{dictation}"
            yield ask(FORCED_LONG, forced, Kind.TRIAL, temperature=0, response_format=response_format)
        if not (reply and reply.refused):
            return
        filler_tokens //= 2  # The window is unknown, or this tokenizer makes more tokens of the text.


async def collect(session: Session[NoOptions]) -> None:
    for arm in session.arms:
        if arm.server.speculation.enabled is False:
            continue
        page = (await arm.get("counters/start", "/metrics")).body
        has_counters = isinstance(page, str) and "spec_" in page
        shows_drafts = has_counters or bool(arm.server.speculation.enabled)
        for key, request in _requests(session, arm, await quiet_mode(arm)):
            if has_counters:
                await arm.get(f"counters/before/{key}", "/metrics")
            reply = await arm.send(key, request)
            if has_counters:
                await arm.get(f"counters/after/{key}", "/metrics")
            shows_drafts = shows_drafts or of_reply(reply) is not None
            if not shows_drafts:
                break
