"""Reads a reply of Anthropic's Messages API. A defect is what the official client raises on, or drops."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from assay.chat.json_text import begins_json
from assay.client.protocols.events import Events
from assay.client.protocols.wire import count
from assay.records import Ending, Usage, excerpt

_BLOCK_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "thinking",
    "input_json_delta": "tool_use",
}
# The field that holds the text of each kind of block and of delta.
_TEXT_FIELD = {
    "text": "text",
    "text_delta": "text",
    "thinking": "thinking",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


class _Block(Struct, gc=False):
    """A content block, or a delta of one or of the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Message(Struct, gc=False):
    role: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    type: str
    index: int | None = None
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    usage: dict[str, Any] | None = None


@dataclass(slots=True)
class _Started:
    block: _Block
    call: int | None = None
    stopped: bool = False


class MessagesEvents(Events):
    closing_event = "message_stop"
    endings: ClassVar[dict[str | None, Ending]] = {
        None: Ending.MISSING,
        "end_turn": Ending.STOP,
        "stop_sequence": Ending.STOP,
        "pause_turn": Ending.STOP,
        "max_tokens": Ending.LIMIT,
        "model_context_window_exceeded": Ending.LIMIT,
        "tool_use": Ending.TOOL_CALLS,
        "refusal": Ending.FILTERED,
        "schema_enforcement_failed": Ending.GAVE_UP,
    }

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self._begun = False
        self._blocks: list[_Started] = []

    def read_whole(self, data: Any) -> None:
        message = msgspec.convert(data, _Message)
        self._begin(message)
        self.finish(message.stop_reason)

    def read_event(self, name: str | None, data: Any) -> None:
        if name == "ping":
            return
        event = msgspec.convert(data, _Event)
        if name is None:
            self.defects.append("an event has no `event:` line, so the official client drops it")
        if self._begun == (event.type == "message_start"):
            self.defects.append("message_start is not the first event, or is sent twice")
        if event.type == "message_start":
            self._begin(event.message or _Message())
        elif event.type == "content_block_start":
            if event.index != len(self._blocks):
                self.defects.append("a content block's index is not its place in the message")
            self._start(event.content_block or _Block())
        elif event.type == "content_block_delta":
            self.require(event.delta, "a content_block_delta", "delta")
            self._add_delta(self._open_block(event.index), event.delta or _Block())
        elif event.type == "content_block_stop":
            self._stop(self._open_block(event.index))
        elif event.type == "message_delta":
            self._end(event)
        elif event.type == "message_stop":
            self.done = True
            if not all(started.stopped for started in self._blocks):
                self.defects.append("a content block has no content_block_stop")

    def _begin(self, message: _Message) -> None:
        self._begun, self.usage = True, message.usage
        self.check_counts(message.usage)
        if message.content is None or (self.streamed and message.usage is None):
            self.defects.append("the message has no content or no usage, which the official client needs")
        self.add(role=message.role)
        for block in message.content or ():
            self._stop(self._start(block))

    def _start(self, block: _Block) -> _Started:
        started = _Started(block)
        self._blocks.append(started)
        if block.type == "tool_use":
            started.call = self.open_call(block.id, block.name)
            if not isinstance(block.input, dict) and not self.streamed:
                self.defects.append("a tool's input is not an object")
        self._add_text(started, block)
        return started

    def _add_text(self, started: _Started, holder: _Block) -> None:
        """`holder` is the block itself, or a delta of it."""
        if (field := _TEXT_FIELD.get(holder.type or "")) is None:
            return
        text = getattr(holder, field)
        self.require(text, f"a {holder.type} block" if holder is started.block else f"a {holder.type}", field)
        if started.call is not None:
            self.add_arguments(started.call, text or "")
        elif started.block.type == "thinking":
            self.add(reasoning=text)
        else:
            self.add(content=text)

    def _open_block(self, index: int | None) -> _Started | None:
        if index is not None and 0 <= index < len(self._blocks) and not self._blocks[index].stopped:
            return self._blocks[index]
        self.defects.append("an event is for a content block that is not open")
        return None

    def _add_delta(self, started: _Started | None, delta: _Block) -> None:
        if started is None or delta.type not in _BLOCK_OF_DELTA:
            return
        if _BLOCK_OF_DELTA[delta.type] != started.block.type:
            self.defects.append("a delta is of the wrong kind for its block, so the official client drops it")
        else:
            self._add_text(started, delta)

    def _stop(self, started: _Started | None) -> None:
        if started is None:
            return
        started.stopped = True
        if started.call is None:
            return
        arguments = "".join(self.choice.calls[started.call].arguments)
        if not arguments:  # The input that the block began with stands.
            self.add_arguments(started.call, json.dumps(started.block.input or {}, ensure_ascii=False))
        elif not begins_json(arguments):
            self.defects.append(f"the official client raises on the tool input {excerpt(arguments, 40)}")

    def _end(self, event: _Event) -> None:
        delta = event.delta or _Block()
        self.require(event.usage, "message_delta", "usage")
        self.check_counts(event.usage)
        # Its counts are running totals, and one that it leaves out stands as message_start gave it.
        given = {name: value for name, value in (event.usage or {}).items() if value is not None}
        self.usage = (self.usage or {}) | {"output_tokens": None} | given
        if delta.stop_sequence and delta.stop_reason != "stop_sequence":
            self.found_lapses.append("it names the stop string that ended it, under another stop_reason")
        self.finish(delta.stop_reason)

    def counted(self) -> Usage:
        """`input_tokens` leaves out what was read from the cache, or written to it."""
        fresh, cached = count(self.usage, "input_tokens"), count(self.usage, "cache_read_input_tokens")
        written = count(self.usage, "cache_creation_input_tokens") or 0
        prompt = None if fresh is None else fresh + (cached or 0) + written
        thinking = count((self.usage or {}).get("output_tokens_details"), "thinking_tokens")
        return Usage(prompt, count(self.usage, "output_tokens"), None, thinking, cached)
