"""How many tokens a request may cost at most, and how many it did, without parsing its reply."""

import re
from typing import NamedTuple

import msgspec

from assay.records import Exchange, Request

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "n_predict", "max_new_tokens")
_TEMPLATE_TOKENS = 512  # A chat template may add a system prompt of its own.
_BYTES_A_TOKEN = 4
_USUAL_REPLY_TOKENS = 128
_PROMPT_COUNT = re.compile(r'"(?:prompt_tokens|tokens_evaluated)": ?(\d{1,9})')
_OUTPUT_COUNT = re.compile(r'"(?:completion_tokens|tokens_predicted)": ?(\d{1,9})')


class Tokens(NamedTuple):
    prompt: int
    output: int


def most_tokens(request: Request) -> Tokens:
    """No token is shorter than a byte. A request that generates nothing costs nothing."""
    body = request.body or {}
    nested = body.get("sampling_params")
    fields = body | nested if isinstance(nested, dict) else body
    limits = [limit for name in _LIMIT_NAMES if type(limit := fields.get(name)) is int]
    if not limits or request.path.endswith(("/tokenize", "/apply-template")):
        return Tokens(0, 0)
    choices = body["n"] if type(body.get("n")) is int else 1
    return Tokens(len(msgspec.json.encode(body)) + _TEMPLATE_TOKENS, max(limits) * max(choices, 1))


def likely_tokens(request: Request) -> Tokens:
    most = most_tokens(request)
    return Tokens(
        max(most.prompt - _TEMPLATE_TOKENS, 0) // _BYTES_A_TOKEN, min(most.output, _USUAL_REPLY_TOKENS)
    )


def tokens_spent(exchange: Exchange) -> Tokens:
    """By the server's last count. Where it gave none, the most that it can have been."""
    if exchange.http_status not in (200, None):
        return Tokens(0, 0)
    prompt = _last(_PROMPT_COUNT, exchange.raw, ('"prompt_tokens"', '"tokens_evaluated"'))
    output = _last(_OUTPUT_COUNT, exchange.raw, ('"completion_tokens"', '"tokens_predicted"'))
    if prompt is not None and output is not None and exchange.error is None:
        return Tokens(prompt, output)
    most = most_tokens(exchange.request)
    return Tokens(most.prompt if prompt is None else prompt, most.output)


def _last(count: re.Pattern[str], raw: str, names: tuple[str, ...]) -> int | None:
    for name in names:
        if found := count.match(raw, max(raw.rfind(name), 0)):
            return int(found[1])
    return None
