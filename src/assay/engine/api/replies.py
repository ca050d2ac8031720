"""Updates to reply bodies. An unstreamed reply is its stream's updates joined, so the two cannot differ."""

import secrets
import time
from dataclasses import replace
from itertools import chain

import msgspec

from assay.chat.parsers.events import CallDelta, Event
from assay.chat.parsers.output import collect
from assay.engine.api.bodies import ApiError, Chat, Completion, Generation, Object
from assay.engine.api.logprobs import Spelling
from assay.engine.api.status import fingerprint, request_metrics
from assay.engine.assembly import Engine
from assay.engine.request import Request
from assay.engine.sequence import Sequence, Update

_MAX_SCORES = 4_000_000


def _score_count(request: Request) -> int:
    return len(request.prompt) * (request.prompt_logprobs or 0) + request.max_tokens * (request.logprobs or 0)


def encode_event(event: Object) -> bytes:
    return b"data: " + msgspec.json.encode(event) + b"\n\n"


class Reply:
    prefix: str
    whole_object: str
    chunk_object: str
    last_event = b"data: [DONE]\n\n"

    def __init__(self, engine: Engine, body: Generation, requests: list[Request]) -> None:
        if body.n * sum(map(_score_count, requests)) > _MAX_SCORES:
            raise ApiError(f"A reply may hold at most {_MAX_SCORES:,} logprobs. Ask for fewer.", "logprobs")
        self.engine, self.options = engine, body
        self.spelling = Spelling(engine.vocabulary, body.return_tokens_as_token_ids)
        self.sequences = [
            engine.sequence(request, choice) for request in requests for choice in range(body.n)
        ]
        self.updates: dict[Sequence, list[Update]] = {sequence: [] for sequence in self.sequences}
        self.head = {
            "id": f"{self.prefix}-{secrets.token_hex(8)}",
            "created": int(time.time()),
            "model": engine.config.name,
        }

    @property
    def finished(self) -> bool:
        return all(updates and updates[-1].finish_reason for updates in self.updates.values())

    def add(self, update: Update) -> None:
        self.updates[update.sequence].append(update)

    def choice(self, update: Update, first: bool) -> Object:
        raise NotImplementedError

    def prompt_fields(self) -> Object:
        """What goes at the top level of a whole reply, or of a stream's first chunk."""
        return {}

    def whole(self) -> Object:
        choices = [self.choice(_joined(updates), first=True) for updates in self.updates.values()]
        written = self.head | {"object": self.whole_object, "choices": choices}
        return self.engine.parts.whole(self.options, written | self.prompt_fields() | self._totals())

    def chunks(self, update: Update) -> list[Object]:
        """The stream's events for an update that has just been added."""
        chunk = self._chunk([self.choice(update, first=len(self.updates[update.sequence]) == 1)])
        options = self.options.stream_options
        if options.include_usage and options.continuous_usage_stats:
            chunk["usage"] = self._usage([update.sequence])
        return (
            [chunk, self._chunk([]) | self._totals()] if options.include_usage and self.finished else [chunk]
        )

    def encode(self, event: Object) -> bytes:
        return encode_event(event)

    def failure(self, chat_error: Object) -> Object:
        """The event that ends a stream on an error."""
        return chat_error

    def _chunk(self, choices: list[Object]) -> Object:
        return self.head | {"object": self.chunk_object, "choices": choices}

    def _common(self, update: Update) -> Object:
        return {
            "index": self.sequences.index(update.sequence),
            "finish_reason": update.finish_reason,
            "stop_reason": update.sequence.stop_reason if update.finish_reason else None,
            "token_ids": update.tokens if self.options.return_token_ids else None,
        }

    def _totals(self) -> Object:
        return {
            "usage": self._usage(self.sequences),
            "system_fingerprint": fingerprint(self.engine),
            "metrics": request_metrics(self.sequences, self.engine.drafter),
        }

    def _usage(self, sequences: list[Sequence]) -> Object:
        """The choices of one prompt count it once."""
        firsts, latest = sequences[:: self.options.n], [self.updates[sequence][-1] for sequence in sequences]
        prompt = sum(sequence.prompt_len for sequence in firsts)
        completion = sum(update.completion_tokens for update in latest)
        counts = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(sequence.cached_tokens for sequence in firsts)},
            "completion_tokens_details": {
                "reasoning_tokens": sum(update.reasoning_tokens for update in latest)
            },
        }
        return self.engine.parts.usage(self.options, counts)


