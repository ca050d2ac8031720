"""Parses an exchange into a reply. It never raises: whatever is wrong becomes the reply's `failure`."""

import base64
import hashlib
import json
import re
from bisect import bisect_left
from typing import Any

from assay.chat.reasoning import split_reasoning
from assay.client import sse, wire
from assay.records import Exchange, Logprob, Reply, Timing, ToolCall, excerpt

GENERATION_PATHS = ("/chat/completions", "/completions")
_EVERYDAY_WORDS = frozenset({"model", "messages", "prompt", "stream", "n", "stop"})


class _Collector:
    """Joins the chunks of one reply, remembering the byte offset of each piece of output."""

    def __init__(self, streamed: bool) -> None:
        self.streamed = streamed
        self.content: list[str] = []
        self.content_ends: list[int] = []
        self.reasoning: list[str] = []
        self.calls: dict[int, tuple[list[str], list[str], list[str]]] = {}  # ids, names, argument pieces
        self.first_call_end: int | None = None
        self.output: list[tuple[int, int, int | None]] = []  # offset, characters, running token count
        self.finish_reasons: dict[int, str | None] = {}
        self.token_ids: list[int] | None = None
        self.logprobs: list[Logprob] | None = None
        self.usage: dict[str, Any] | None = None
        self.extras: dict[str, Any] = {}
        self.prompt_token_ids: list[int] | None = None
        self.prompt_text: str | None = None
        self.failure: str | None = None
        self.errors: list[Any] = []
        self.defects: list[str] = []

    def feed(self, end: int, data: bytes) -> None:
        try:
            chunk = wire.decode_chunk(data)
            if chunk.error or chunk.object == "error":
                self.errors.append(wire.decode_json(data))
                self.failure = self.failure or f"error event: {wire.error_message(self.errors[0])}"
            if chunk.usage:
                self.usage = chunk.usage
            if chunk.timings or chunk.metrics or chunk.sglext:
                sglext = self.extras.get("sglext", {}) | (chunk.sglext or {})  # It may come in two chunks.
                named = {"timings": chunk.timings, "metrics": chunk.metrics, "sglext": sglext}
                self.extras |= {name: value for name, value in named.items() if value}
            if chunk.prompt_token_ids or chunk.prompt_text:
                self.prompt_token_ids = chunk.prompt_token_ids or self.prompt_token_ids
                self.prompt_text = chunk.prompt_text or self.prompt_text
            for choice in chunk.choices or ():
                self._add_choice(end, chunk, choice)
            if chunk.sglext:
                ids = wire.read_sglang_ids(chunk.sglext)
                self.prompt_token_ids = ids.input_ids or self.prompt_token_ids
                self.token_ids = ids.output_ids[0] if ids.output_ids else self.token_ids
        except ValueError as error:
            shown = excerpt(data[:200].decode(errors="replace"), 60)
            self.failure = self.failure or f"malformed reply {shown}: {str(error)[:100]}"

    def _add_choice(self, end: int, chunk: wire.Chunk, choice: wire.Choice) -> None:
        index = choice.index or 0
        finished = self.finish_reasons.get(index)
        self.finish_reasons[index] = finished or choice.finish_reason
        if finished and choice.finish_reason not in (None, finished):
            self.defects.append(f"finish reason {finished!r} was followed by {choice.finish_reason!r}")
        if index:
            return
        characters = self._add_text(end, choice)
        if characters and finished:
            self.defects.append("output arrived after the finish reason")
        if (ids := choice.token_ids or choice.response_token_ids) is not None:
            self.token_ids = self.token_ids or []
            self.token_ids += ids
        if choice.prompt_token_ids:
            self.prompt_token_ids = choice.prompt_token_ids
        if choice.logprobs:
            self.logprobs = self.logprobs or []
            self.logprobs += wire.read_logprobs(choice.logprobs)
        if characters:
            running = None
            if chunk.usage or chunk.timings:
                running = wire.count(chunk.usage, "completion_tokens") or wire.count(
                    chunk.timings, "predicted_n"
                )
            self.output.append(
                (end, characters, running or (len(self.token_ids) if self.token_ids else None))
            )

    def _add_text(self, end: int, choice: wire.Choice) -> int:
        delta = choice.delta or choice.message
        characters = 0
        if text := (delta.content if delta else choice.text):
            self.content.append(text)
            self.content_ends.append(end)
            characters = len(text)
        if delta is None:
            return characters
        if self.streamed != (delta is choice.delta):
            self.defects.append("a chunk must hold a delta, and a whole reply a message")
        if delta.role and delta.role != "assistant":
            self.defects.append(f"the reply's role is {excerpt(delta.role, 20)}")
        if thought := delta.reasoning or delta.reasoning_content:
            self.reasoning.append(thought)
            characters += len(thought)
        if delta.tool_calls:
            self.first_call_end = self.first_call_end or end
            characters += sum(self._add_call(place, call) for place, call in enumerate(delta.tool_calls))
        return characters

    def _add_call(self, place: int, call: wire.CallDelta) -> int:
        ids, names, pieces = self.calls.setdefault(place if call.index is None else call.index, ([], [], []))
        function = call.function or wire.Function()
        if self.streamed and call.index is None:
            self.defects.append("a streamed tool call has no index")
        arguments = function.arguments or ""
        if not isinstance(function.arguments, str | None):
            self.defects.append("tool arguments are not a JSON string")
            arguments = json.dumps(function.arguments)
        if call.id and ids and call.id != ids[0]:
            self.defects.append("two tool calls share one index, so a client joins them")
        if function.name and function.name in names:
            self.defects.append("a tool's name is sent twice, so a client doubles it")
        if call.id:
            ids.append(call.id)
        names.append(function.name or "")
        pieces.append(arguments)
        return len(names[-1]) + len(arguments)

    def timing(self, exchange: Exchange, answer: str, total_tokens: int | None) -> Timing | None:
        if (
            not self.output
            or not exchange.arrived_bytes
            or len(exchange.arrived_us) != len(exchange.arrived_bytes)
        ):
            return None

        def read_of(end: int) -> int:
            return min(bisect_left(exchange.arrived_bytes, end), len(exchange.arrived_bytes) - 1)

        def seconds(end: int) -> float:
            return exchange.arrived_us[read_of(end)] / 1e6

        # Chunks that came in one read share one time stamp, so together they are the first chunk.
        first_read_end = exchange.arrived_bytes[read_of(self.output[0][0])]
        first = [piece for piece in self.output if piece[0] <= first_read_end] or self.output[:1]
        first_tokens = first[-1][2]
        if first_tokens is None and total_tokens is not None and 0 <= total_tokens - len(self.output) <= 1:
            first_tokens = len(first)  # One token a chunk; the end-of-text token has no chunk.
        answer_end = self._answer_end(answer)
        return Timing(
            first_token_s=seconds(self.output[0][0]),
            last_token_s=seconds(self.output[-1][0]),
            first_answer_s=None if answer_end is None else seconds(answer_end),
            first_chunk_tokens=first_tokens,
            first_chunk_share=sum(piece[1] for piece in first) / sum(piece[1] for piece in self.output),
            chunks=len(self.output),
        )

    def _answer_end(self, answer: str) -> int | None:
        """The offset of the chunk that holds the answer's first visible character."""
        if not answer.strip():
            return self.first_call_end
        before = sum(map(len, self.content)) - len(answer.lstrip())
        for text, end in zip(self.content, self.content_ends, strict=True):
            before -= len(text)
            if before < 0:
                return end
        return None


