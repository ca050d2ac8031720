"""Faults between the tokens and the reply: in the parsers, the stop matcher and the count of usage."""

import json
from dataclasses import fields, replace
from typing import Any

from assay.chat.parsers.events import CallDelta, Content, Event, Reasoning
from assay.chat.parsers.output import ReasoningParser, ToolParser
from assay.chat.parsers.values import dump
from assay.engine.api.bodies import Generation
from assay.engine.api.prompts import Prompter
from assay.engine.distribution import Floats
from assay.engine.faults.base import Fault
from assay.engine.request import Request
from assay.engine.sampling import Score
from assay.engine.sequence import Sequence, Update
from assay.engine.writer import Cutter, Writer


class _Streamed(Request):
    __slots__ = ()


class MarksStreams(Prompter):
    """The healthy engine has one path for both kinds of reply. Real servers have two, and one goes wrong."""

    def request(self, body: Generation, *given: Any, **named: Any) -> Request:
        request = super().request(body, *given, **named)
        values = {field.name: getattr(request, field.name) for field in fields(request)}
        return _Streamed(**values) if body.stream else request


def streams(writer: Writer) -> bool:
    return isinstance(writer.request, _Streamed)


class WaitsForOpeningTag(Writer):
    def reasoning_parser(self) -> ReasoningParser | None:
        return ReasoningParser() if self.request.shape.tags else None

    def finish(self, truncated: bool) -> str:
        """Where the model opens the block itself, only a whole reply with no closing tag is misread."""
        if self.reasoning and self.reasoning.closed is False and not streams(self):
            self.events = [Content(e.text) if isinstance(e, Reasoning) else e for e in self.events]
        return super().finish(truncated)


class AssumesOpenBlock(Writer):
    def reasoning_parser(self) -> ReasoningParser | None:
        return ReasoningParser(opened=True) if self.request.shape.tags else None


class TrimmingParser(ToolParser):
    def feed(self, text: str) -> list[Event]:
        return [_trimmed(event) if isinstance(event, CallDelta) else event for event in super().feed(text)]


def _trimmed(call: CallDelta) -> CallDelta:
    """A JSON format gives a call's arguments whole, and the others a key and its value at a time."""
    text = call.arguments
    for before, after in (("", ""), ("", "}"), ('{"": 0', ""), ('{"": 0', "}")):
        try:
            arguments = json.loads(before + text + after)
        except ValueError:
            continue
        for value in arguments.values() if isinstance(arguments, dict) else ():
            if isinstance(value, str):
                text = text.replace(dump(value), dump(value.strip()))
        break
    return replace(call, arguments=text)


class TrimsValues(Writer):
    def tool_parser(self) -> ToolParser | None:
        shape = self.request.shape
        return TrimmingParser(shape.tool_format, shape.tools) if shape.tool_format else None


class StreamsWithoutParser(Writer):
    def tool_parser(self) -> ToolParser | None:
        missed = streams(self) and self.request.shape.optional_call
        return None if missed else super().tool_parser()


class ForgetsFinalBrace(Writer):
    """Closes a call only in a step of its own, which a step of several tokens never gives it."""

    _taken = 0

    def take(self) -> tuple[list[Event], list[Score]]:
        events, scores = super().take()
        burst, self._taken = self.token_count - self._taken > 1, self.token_count
        if burst and streams(self):
            events = [
                replace(e, arguments=e.arguments.removesuffix("}")) if isinstance(e, CallDelta) else e
                for e in events
            ]
        return events, scores


class NeverFlushes(Cutter):
    def flush(self) -> str:
        return ""


class LosesStreamedText(Writer):
    def take(self) -> tuple[list[Event], list[Score]]:
        """A step that crosses the closing tag is sent as answer alone."""
        events, scores = super().take()
        if streams(self) and not all(isinstance(event, Reasoning) for event in events):
            events = [event for event in events if not isinstance(event, Reasoning)]
        return events, scores

    def finish(self, truncated: bool) -> str:
        if streams(self) and self.stop.found is None:
            self.stop = NeverFlushes(self.stop.markers)
        return super().finish(truncated)


class BlindToDrafts(Writer):
    drafted = False

    def answer(self, text: str) -> None:
        self._emit(self.stop.feed(text, armed=not self.drafted))


class ChecksStopsOnceAStep(Sequence):
    def commit(self, token: int, logits: Floats, drafted: bool) -> None:
        if isinstance(self.writer, BlindToDrafts):
            self.writer.drafted = drafted
        super().commit(token, logits, drafted)


class CountsWholeDrafts(Sequence):
    """A reply that ends inside reasoning is charged for the whole of its last draft window."""

    def update(self) -> Update | None:
        update = super().update()
        if update and update.finish_reason and update.reasoning_tokens and self.rounds:
            drafted, accepted = self.rounds[-1]
            return replace(update, reasoning_tokens=update.reasoning_tokens + drafted + 1 - accepted)
        return update


FAULTS = (
    Fault(
        "reasoning-leak",
        "The reasoning parser waits for an opening tag that the template has already written.",
        {"writer": WaitsForOpeningTag, "prompter": MarksStreams},
    ),
    Fault(
        "reasoning-empty-answer",
        "The reasoning parser waits for a closing tag that the template has already written.",
        {"writer": AssumesOpenBlock},
    ),
    Fault(
        "tool-stream-args",
        "A streamed call loses its final brace in a step that holds several tokens.",
        {"writer": ForgetsFinalBrace, "prompter": MarksStreams},
        "drafts",
    ),
    Fault(
        "tool-markup-unparsed",
        "The streaming parser misses an optional call.",
        {"writer": StreamsWithoutParser, "prompter": MarksStreams},
    ),
    Fault("tool-value-altered", "The tool parser trims string values.", {"writer": TrimsValues}),
    Fault(
        "stream-text-loss",
        "A stream drops the last words before the closing tag, and any tail that it held back.",
        {"writer": LosesStreamedText, "prompter": MarksStreams},
    ),
    Fault(
        "stop-overrun",
        "Misses a stop string that ends inside an accepted draft.",
        {"writer": BlindToDrafts, "sequence": ChecksStopsOnceAStep},
        "drafts",
    ),
    Fault(
        "usage-wrong",
        "Counts the unused end of the last draft as reasoning.",
        {"sequence": CountsWholeDrafts},
        "drafts",
    ),
)