def _joined(updates: list[Update]) -> Update:
    return replace(
        updates[-1],
        tokens=list(chain.from_iterable(update.tokens for update in updates)),
        events=list(chain.from_iterable(update.events for update in updates)),
        scores=list(chain.from_iterable(update.scores for update in updates)),
    )


class CompletionReply(Reply):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, engine: Engine, body: Completion) -> None:
        super().__init__(engine, body, engine.prompter.completion(body))
        self.body = body
        self.offsets = dict.fromkeys(self.sequences, 0)

    def choice(self, update: Update, first: bool) -> Object:
        sequence, request = update.sequence, update.sequence.request
        echo, logprobs, scored = first and self.body.echo, None, None
        text = (self.engine.vocabulary.decode(request.prompt) if echo else "") + collect(
            update.events
        ).content
        if request.logprobs is not None:
            scores = sequence.prompt_scores + update.scores if echo else update.scores
            lead = request.prompt[0] if echo else None
            logprobs, self.offsets[sequence] = self.spelling.classic(scores, lead, self.offsets[sequence])
        if request.prompt_logprobs is not None and not self.body.stream:
            scored = self.spelling.prompt(sequence.prompt_scores)
        return self._common(update) | {
            "text": text,
            "logprobs": logprobs,
            "prompt_logprobs": scored,
            "prompt_token_ids": request.prompt if first and self.body.return_token_ids else None,
        }


class ChatReply(Reply):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, engine: Engine, body: Chat) -> None:
        self.request, self.prompt_text = engine.prompter.chat(body)
        super().__init__(engine, body, [self.request])
        self.body = body

    def prompt_fields(self) -> Object:
        scored = self.request.prompt_logprobs is not None
        return {
            "prompt_token_ids": self.request.prompt if self.body.return_token_ids else None,
            "prompt_text": self.prompt_text if self.body.return_prompt_text else None,
            "prompt_logprobs": self.spelling.prompt(self.sequences[0].prompt_scores) if scored else None,
        }

    def chunks(self, update: Update) -> list[Object]:
        chunks = super().chunks(update)
        if len(self.updates[update.sequence]) > 1:
            return chunks
        index, delta = self.sequences.index(update.sequence), {"role": "assistant", "content": ""}
        opening = self._chunk([{"index": index, "delta": delta, "logprobs": None, "finish_reason": None}])
        return [opening | self.prompt_fields(), *chunks]

    def choice(self, update: Update, first: bool) -> Object:
        text = {"delta": _delta(update.events)} if self.body.stream else {"message": _message(update.events)}
        logprobs = self.spelling.chat(update.scores) if self.body.logprobs else None
        return self._common(update) | text | {"logprobs": logprobs}


def _message(events: list[Event]) -> Object:
    calls = [event for event in events if isinstance(event, CallDelta)]
    text = collect(event for event in events if not isinstance(event, CallDelta))
    message: Object = {"role": "assistant", "content": text.content, "reasoning": text.reasoning or None}
    if not text.content and (calls or text.reasoning):
        message["content"] = None
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in collect(calls).calls
        ]
    return message


def _delta(events: list[Event]) -> Object:
    text = collect(event for event in events if not isinstance(event, CallDelta))
    calls = [_call_delta(event) for event in events if isinstance(event, CallDelta)]
    fields = {"reasoning": text.reasoning, "content": text.content, "tool_calls": calls}
    return {name: value for name, value in fields.items() if value}


def _call_delta(call: CallDelta) -> Object:
    if call.id is None:
        return {"index": call.index, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"index": call.index, "id": call.id, "type": "function", "function": function}
