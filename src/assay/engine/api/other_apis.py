"""Responses and Messages are served as chats. This is what the translators of the two share."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from assay.chat.parsers.events import CallDelta, Event
from assay.engine.api.bodies import Object


@dataclass(slots=True)
class Piece:
    """A stretch of reasoning or of answer, or one call. `first` is the event that began it."""

    first: Event
    texts: list[str] = field(default_factory=list)
    logprobs: list[Object] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.texts)


@dataclass(frozen=True, slots=True)
class Totals:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int


class Translator:
    """One reply. Each method gives stream events, and `whole` is what they add up to."""

    def __init__(self, model: str) -> None:
        self.model, self.key = model, secrets.token_hex(8)
        self.pieces: list[Piece] = []
        self._unplaced_logprobs: list[Object] = []

    @staticmethod
    def as_chat(fields: Object) -> Object:
        raise NotImplementedError

    def begin(self, totals: Totals) -> list[Object]:
        raise NotImplementedError

    def feed(self, events: list[Event], logprobs: list[Object]) -> Iterator[Object]:
        """Logprobs wait for the next text that is sent, since the parsers hold some back."""
        self._unplaced_logprobs += logprobs
        for event in events:
            text = event.arguments if isinstance(event, CallDelta) else event.text
            opens_call = isinstance(event, CallDelta) and event.id is not None
            if opens_call or (text and not (self.pieces and type(event) is type(self.pieces[-1].first))):
                yield from self.close_piece(cut=False) if self.pieces else ()
                self.pieces.append(Piece(event))
                yield from self.open_piece()
            if text:
                logprobs, self._unplaced_logprobs = self._unplaced_logprobs, []
                self.pieces[-1].texts.append(text)
                self.pieces[-1].logprobs += logprobs
                yield self.delta(text, logprobs)

    def open_piece(self) -> list[Object]:
        raise NotImplementedError

    def delta(self, text: str, logprobs: list[Object]) -> Object:
        raise NotImplementedError

    def close_piece(self, cut: bool) -> list[Object]:
        raise NotImplementedError

    def end(self, finish_reason: str, stop: str | None, totals: Totals) -> list[Object]:
        """`finish_reason` is a chat's, and `stop` the stop string that was met."""
        raise NotImplementedError

    def fail(self, chat_error: Object) -> Object:
        raise NotImplementedError

    def whole(self) -> Object:
        raise NotImplementedError
