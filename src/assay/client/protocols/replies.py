"""The bytes of a reply in any API, as a `Reply`."""

import re
from bisect import bisect_left

from msgspec.structs import replace

from assay.chat.reasoning import split_reasoning
from assay.client.protocols import errors, wire
from assay.client.protocols.openai_chunks import Choice, Chunks
from assay.records import Breakdown, Ending, Exchange, Reply, Timing, Usage

_EVERYDAY_WORDS = frozenset({"model", "messages", "input", "prompt", "stream", "n", "stop"})
_KIMI_K3, _KIMI_K3_OPENING_TOKENS = re.compile(r"kimi.?k3", re.IGNORECASE), 3


def read(bare: Reply, exchange: Exchange, raw: bytes, reader: type[Chunks] = Chunks) -> Reply:
    """`bare` has what is known without reading the bytes, such as a broken connection."""
    streamed = bare.ask.stream and not raw.lstrip().startswith(b"{")
    chunks = reader(streamed)
    chunks.read(raw)
    if bare.ask.stream and not streamed:
        chunks.defects.append("a stream was asked for, and one JSON body came")
    shared = replace(
        bare,
        refused_in_stream=streamed and _refuses_a_field(exchange, chunks),
        lapses=chunks.lapses() if streamed and bare.ask.is_chat else None,
        choices=len(chunks.choices),
        usage_asked=chunks.usage_asked(exchange.request.body or {}),
        usage=_with_unbilled(chunks, exchange),
        prompt_token_ids=chunks.prompt_token_ids,
        prompt_text=chunks.prompt_text,
        body=chunks.extras if streamed else wire.whole_body(raw),
    )
    if shared.ok and (failure := chunks.failure or _unfinished(chunks)):
        shared = replace(shared, breakdown=failure[0], failure=failure[1])
    choices = [choice for _, choice in sorted(chunks.choices.items())] or [Choice(streamed, [])]
    first, *others = (_with_choice(shared, choice, chunks.ending(choice)) for choice in choices)
    return replace(
        first,
        other_choices=tuple(others),
        defects=tuple(dict.fromkeys(chunks.defects)),
        timing=_timing(choices[0], exchange, first) if streamed else None,
    )


def _with_unbilled(chunks: Chunks, exchange: Exchange) -> Usage:
    """Kimi K3's vendor does not bill the tokens that open a reply, so servers leave them out of usage."""
    usage, ids = chunks.counted(), chunks.prompt_token_ids or ()
    billed = usage.prompt_tokens or 0
    if len(ids) - billed != _KIMI_K3_OPENING_TOKENS or (usage.cached_tokens or 0) > billed:
        return usage
    if not _KIMI_K3.search(str(wire.dig(exchange.request.body, "model"))):
        return usage
    total = usage.total_tokens and usage.total_tokens + _KIMI_K3_OPENING_TOKENS
    return replace(usage, prompt_tokens=len(ids), total_tokens=total)


def _unfinished(chunks: Chunks) -> tuple[Breakdown, str] | None:
    reasons = [choice.finish_reason for choice in chunks.choices.values()]
    if not (reasons and all(reasons)):
        what = "stream" if chunks.streamed else "reply"
        return Breakdown.NO_ENDING, f"the {what} ended with no finish reason"
    for reason in reasons:
        if chunks.endings.get(reason) is Ending.GAVE_UP:
            return Breakdown.GAVE_UP, f"the server gave up, with finish reason {reason!r}"
    return None


def _refuses_a_field(exchange: Exchange, chunks: Chunks) -> bool:
    """vLLM checks some fields only after HTTP 200. Old versions give a crash code 400 too."""
    if exchange.error or len(chunks.errors) != 1:
        return False
    if errors.blames_the_request(chunks.errors[0]):
        return not any(any(one.content) or any(one.reasoning) or one.calls for one in chunks.choices.values())
    if chunks.choices:
        return False
    named = set(re.findall(r"\w+", wire.error_message(chunks.errors[0]))) & set(exchange.request.body or ())
    return wire.error_code(chunks.errors[0]) == 400 and bool(named - _EVERYDAY_WORDS)


def _with_choice(shared: Reply, choice: Choice, ending: Ending) -> Reply:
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
        ending=ending,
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
