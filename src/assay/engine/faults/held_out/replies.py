"""The held-out faults that lie between the tokens and the reply's body."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from assay.chat.parsers.events import CallDelta, Content, Event
from assay.engine.api.bodies import Chat, Completion, Generation, Object
from assay.engine.distribution import Floats, Stream
from assay.engine.faults.parsing import streams
from assay.engine.sampling import Score
from assay.engine.sequence import Sequence, Update
from assay.engine.writer import Writer

_SOUND_ECHOED_TOKENS = 5


class DecodesEachTokenAlone(Writer):
    def add(self, token: int, score: Score | None, silent: bool = False) -> None:
        super().add(token, score, silent)
        self.write(self.utf8.decode(b"", final=True))


class RunsOnAfterCall(Writer):
    run_on = "assistant\n\nHere is the result of the call."

    def finish(self, truncated: bool) -> str:
        reason = super().finish(truncated)
        if reason == "tool_calls":
            self.events.append(Content(self.run_on))
        return reason


class StuckAfterEmptyCall(Writer):
    @cached_property
    def arguments(self) -> defaultdict[int, str]:
        return defaultdict(str)

    def take(self) -> tuple[list[Event], list[Score]]:
        events, scores = super().take()
        if streams(self):
            events = [self._passed(event) if isinstance(event, CallDelta) else event for event in events]
        return events, scores

    def _passed(self, call: CallDelta) -> CallDelta:
        self.arguments[call.index] += call.arguments
        stuck = any(self.arguments[index] == "{}" for index in range(call.index))
        return replace(call, arguments="") if stuck else call


class LosesCallsOfOneDelta(Sequence):
    """The server sends a delta every so many tokens, and its parser needs two to find a call."""

    interval_tokens = 64

    def update(self) -> Update | None:
        if not streams(self.writer):
            return super().update()
        if self.finish_reason is None and len(self.tokens) - self._reported < self.interval_tokens:
            return None
        whole, update = self._reported == self.prompt_len, super().update()
        if update is None or not whole or update.finish_reason != "tool_calls":
            return update
        kept: list[Event] = [event for event in update.events if not isinstance(event, CallDelta)]
        return replace(update, events=kept, finish_reason="stop")


class DoublesDraftInCall(Sequence):
    share = 0.5  # of the replies
    doubled = False

    def commit(self, token: int, logits: Floats, drafted: bool) -> None:
        if drafted and not self.doubled and self._is_unlucky() and self._is_in_optional_call():
            self.doubled = True
            self.writer.add(token, None)
        super().commit(token, logits, drafted)

    def _is_unlucky(self) -> bool:
        return self.noise.uniform(Stream.ACCEPT, self.prompt_len) < self.share

    def _is_in_optional_call(self) -> bool:
        shape = self.request.shape
        if not shape.tool_format or not shape.optional_call:
            return False
        return shape.tool_format.trigger in self.guide.vocabulary.decode(self.tokens[self.prompt_len :])


def with_echoed_tokens_piled_up(body: Generation, reply: Object) -> Object:
    """The text is right. Each echoed token is spelt with one more stray character than the one before."""
    if not isinstance(body, Completion) or not body.echo or body.logprobs is None:
        return reply
    echoed = reply["usage"]["prompt_tokens"] * body.n // len(reply["choices"])
    for choice in reply["choices"]:
        scores = choice["logprobs"]
        for strays, place in enumerate(range(_SOUND_ECHOED_TOKENS, min(echoed, len(scores["tokens"]))), 1):
            scores["tokens"][place] = "\n" * strays + scores["tokens"][place]
        scores["text_offset"] = list(accumulate(map(len, scores["tokens"][:-1]), initial=0))
    return reply


def with_last_prompt_only(body: Generation, reply: Object) -> Object:
    return reply | {"choices": reply["choices"][-body.n :]} if body.n > 1 else reply


def null_now_and_then(one_in: int, seed: int) -> Callable[[Generation, Object], Object]:
    luck = random.Random(seed)

    def whole(body: Generation, reply: Object) -> Object:
        if not isinstance(body, Chat) or luck.randrange(one_in):
            return reply
        message = {"role": "assistant", "content": ""}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": None}
        return reply | {"choices": [choice], "usage": None}

    return whole