def raw_bytes(exchange: Exchange) -> bytes:
    if not exchange.raw_is_base64:
        return exchange.raw.encode()
    try:
        return base64.b64decode(exchange.raw)
    except ValueError:
        return b""


def _whole_body(raw: bytes) -> Any:
    try:
        return wire.decode_json(raw)
    except ValueError:
        return raw.decode(errors="replace")


def parse(exchange: Exchange) -> Reply:
    request, raw = exchange.request, raw_bytes(exchange)
    head: dict[str, Any] = {
        name: getattr(exchange, name)
        for name in ("id", "arm", "key", "request", "http_status", "started_at", "elapsed_s", "throttled_s")
    }
    if exchange.http_status != 200:
        body = _whole_body(raw)
        failure = exchange.error or f"HTTP {exchange.http_status}: {wire.error_message(body)}"
        return Reply(**head, failure=failure, body=body)
    if not (request.path.startswith("/v1/") and request.path.endswith(GENERATION_PATHS)):
        return Reply(**head, failure=exchange.error, body=_whole_body(raw))

    wanted_stream = bool((request.body or {}).get("stream"))
    streamed = wanted_stream and not raw.lstrip().startswith(b"{")
    collector = _Collector(streamed)
    if streamed:
        _read_stream(raw, collector)
    else:
        collector.feed(len(raw), raw)
        if wanted_stream:
            collector.defects.append("a stream was asked for, and one JSON body came")
    return _assemble(exchange, head, collector, collector.extras if streamed else _whole_body(raw), streamed)


