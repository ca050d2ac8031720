"""Reads a reply of OpenAI's Responses API. A defect is what the official client raises on, or misreads."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from assay.client.protocols.events import Events
from assay.client.protocols.openai_chunks import Choice
from assay.client.protocols.wire import count
from assay.records import Ending, Usage

_ITEM_OF_DELTA = {
    "output_text.delta": "message",
    "refusal.delta": "message",
    "function_call_arguments.delta": "function_call",
    "reasoning_text.delta": "reasoning",
    "reasoning_summary_text.delta": "reasoning",
}
_CLOSING = ("completed", "incomplete")
_OF_THE_RESPONSE = ("created", "queued", "in_progress", *_CLOSING)


class _Part(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    logprobs: list[Any] | None = None


class _Item(Struct, gc=False):
    type: str
    id: str | None = None
    role: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None

    @property
    def text(self) -> str:
        parts = self.content or self.summary or []
        if self.type == "message":  # Clients show no other kind of part.
            parts = [part for part in parts if part.type in ("output_text", "refusal")]
        return self.arguments or "".join(part.text or part.refusal or "" for part in parts)

    @property
    def identity(self) -> tuple[str, str | None]:
        return self.type, self.call_id or self.id

    def becomes(self, later: "_Item") -> bool:
        """Whether that is this item again. A call may get its id and its name late."""
        kept_id, kept_name = self.id in (None, later.id), not self.name or self.name == later.name
        return self.identity == later.identity and kept_id and kept_name


class _Details(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    id: str | None = None
    status: str | None = None
    incomplete_details: _Details | None = None
    output: list[_Item] | None = None
    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    type: str
    sequence_number: int | None = None
    response: _Response | None = None
    item: _Item | None = None
    part: _Part | None = None
    item_id: str | None = None
    output_index: int | None = None
    content_index: int | None = None
    delta: Any = None
    logprobs: list[Any] | None = None


@dataclass(slots=True)
class _Added:
    item: _Item
    call: int | None = None
    parts: list[_Part] = field(default_factory=list)
    deltas: list[str] = field(default_factory=list)
    delta_kind: str | None = None  # Reasoning may come both raw and as a summary. The first is kept.
    done: bool = False


class ResponsesEvents(Events):
    closing_event = "response.completed or response.incomplete"
    endings: ClassVar[dict[str | None, Ending]] = {
        None: Ending.MISSING,
        "completed": Ending.STOP,
        "incomplete": Ending.LIMIT,
        "max_output_tokens": Ending.LIMIT,
        "content_filter": Ending.FILTERED,
        "cancelled": Ending.GAVE_UP,
    }

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self._items: list[_Added] = []
        self._by_index: dict[int, _Added] = {}
        self._events, self._last_number = 0, -1

    def read_whole(self, data: Any) -> None:
        response = msgspec.convert(data, _Response)
        self.require(response.output, "the response", "output")
        for item in response.output or ():
            if item.type == "message":
                self.require(item.content, "a message item", "content")
            self._finish_item(self._add_item(item), item)
        self._end(response)

    def read_event(self, name: str | None, data: Any) -> None:
        event = msgspec.convert(data, _Event)
        kind = event.type.removeprefix("response.")
        self._check_order(kind, event)
        if kind == "output_item.added" and event.item:
            self._add_at(event.output_index, event.item)
        elif kind == "content_part.added":
            self._add_part(self._item_of(event), event.part)
        elif kind in _ITEM_OF_DELTA:
            self._add_delta(kind, event)
        elif kind == "output_text.done":
            self._check_text_part(self._item_of(event), event.content_index)
        elif kind == "output_item.done":
            self.require(event.item, event.type, "item")
            if event.item:
                self._finish_item(self._item_of(event), event.item)
        elif kind in _CLOSING:
            self._close(kind, event.response or _Response())

    def _check_order(self, kind: str, event: _Event) -> None:
        self._events += 1
        if self._events == 1 and kind != "created":
            self.defects.append("response.created is not the first event, so the official client raises")
        if kind in _OF_THE_RESPONSE:
            self.require(event.response, event.type, "response")
        if event.response:
            self.id = event.response.id if self._events == 1 else self.id
            if event.response.id != self.id:
                self.defects.append("the response's id changes, so the official client raises")
        if event.sequence_number is None or event.sequence_number <= self._last_number:
            self.found_lapses.append("its events have no rising sequence_number")
        self._last_number = event.sequence_number or 0

    def _add_at(self, index: int | None, item: _Item) -> None:
        added = self._add_item(item)
        added.parts += item.content or ()
        if index is None:
            self.defects.append("an output item has no output_index, which the official client needs")
        elif self._by_index.setdefault(index, added) is not added:
            self.defects.append("two output items share an output_index, so the official client raises")
            self._by_index[index] = added

    def _add_item(self, item: _Item) -> _Added:
        call = self.open_call(item.call_id, item.name) if item.type == "function_call" else None
        self._items.append(_Added(item, call))
        self.add(role=item.role)
        return self._items[-1]

    def _add_part(self, added: _Added, part: _Part | None) -> None:
        if added.item.type == "message":
            self.require(added.item.content, "a message item", "content")
            self.require(part, "response.content_part.added", "part")
        added.parts.append(part or _Part())

    def _check_text_part(self, added: _Added, index: int | None) -> None:
        if index is None or index not in range(len(added.parts)) or added.parts[index].type != "output_text":
            self.defects.append("a text event names no output_text part, so the official client raises")
        else:
            self.require(added.parts[index].text, "an output_text part", "text")

    def _item_of(self, event: _Event) -> _Added:
        """Where the index is of no use, the id is tried, so that the rest of the reply can be judged."""
        if event.output_index in self._by_index:
            return self._by_index[event.output_index]
        if event.output_index is None:
            self.defects.append("an event has no output_index, which the official client needs")
        elif event.item is None:
            self.defects.append("an event is for an item that was not added, so the official client raises")
        names = {event.item_id, event.item and event.item.identity[1]} - {None}
        for added in reversed(self._items):
            if names & {added.item.id, added.item.call_id}:
                return added
        kind = _ITEM_OF_DELTA.get(event.type.removeprefix("response."), "message")
        return self._add_item(event.item or _Item(kind, event.item_id))

    def _add_delta(self, kind: str, event: _Event) -> None:
        added, text = self._item_of(event), msgspec.convert(event.delta, str)
        if _ITEM_OF_DELTA[kind] != added.item.type:
            self.defects.append("a delta is of the wrong kind for its output item")
            return
        if kind == "output_text.delta":
            self._check_text_part(added, event.content_index)
        elif added.call is not None:
            self.require(added.item.arguments, "a function_call item", "arguments")
        added.delta_kind = added.delta_kind or kind
        if kind == added.delta_kind or added.item.type == "message":
            self._add_text(added, text, event.logprobs)

    def _add_text(self, added: _Added, text: str, logprobs: list[Any] | None) -> None:
        added.deltas.append(text)
        if added.call is not None:
            self.add_arguments(added.call, text)
        elif added.item.type == "reasoning":
            self.add(reasoning=text)
        elif added.item.type == "message":
            self.add(logprobs, content=text)

    def _finish_item(self, added: _Added, item: _Item) -> None:
        """What no delta carried counts as it is given here."""
        added.done = True
        if not added.item.becomes(item):
            self.defects.append("an output item changes its id, type or name, which clients rely on")
        if added.call is not None and not added.item.name:
            self.choice.calls[added.call].names.append(item.name or "")
        added.item.id, added.item.name = item.id, item.name
        if not any(added.deltas):
            logprobs = [entry for part in item.content or () for entry in part.logprobs or ()]
            self._add_text(added, item.text, logprobs)
        elif item.type != "reasoning" and "".join(added.deltas).strip() != item.text.strip():
            self.defects.append("an output item's deltas do not add up to the finished item")

    def _close(self, kind: str, response: _Response) -> None:
        self.done = True
        final = {item.identity: item for item in response.output or ()}
        for added in self._items:
            if not added.done and added.item.identity in final:
                self._finish_item(added, final[added.item.identity])
            elif not added.done and kind == "completed":
                self.defects.append("an output item is never finished, so the official client raises")
        if response.output is not None:
            self._check_final_output(response.output)
        if response.status not in (None, kind):
            self.found_lapses.append(f"a response whose status is not {kind} ends with response.{kind}")
        response.status = response.status or kind
        self._end(response)

    def _check_final_output(self, output: list[_Item]) -> None:
        """Some clients keep the deltas, and others the closing event's copy."""
        for kind in ("message", "function_call"):
            streamed = (text for added in self._items if added.item.type == kind for text in added.deltas)
            final = "".join(item.text for item in output if item.type == kind)
            if "".join(streamed).strip() != final.strip():
                self.defects.append("the closing event's output is not what was streamed")
        calls = [added.item for added in self._items if added.call is not None]
        copies = [item for item in output if item.type == "function_call"]
        if len(calls) != len(copies) or not all(map(_Item.becomes, calls, copies)):
            self.defects.append("the closing event's output is not what was streamed")

    def _end(self, response: _Response) -> None:
        self.usage, details = response.usage, response.incomplete_details or _Details()
        self.check_counts(response.usage)
        self.finish(details.reason or "incomplete" if response.status == "incomplete" else response.status)

    def ending(self, choice: Choice) -> Ending:
        """A turn that ends in calls is `completed` like any other."""
        ending = super().ending(choice)
        return Ending.TOOL_CALLS if ending is Ending.STOP and choice.calls else ending

    def counted(self) -> Usage:
        usage = self.usage or {}
        return Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(usage, "total_tokens"),
            count(usage.get("output_tokens_details"), "reasoning_tokens"),
            count(usage.get("input_tokens_details"), "cached_tokens"),
        )
