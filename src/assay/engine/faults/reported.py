"""Faults from public reports, in the handling of lengths, fields and state between requests.

The next server will have other thresholds and other garbage, so `drawn` makes a variant of each by seed.
"""

import random
import zlib
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from msgspec import structs

from assay.chat.parsers.events import CallDelta, Content, Event, Reasoning
from assay.engine.api.bodies import Chat, Generation, Object
from assay.engine.api.prompts import Prompter
from assay.engine.decoder import Decoder
from assay.engine.distribution import Floats
from assay.engine.faults.base import Fault
from assay.engine.faults.state import overwrite
from assay.engine.prefix_cache import BLOCK, PrefixCache
from assay.engine.request import Request
from assay.engine.sequence import Sequence
from assay.engine.verifier import Slot
from assay.engine.writer import Writer

_WORDS = (" the", " and", " of", " to", " in", " it", " was", ".", "!", "0", " (")
_SURE_LOGIT = 60.0


@dataclass(frozen=True)
class Variant:
    """The defaults are as reported."""

    draft_tokens: int = 3
    garbage: tuple[str, ...] = ("!",)  # what a bad row makes the likeliest
    sound_tokens: int = 1000  # of a reply
    ignores_floor_when: bool | None = None  # streamed, unstreamed, or None for always
    dropped_role: str = "developer"
    closing_tag: str = "</tool_call>"
    zeroed_counts: tuple[str, ...] = ("prompt_tokens", "completion_tokens", "total_tokens")
    window_tokens: int = 1024
    constant_seed: int = 0


def drawn(seed: int) -> Variant:
    chance = random.Random(seed)
    return Variant(
        draft_tokens=chance.randint(1, 16),
        garbage=chance.choice([("!",), ("0",), ("?",), _WORDS]),
        sound_tokens=chance.randint(500, 2048),
        ignores_floor_when=chance.choice([None, True, False]),
        closing_tag=chance.choice(["</tool_call>", "</function>", "</parameter>", "</think>"]),
        zeroed_counts=chance.choice([Variant.zeroed_counts, ("completion_tokens",), ("prompt_tokens",)]),
        window_tokens=chance.choice([512, 1024, 2048, 4096]),
        constant_seed=chance.randrange(2**31),
    )


def _spoilt(sequence: Sequence, row: Floats, garbage: tuple[str, ...]) -> Floats:
    text = garbage[zlib.crc32(f"{sequence.tokens[-2:]} {sequence.generated}".encode()) % len(garbage)]
    row = np.zeros_like(row)
    row[sequence.guide.vocabulary.spell(text)[0]] = _SURE_LOGIT
    return row


def _prompt_of_draft_length(variant: Variant) -> Fault:
    class TakesPromptForDraft(Decoder):
        def slot(self, sequence: Sequence, row: Floats, depth: int) -> Slot:
            mistaken = sequence.prompt_len == variant.draft_tokens + 1
            return super().slot(sequence, _spoilt(sequence, row, variant.garbage) if mistaken else row, depth)

    summary = f"A prompt of {variant.draft_tokens + 1} tokens is taken for a verification step."
    return Fault("prompt-of-draft-length", summary, {"decoder": TakesPromptForDraft})


def _long_reply(variant: Variant) -> Fault:
    class OutgrowsItsBuffer(Decoder):
        def slot(self, sequence: Sequence, row: Floats, depth: int) -> Slot:
            late = sequence.generated >= variant.sound_tokens
            return super().slot(sequence, _spoilt(sequence, row, _WORDS) if late else row, depth)

    summary = f"A reply turns to garbage after {variant.sound_tokens:,} tokens."
    return Fault("long-reply", summary, {"decoder": OutgrowsItsBuffer})


def _min_tokens_ignored(variant: Variant) -> Fault:
    class DropsFloor(Prompter):
        def request(self, body: Generation, *given: Any, **named: Any) -> Request:
            request = super().request(body, *given, **named)
            return (
                replace(request, min_tokens=0)
                if variant.ignores_floor_when in (None, body.stream)
                else request
            )

    return Fault("min-tokens-ignored", "min_tokens is accepted and not passed on.", {"prompter": DropsFloor})