def _read_stream(raw: bytes, collector: _Collector) -> None:
    done = False
    for end, data in sse.events(raw):
        if data == b"[DONE]":
            done = True
        elif done:
            # Clients stop reading at [DONE], so what follows never reaches a user.
            collector.defects.append("events arrived after [DONE]")
            return
        else:
            collector.feed(end, data)


def _refuses_a_field(exchange: Exchange, parts: _Collector) -> bool:
    """vLLM checks some fields only after HTTP 200. Old versions give a crash code 400 too."""
    if exchange.error or parts.finish_reasons or len(parts.errors) != 1:
        return False
    named = set(re.findall(r"\w+", wire.error_message(parts.errors[0]))) & set(exchange.request.body or ())
    return wire.error_code(parts.errors[0]) == 400 and bool(named - _EVERYDAY_WORDS)


def _assemble(
    exchange: Exchange, head: dict[str, Any], parts: _Collector, body: Any, streamed: bool
) -> Reply:
    content, field = "".join(parts.content), "".join(parts.reasoning)
    calls = tuple(
        ToolCall(ids[0] if ids else None, "".join(names), "".join(pieces))
        for _, (ids, names, pieces) in sorted(parts.calls.items())
    )
    closed: bool | None
    if field:
        reasoning, answer, closed = field, content, bool(content or calls)
    elif exchange.request.path.endswith("/chat/completions"):
        reasoning, answer, closed = split_reasoning(content, exchange.request.opens_reasoning and not calls)
    else:
        reasoning, answer, closed = "", content, None
    failure = exchange.error or parts.failure
    if not failure and not (parts.finish_reasons and all(parts.finish_reasons.values())):
        failure = f"the {'stream' if streamed else 'reply'} ended with no finish reason"
    reason = parts.finish_reasons.get(0)
    if not failure and reason in ("error", "abort"):
        failure = f"the server gave up, with finish reason {reason!r}"
    for what, indices in (("choices", parts.finish_reasons), ("tool calls", parts.calls)):
        if sorted(indices) != list(range(len(indices))):
            parts.defects.append(f"{what} are numbered {sorted(indices)[:8]}, not from 0 upwards")
    usage = wire.read_usage(parts.usage)
    return Reply(
        **head,
        failure=failure,
        refused_in_stream=streamed and _refuses_a_field(exchange, parts),
        defects=tuple(dict.fromkeys(parts.defects)),
        content=content,
        reasoning_field=field,
        answer=answer,
        reasoning=reasoning,
        reasoning_closed=closed,
        tool_calls=calls,
        finish_reason=reason,
        choices=len(parts.finish_reasons),
        usage=usage,
        token_ids=parts.token_ids,
        prompt_token_ids=parts.prompt_token_ids,
        prompt_text=parts.prompt_text,
        logprobs=None if parts.logprobs is None else tuple(parts.logprobs),
        timing=parts.timing(exchange, answer, usage.completion_tokens) if streamed else None,
        body=body,
    )


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def ids_sha256(ids: list[int]) -> str:
    return text_sha256(",".join(map(str, ids)))
