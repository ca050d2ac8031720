"""Prepares a finding's exchanges for the page: both arms side by side, with the first difference marked."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from assay.client.reply import parse
from assay.evidence.run import Run
from assay.records import BASELINE, CANDIDATE, Exchange, Finding, Reply, Status

_CONTEXT = 900
_MARKED = 24
_AUDITED = (BASELINE, CANDIDATE)


class Marked(NamedTuple):
    before: str
    difference: str
    after: str


@dataclass(frozen=True, slots=True)
class Side:
    reply: Reply
    reasoning: Marked | None
    answer: Marked
    raw: str | None


@dataclass(frozen=True, slots=True)
class Pair:
    prompt: str
    fields: str
    sides: list[Side]


def clip(text: str, limit: int = 2 * _CONTEXT) -> str:
    half = limit // 2
    return (
        text
        if len(text) <= limit
        else f"{text[:half]}\n[… {len(text) - limit:,} characters …]\n{text[-half:]}"
    )


def mark(text: str, other: str | None) -> Marked:
    if other is None or text == other:
        return Marked(clip(text), "", "")
    at = next(
        (i for i, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), min(len(text), len(other))
    )
    return Marked(
        clip(text[:at], _CONTEXT), text[at : at + _MARKED] or "∎", clip(text[at + _MARKED :], _CONTEXT)
    )


def pairs(run: Run, finding: Finding) -> list[Pair]:
    wanted = 1 if finding.status in (Status.PASS, Status.SKIPPED) else 4 if finding.reproduce else 2
    found: dict[tuple[str, str], list[Exchange]] = {}
    for exchange in filter(None, map(run.exchanges.by_id, finding.exchanges[: 2 * wanted])):
        same_key = (run.exchanges.get(exchange.probe, arm, exchange.key) for arm in _AUDITED)
        # An adaptive probe may send each arm another prompt under one key.
        alike = [other for other in same_key if other and _raw_prompt(other) == _raw_prompt(exchange)]
        paired = exchange.arm in _AUDITED and not exchange.throttled
        found.setdefault((exchange.probe, exchange.key), alike if paired else [exchange])
    return [_pair(exchanges, show_raw=bool(finding.reproduce)) for exchanges in list(found.values())[:wanted]]


def _raw_prompt(exchange: Exchange) -> Any:
    return (exchange.request.body or {}).get("prompt")


def shown_answer(reply: Reply) -> str:
    if reply.choices:
        return reply.answer + "".join(f"\n→ {call.name}({call.arguments})" for call in reply.tool_calls)
    if reply.body in (None, {}):
        return ""
    return reply.body if isinstance(reply.body, str) else _json(reply.body)


def _pair(exchanges: list[Exchange], *, show_raw: bool) -> Pair:
    replies = [parse(exchange) for exchange in exchanges]
    sides = []
    for exchange, reply, other in zip(exchanges, replies, reversed(replies), strict=True):
        alone = other is reply or not reply.choices
        reasoning = mark(reply.reasoning, None if alone else other.reasoning) if reply.reasoning else None
        answer = mark(shown_answer(reply), None if alone else shown_answer(other))
        sides.append(Side(reply, reasoning, answer, clip(exchange.raw) if show_raw else None))
    request = exchanges[-1].request
    body = dict(request.body or {})
    prompt = body.pop("messages", None) or body.pop("prompt", "")
    if isinstance(prompt, list) and all(isinstance(message, dict) for message in prompt):
        prompt = "\n".join(
            f"{m.get('role')}: {m.get('content') or _json(m.get('tool_calls'))}" for m in prompt
        )
    return Pair(clip(str(prompt), _CONTEXT), clip(f"{request.path} {_json(body)}"), sides)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