def _role_dropped(variant: Variant) -> Fault:
    class DropsRole(Prompter):
        def history(self, body: Chat) -> list[dict[str, Any]]:
            return [one for one in super().history(body) if one["role"] != variant.dropped_role]

    summary = f"A {variant.dropped_role} message is accepted and left out of the prompt."
    return Fault("developer-dropped", summary, {"prompter": DropsRole})


@dataclass(frozen=True, slots=True)
class _SharedByChoices(Request):
    closed_by: list[Writer] = field(default_factory=list)


class _OneParserAStream(Prompter):
    def request(self, body: Generation, *given: Any, **named: Any) -> Request:
        request = super().request(body, *given, **named)
        values = {one.name: getattr(request, one.name) for one in fields(request)}
        return _SharedByChoices(**values) if body.stream else request


class _SharesItsParser(Writer):
    def take(self) -> tuple[list[Event], list[Any]]:
        events, scores = super().take()
        if not isinstance(self.request, _SharedByChoices):
            return events, scores
        if any(writer is not self for writer in self.request.closed_by):
            events = [Content(event.text) if isinstance(event, Reasoning) else event for event in events]
        elif self.reasoning and self.reasoning.closed and not self.request.closed_by:
            self.request.closed_by.append(self)
        return events, scores


def _closing_tag_in_argument(variant: Variant) -> Fault:
    def cut(call: CallDelta) -> CallDelta:
        before, tag, _ = call.arguments.partition(variant.closing_tag)
        return replace(call, arguments=before + '"}') if tag else call

    class EndsAtFirstTag(Writer):
        def take(self) -> tuple[list[Event], list[Any]]:
            events, scores = super().take()
            return [cut(event) if isinstance(event, CallDelta) else event for event in events], scores

    summary = f"A string argument ends where it holds {variant.closing_tag}."
    return Fault("closing-tag-in-argument", summary, {"writer": EndsAtFirstTag})


def _tool_stream_usage_zero(variant: Variant) -> Fault:
    def usage(body: Generation, counts: Object) -> Object:
        lost = body.stream and isinstance(body, Chat) and body.tools
        return counts | dict.fromkeys(variant.zeroed_counts, 0) if lost else counts

    return Fault("tool-stream-usage-zero", "A stream that has tools counts no tokens.", {"usage": usage})


def _window_cache_trimmed(variant: Variant) -> Fault:
    class TrimsWrappedCache(PrefixCache):
        """The last request's cache has wrapped round, and is cut back as if it had not."""

        def restore(self, tokens: list[int], salt: str | None) -> Any:
            last = self.entries[-1] if self.entries else None
            cache = super().restore(tokens, salt)
            if cache is None or last is not self.entries[-1] or len(last.tokens) <= variant.window_tokens:
                return cache
            if last.shared_length(np.array(tokens)) < min(len(tokens), len(last.tokens)):
                for start in range(BLOCK, cache.length - 2 * BLOCK, BLOCK):
                    overwrite(cache, start, start + BLOCK, cache.length - 2 * BLOCK)
            return cache

    summary = f"A cache of over {variant.window_tokens:,} tokens is spoilt when the next prompt cuts it back."
    return Fault("window-cache-trimmed", summary, {"prefix_cache": TrimsWrappedCache})


def _unseeded_same_sample(variant: Variant) -> Fault:
    class SeedsAlike(Prompter):
        def request(self, body: Generation, *given: Any, **named: Any) -> Request:
            seed = variant.constant_seed if body.seed == -1 else body.seed
            return super().request(structs.replace(body, seed=seed), *given, **named)

    return Fault(
        "unseeded-same-sample", "A request with no seed gets a constant one.", {"prompter": SeedsAlike}
    )


def faults_of(variant: Variant) -> tuple[Fault, ...]:
    shared_parser = Fault(
        "choices-share-parser",
        "In a stream, the first choice to close its reasoning closes it for all.",
        {"prompter": _OneParserAStream, "writer": _SharesItsParser},
    )
    makers = (
        _prompt_of_draft_length,
        _long_reply,
        _min_tokens_ignored,
        _role_dropped,
        _closing_tag_in_argument,
        _tool_stream_usage_zero,
        _window_cache_trimmed,
        _unseeded_same_sample,
    )
    return (shared_parser, *(make(variant) for make in makers))


FAULTS = faults_of(Variant())
