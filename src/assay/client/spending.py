"""How many tokens a request may cost at most, and how many it did, without parsing its reply."""

import re
from typing import NamedTuple

import msgspec

from assay.records import Exchange, Request

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict", "max_new_tokens")
_TEMPLATE_TOKENS = 512  # A chat template may add a system prompt of its own.
_BYTES_A_TOKEN = 4
_IMAGE_TOKENS = 8500  # The dearest hosted models charge so much for one small picture.
_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")  # no part of input_tokens
_USUAL_REPLY_TOKENS = 128
_PROMPT_COUNTS = ("prompt_tokens", "tokens_evaluated", "input_tokens")
_OUTPUT_COUNTS = ("completion_tokens", "tokens_predicted", "output_tokens")
_COUNT = re.compile(r'"\w+": ?(\d{1,9})')


class Tokens(NamedTuple):
    prompt: int
    output: int


def most_tokens(request: Request, image_tokens: int = _IMAGE_TOKENS) -> Tokens:
    """No token of text is shorter than a byte. A request that generates nothing costs nothing."""
    body = request.body or {}
    nested = body.get("sampling_params")
    fields = body | nested if isinstance(nested, dict) else body
    limits = [limit for name in _LIMIT_NAMES if type(limit := fields.get(name)) is int]
    if not limits or request.unsendable or request.path.endswith(("/tokenize", "/apply-template")):
        return Tokens(0, 0)
    choices = body["n"] if type(body.get("n")) is int else 1
    sent = msgspec.json.encode(body)
    prompt = len(sent) + _TEMPLATE_TOKENS + image_tokens * sent.count(b"image/png")
    return Tokens(prompt, max(limits) * max(choices, 1))


def likely_tokens(request: Request) -> Tokens:
    most = most_tokens(request, image_tokens=0)
    return Tokens(
        max(most.prompt - _TEMPLATE_TOKENS, 0) // _BYTES_A_TOKEN, min(most.output, _USUAL_REPLY_TOKENS)
    )


def tokens_spent(exchange: Exchange) -> Tokens:
    """By the server's last count. Where it gave none, the most that it can have been."""
    if exchange.http_status not in (200, None):
        return Tokens(0, 0)
    prompt, output = _last(exchange.raw, *_PROMPT_COUNTS), _last(exchange.raw, *_OUTPUT_COUNTS)
    if prompt is not None and exchange.request.path.endswith("/messages"):
        prompt += sum(_last(exchange.raw, name) or 0 for name in _CACHE_COUNTS)
    if prompt is not None and output is not None and exchange.error is None:
        return Tokens(prompt, output)
    most = most_tokens(exchange.request)
    return Tokens(most.prompt if prompt is None else prompt, most.output)


def _last(raw: str, *names: str) -> int | None:
    for name in names:
        place = raw.rfind(f'"{name}"')
        if place >= 0 and (found := _COUNT.match(raw, place)):
            return int(found[1])
    return None
