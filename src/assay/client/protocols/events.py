"""What the readers of Responses and Messages share: each turns its events into the chunks of a chat."""

from typing import Any

from assay.client.protocols import errors, sse, wire
from assay.client.protocols.openai_chunks import Choice, Chunks
from assay.records import Breakdown

_NO_CHUNK = wire.Chunk()


class Events(Chunks):
    closing_event: str  # as a failure names it

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self.choice = Choice(streamed, self.defects)
        self.end = 0  # the byte offset of the event that is being read
        self.found_lapses: list[str] = []

    def read_event(self, name: str | None, data: Any) -> None:
        """`name` is from its `event:` line. Raises ValueError, as the next one does."""
        raise NotImplementedError

    def read_whole(self, data: Any) -> None:
        raise NotImplementedError

    def read(self, raw: bytes) -> None:
        for end, name, data in sse.named_events(raw) if self.streamed else [(len(raw), None, raw)]:
            if data == b"[DONE]":
                if not self.done and self.failure is None:
                    self.defects.append(f"[DONE] comes before {self.closing_event}, and clients stop there")
                continue
            self.end = end
            try:
                self._read(name, wire.decode_json(data))
            except ValueError as error:
                self.malformed(data, error)
        if self.streamed and not self.done and self.failure is None:
            self.failure = Breakdown.NO_ENDING, f"the stream ended without {self.closing_event}"
        if self.done and not sse.is_closed(raw, self.end):
            self.defects.append("no empty line follows the last event, so the official client drops it")

    def _read(self, name: str | None, data: Any) -> None:
        if error := errors.error_in(data) or (name == "error" and data):
            self.errored(error)
        elif not self.streamed:
            self.read_whole(data)
        elif self.done:
            self.defects.append(f"events arrived after {self.closing_event}")
        else:
            self.read_event(name, data)

    def require(self, value: object, holder: str, field: str) -> None:
        if value is None:
            self.defects.append(f"{holder} has no {field}, so the official client raises")

    def check_counts(self, usage: dict[str, Any] | None) -> None:
        counts = (value for name, value in (usage or {}).items() if name.endswith("_tokens"))
        if not all(isinstance(value, int | None) for value in counts):
            self.defects.append("a count in the usage is not an integer")

    def add(self, logprobs: list[Any] | None = None, **said: Any) -> None:
        """`said` has fields of a chat delta."""
        delta, scores = wire.Delta(**said), {"content": logprobs} if logprobs else None
        piece = wire.Choice(delta=delta) if self.streamed else wire.Choice(message=delta)
        piece.logprobs = scores
        self.choices.setdefault(0, self.choice).add(self.end, _NO_CHUNK, piece)

    def open_call(self, call_id: str | None, name: str | None) -> int:
        """The number by which `add_arguments` knows it."""
        number = len(self.choice.calls)
        self.add(tool_calls=[wire.CallDelta(number, call_id, "function", wire.Function(name))])
        return number

    def add_arguments(self, number: int, text: str) -> None:
        self.add(tool_calls=[wire.CallDelta(number, function=wire.Function(arguments=text))])

    def finish(self, reason: str | None) -> None:
        self.choices.setdefault(0, self.choice).add(self.end, _NO_CHUNK, wire.Choice(finish_reason=reason))

    def lapses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.found_lapses))

    def usage_asked(self, body: dict[str, Any]) -> bool:
        return True
