"""The shapes of OpenAI-style replies and chunks, as servers really send them."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from assay.records import Logprob, Usage


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: Function | None = None


class Delta(Struct, gc=False):
    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[CallDelta] | None = None


class Choice(Struct, gc=False):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None
    token_ids: list[int] | None = None
    response_token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    speculative_decoding: dict[str, Any] | None = None  # TensorRT-LLM, as is the next
    avg_decoded_tokens_per_iter: float | None = None


class Nvext(Struct, gc=False):
    """Dynamo's additions."""

    completion_token_ids: list[int] | None = None


class Chunk(Struct, gc=False):
    """One stream event, or a whole unstreamed reply."""

    id: Any = None
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None
    prompt_token_ids: list[int] | None = None
    prompt_text: str | None = None
    timings: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    sglext: dict[str, Any] | None = None
    nvext: Nvext | None = None


_decode_chunk = msgspec.json.Decoder(Chunk).decode


def decode_json(data: bytes) -> Any:
    """Raises ValueError. Falls back to the standard library for the NaN and -Infinity that servers emit."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        try:
            # The round trip replaces lone surrogates, which cannot be stored.
            value = json.dumps(json.loads(data), ensure_ascii=False)
            return json.loads(value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        except RecursionError as error:
            raise ValueError("JSON nested too deeply") from error


def decode_chunk(data: bytes) -> Chunk:
    """Raises ValueError."""
    try:
        return _decode_chunk(data)
    except (ValueError, RecursionError):
        return msgspec.convert(decode_json(data), Chunk)


def count(source: Any, name: str) -> int | None:
    """An integer field of something that ought to be an object."""
    value = source.get(name) if isinstance(source, dict) else None
    return value if type(value) is int and abs(value) < 2**53 else None


def read_usage(usage: dict[str, Any] | None, timings: dict[str, Any] | None = None) -> Usage:
    """Older builds of llama.cpp count cached tokens only among their `timings`."""
    if not usage:
        return Usage()
    reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
    cached = count(usage.get("prompt_tokens_details"), "cached_tokens")
    return Usage(
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
        count(usage, "total_tokens"),
        count(usage, "reasoning_tokens") if reasoning is None else reasoning,
        count(timings, "cache_n") if cached is None else cached,
    )


class SglangIds(Struct):
    input_ids: list[int] | None = None
    output_ids: list[list[int]] | None = None  # one list a choice


def read_sglang_ids(sglext: dict[str, Any]) -> SglangIds:
    """Raises ValueError."""
    return msgspec.convert(sglext, SglangIds)


class _Entry(Struct):
    token: str = ""
    logprob: float | None = None
    bytes: list[int] | None = None
    top_logprobs: "list[_Entry] | None" = None


class _Logprobs(Struct):
    content: list[_Entry] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


def read_logprobs(logprobs: dict[str, Any]) -> list[Logprob]:
    """Reads the chat shape and the classic completions shape. Raises ValueError."""
    shape = msgspec.convert(logprobs, _Logprobs)
    if shape.content is not None:
        return [
            Logprob(
                entry.token,
                entry.logprob,
                tuple(
                    (top.token, top.logprob) for top in entry.top_logprobs or () if top.logprob is not None
                ),
                None if entry.bytes is None else bytes(entry.bytes),
            )
            for entry in shape.content
        ]
    tokens = shape.tokens or []
    rows = zip(tokens, shape.token_logprobs or [], shape.top_logprobs or [None] * len(tokens), strict=True)
    return [
        Logprob(
            token, logprob, tuple((text, value) for text, value in (top or {}).items() if value is not None)
        )
        for token, logprob, top in rows
    ]


def error_code(body: Any) -> Any:
    """Beside the message, whether or not both are nested under `error`."""
    inner = body.get("error") if isinstance(body, dict) else None
    error = inner if isinstance(inner, dict) else body
    return error.get("code") if isinstance(error, dict) else None


def error_message(body: Any) -> str:
    """The message in any server's error shape, on one line."""
    while isinstance(body, dict) and (
        inner := body.get("error") or body.get("message") or body.get("detail")
    ):
        body = inner
    return " ".join(str(body or "no message").split())[:300]


def whole_body(raw: bytes) -> Any:
    """The JSON, or else the text."""
    try:
        return decode_json(raw)
    except ValueError:
        return raw.decode(errors="replace")


def dig(value: Any, *path: str | int) -> Any:
    """`value[path[0]][path[1]]...`, or None where a server's JSON has another shape."""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
