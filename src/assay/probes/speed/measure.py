"""From stamped bytes to rates. Tokens come from `usage`, never from counting chunks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from assay.oracles.rules.validity import invalid
from assay.probes.framework import ArmView
from assay.probes.speed.collect import Round
from assay.records import Reply

_BUSY_SHARE = 0.9
_MIN_BUSY_S = 0.25
_MAX_LAG_S = 0.02
_MAX_LAG_SHARE = 0.02  # of a request's duration
_MIN_TOKENS = 8
_BURST_TOKENS_PER_S = 3000
_BURST_SHARE = 0.1  # of the wait before it
_EMPTY_BLOCK_TOKENS = 4  # the tags and line breaks of a reasoning block with nothing in it
_LEAST_BYTES_A_TOKEN = 2  # Reasoning with fewer is a summary of what was counted.
_UNSTREAMED_SHARE = 0.1  # of a reply's tokens, which may be tags and parts of a character
EMPTY = "the reply was empty"
THROTTLED = "the server throttled requests (HTTP 429)"


class Sample(NamedTuple):
    id: str
    ttft_s: float
    first_answer_s: float | None
    cold_tokens: int | None  # prompt tokens that no cache served
    prompt_tokens: int | None
    tokens: int
    decode_tokens: float  # after the first chunk
    decode_s: float
    first_chunk_known: bool
    started_at: float
    ended_at: float
    hides_reasoning: bool = False  # so its TTFT is more than prefill

    @property
    def burst(self) -> bool:
        """Came all at once after a wait, so its pace is that of a buffer emptying, not of decoding."""
        return self.decode_s < min(self.decode_tokens / _BURST_TOKENS_PER_S, _BURST_SHARE * self.ttft_s)


@dataclass(slots=True)
class Measured:
    round: Round
    samples: list[Sample] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # reasons
    failed: list[str] = field(default_factory=list)  # exchange ids
    throttled: bool = False

    @property
    def decode_rate(self) -> float | None:
        timed = [sample for sample in self.samples if sample.decode_s > 0 and sample.decode_tokens > 0]
        return sum(s.decode_tokens for s in timed) / sum(s.decode_s for s in timed) if timed else None

    @property
    def buffered(self) -> bool:
        return 2 * sum(sample.burst for sample in self.samples) > len(self.samples)

    @property
    def prefill_rate(self) -> float | None:
        timed = [s for s in self.samples if s.cold_tokens and s.ttft_s > 0 and not s.hides_reasoning]
        return sum(s.cold_tokens or 0 for s in timed) / sum(s.ttft_s for s in timed) if timed else None

    @property
    def throughput(self) -> float | None:
        return sum(sample.tokens for sample in self.samples) / self.round.wall_s if self.samples else None

    @property
    def saturation(self) -> str | None:
        """How the client, not the server, set the pace."""
        own = self.round
        if own.wall_s < _MIN_BUSY_S:
            return None  # Too few ticks to tell.
        if own.client_cpu_s > _BUSY_SHARE * own.wall_s:
            return f"it used {own.client_cpu_s / own.wall_s:.0%} of a core"
        request_s = own.wall_s * own.concurrency / own.requests
        if own.client_lag_s > max(_MAX_LAG_S, _MAX_LAG_SHARE * request_s):
            return f"it read replies {own.client_lag_s * 1000:.0f} ms late"
        return None

    @property
    def peak_in_flight(self) -> int:
        changes = sorted(change for s in self.samples for change in ((s.started_at, 1), (s.ended_at, -1)))
        peak = level = 0
        for _, step in changes:
            level += step
            peak = max(peak, level)
        return peak


Rate = Callable[[Measured], float | None]


def measure(arm: ArmView) -> list[Measured]:
    # Text after an ignored EOS is not judged, so the warm-up shows whether the output is sound.
    warm_ups = (arm.reply(f"warm-up/{workload}") for workload in ("prose", "code", "prompts"))
    unsound = next((why for reply in warm_ups if reply and reply.ok and (why := invalid(reply))), None)
    rounds = []
    for name in arm.note_keys("round/"):
        measured = Measured(msgspec.convert(arm.note(name), Round))
        for slot in range(measured.round.requests):
            if (reply := arm.reply(f"{measured.round.prefix}{slot}")) is None:
                measured.left_out["the exchange is missing"] += 1
                continue
            measured.throttled |= reply.throttled_s > 0
            if why := reply.failure or invalid(reply) or unsound:
                measured.left_out[why] += 1
                measured.failed.append(reply.id)
            elif isinstance(sample := _sample(reply), str):
                measured.left_out[sample] += 1
            else:
                measured.samples.append(sample)
        # A wait lengthens the round and lightens the load on its other requests, so none of it is timed.
        if measured.throttled and measured.samples:
            measured.left_out[THROTTLED] += len(measured.samples)
            measured.samples.clear()
        rounds.append(measured)
    return rounds


def streamed_tokens(reply: Reply) -> int | None:
    """The counted tokens that came in the stream. None if unknown, as when reasoning is summarised."""
    usage = reply.usage
    tokens, thought = usage.completion_tokens or 0, usage.reasoning_tokens or 0
    if thought <= _EMPTY_BLOCK_TOKENS:
        return tokens
    if not reply.reasoning.strip():
        counted_apart = usage.total_tokens == (usage.prompt_tokens or 0) + tokens + thought
        return tokens if counted_apart else max(0, tokens - thought)
    chunk_a_token = reply.timing is not None and reply.timing.chunks >= (1 - _UNSTREAMED_SHARE) * tokens
    least_bytes = _LEAST_BYTES_A_TOKEN * (thought - _EMPTY_BLOCK_TOKENS)
    return tokens if chunk_a_token or len(reply.reasoning.encode(errors="replace")) >= least_bytes else None


def _sample(reply: Reply) -> Sample | str:
    timing, usage, tokens = reply.timing, reply.usage, reply.usage.completion_tokens
    if not (reply.reasoning + reply.answer).strip():
        return "the reply held only hidden reasoning" if usage.reasoning_tokens else EMPTY
    if timing is None:
        return "the server did not stream"
    if not tokens:
        return "the server gave no usage, and chunks are not tokens"
    streamed = streamed_tokens(reply)
    if streamed is None:
        return "the server streamed only part of the reasoning that it counted"
    if streamed < min(_MIN_TOKENS, reply.ask.token_limit or _MIN_TOKENS):
        return f"the reply stopped within {_MIN_TOKENS} tokens"
    hides_reasoning = (usage.reasoning_tokens or 0) > _EMPTY_BLOCK_TOKENS and not reply.reasoning.strip()
    # A running count may or may not include what is hidden.
    known = (
        timing.first_chunk_tokens is not None and timing.first_chunk_tokens <= tokens and not hides_reasoning
    )
    first = timing.first_chunk_tokens if known else max(1, round(timing.first_chunk_share * streamed))
    return Sample(
        reply.id,
        timing.first_token_s,
        timing.first_answer_s,
        usage.prompt_tokens and max(0, usage.prompt_tokens - (usage.cached_tokens or 0)),
        usage.prompt_tokens,
        tokens,
        streamed - (first or 0),
        timing.last_token_s - timing.first_token_s,
        known,
        reply.started_at,
        reply.started_at + reply.elapsed_s,
        hides_reasoning,
    )
