"""The bytes of a chat or completions reply, as a `Reply`."""

import re
from bisect import bisect_left

from msgspec.structs import replace

from assay.chat.reasoning import split_reasoning
from assay.client.protocols import wire
from assay.client.protocols.openai_chunks import Choice, Chunks
from assay.records import Breakdown, Ending, Exchange, Reply, Timing

_EVERYDAY_WORDS = frozenset({"model", "messages", "prompt", "stream", "n", "stop"})
_ENDINGS = {
    None: Ending.MISSING,
    "": Ending.MISSING,
    "stop": Ending.STOP,
    "length": Ending.LIMIT,
    "tool_calls": Ending.TOOL_CALLS,
    "function_call": Ending.TOOL_CALLS,
    "content_filter": Ending.FILTERED,
    "error": Ending.GAVE_UP,
    "abort": Ending.GAVE_UP,
    "aborted": Ending.GAVE_UP,
    "insufficient_system_resource": Ending.GAVE_UP,  # DeepSeek
}


def read(bare: Reply, exchange: Exchange, raw: bytes) -> Reply:
    """`bare` has what is known without reading the bytes, such as a broken connection."""
    streamed = bare.ask.stream and not raw.lstrip().startswith(b"{")
    chunks = Chunks(streamed)
    chunks.read(raw)
    if bare.ask.stream and not streamed:
        chunks.defects.append("a stream was asked for, and one JSON body came")
    options = (exchange.request.body or {}).get("stream_options")
    shared = replace(
        bare,
        refused_in_stream=streamed and _refuses_a_field(exchange, chunks),
        lapses=chunks.lapses() if streamed and bare.ask.is_chat else None,
        choices=len(chunks.choices),
        usage_asked=not streamed or (isinstance(options, dict) and bool(options.get("include_usage"))),
        usage=wire.read_usage(chunks.usage, chunks.extras.get("timings")),
        prompt_token_ids=chunks.prompt_token_ids,
        prompt_text=chunks.prompt_text,
        body=chunks.extras if streamed else wire.whole_body(raw),
    )
    if shared.ok and (failure := chunks.failure or _unfinished(chunks)):
        shared = replace(shared, breakdown=failure[0], failure=failure[1])
    choices = [choice for _, choice in sorted(chunks.choices.items())] or [Choice(streamed, [])]
    first, *others = (_with_choice(shared, choice) for choice in choices)
    return replace(
        first,
        other_choices=tuple(others),
        defects=tuple(dict.fromkeys(chunks.defects)),
        timing=_timing(choices[0], exchange, first) if streamed else None,
    )


def _unfinished(chunks: Chunks) -> tuple[Breakdown, str] | None:
    reasons = [choice.finish_reason for choice in chunks.choices.values()]
    if not (reasons and all(reasons)):
        what = "stream" if chunks.streamed else "reply"
        return Breakdown.NO_ENDING, f"the {what} ended with no finish reason"
    for reason in reasons:
        if _ENDINGS.get(reason) is Ending.GAVE_UP:
            return Breakdown.GAVE_UP, f"the server gave up, with finish reason {reason!r}"
    return None


def _refuses_a_field(exchange: Exchange, chunks: Chunks) -> bool:
    """vLLM checks some fields only after HTTP 200. Old versions give a crash code 400 too."""
    if exchange.error or chunks.choices or len(chunks.errors) != 1:
        return False
    named = set(re.findall(r"\w+", wire.error_message(chunks.errors[0]))) & set(exchange.request.body or ())
    return wire.error_code(chunks.errors[0]) == 400 and bool(named - _EVERYDAY_WORDS)


def _with_choice(shared: Reply, choice: Choice) -> Reply:
    content, field, calls = "".join(choice.content), "".join(choice.reasoning), choice.tool_calls()
    closed: bool | None
    if field:
        reasoning, answer, closed = field, content, bool(content or calls)
    elif shared.ask.is_chat:
        reasoning, answer, closed = split_reasoning(content, shared.request.opens_reasoning and not calls)
    else:
        reasoning, answer, closed = "", content, None
    return replace(
        shared,
        content=content,
        reasoning_field=field,
        answer=answer,
        reasoning=reasoning,
        reasoning_closed=closed,
        tool_calls=calls,
        ending=_ENDINGS.get(choice.finish_reason, Ending.UNKNOWN),
        finish_reason=choice.finish_reason,
        token_ids=choice.token_ids,
        logprobs=None if choice.logprobs is None else tuple(choice.logprobs),
    )


def _timing(choice: Choice, exchange: Exchange, reply: Reply) -> Timing | None:
    output, arrived = choice.output, exchange.arrived_bytes
    if not output or not arrived or len(exchange.arrived_us) != len(arrived):
        return None

    def read_of(end: int) -> int:
        return min(bisect_left(arrived, end), len(arrived) - 1)

    def seconds(end: int) -> float:
        return exchange.arrived_us[read_of(end)] / 1e6

    # Chunks that came in one read share one time stamp, so together they are the first chunk.
    first_read_end = arrived[read_of(output[0][0])]
    first = [piece for piece in output if piece[0] <= first_read_end] or output[:1]
    first_tokens, total_tokens = first[-1][2], reply.usage.completion_tokens
    if first_tokens is None and total_tokens is not None and 0 <= total_tokens - len(output) <= 1:
        first_tokens = len(first)  # One token a chunk; the end-of-text token has no chunk.
    answer_end = _answer_end(choice, reply.answer)
    return Timing(
        first_token_s=seconds(output[0][0]),
        last_token_s=seconds(output[-1][0]),
        first_answer_s=None if answer_end is None else seconds(answer_end),
        first_chunk_tokens=first_tokens,
        first_chunk_share=sum(piece[1] for piece in first) / sum(piece[1] for piece in output),
        chunks=len(output),
    )


def _answer_end(choice: Choice, answer: str) -> int | None:
    """The offset of the chunk that holds the answer's first visible character."""
    if not answer.strip():
        return choice.first_call_end
    before = sum(map(len, choice.content)) - len(answer.lstrip())
    for text, end in zip(choice.content, choice.content_ends, strict=True):
        before -= len(text)
        if before < 0:
            return end
    return None
