"""Joins the chunks of a chat or completions reply, choice by choice. A whole reply is one chunk."""

import json
from typing import Any, ClassVar

from assay.client.protocols import sse, wire
from assay.records import Breakdown, Ending, Logprob, ToolCall, Usage, excerpt

_CHAT_CHUNK = "chat.completion.chunk"


class _Call:
    def __init__(self) -> None:
        self.ids: list[str] = []
        self.names: list[str] = []
        self.arguments: list[str] = []
        self.typed = False


class Choice:
    """One choice so far, with the byte offset of each piece of its output."""

    def __init__(self, streamed: bool, defects: list[str]) -> None:
        self.streamed, self.defects = streamed, defects
        self.content: list[str] = []
        self.content_ends: list[int] = []
        self.reasoning: list[str] = []
        self.calls: dict[int, _Call] = {}
        self.first_call_end: int | None = None
        self.output: list[tuple[int, int, int | None]] = []  # offset, characters, running token count
        self.finish_reason: str | None = None
        self.token_ids: list[int] | None = None
        self.logprobs: list[Logprob] | None = None
        self.opened_with_role: bool | None = None

    def add(self, end: int, chunk: wire.Chunk, choice: wire.Choice) -> None:
        finished = self.finish_reason
        self.finish_reason = finished or choice.finish_reason
        if finished and choice.finish_reason not in (None, finished):
            self.defects.append(f"finish reason {finished!r} was followed by {choice.finish_reason!r}")
        characters = self._add_text(end, choice)
        if characters and finished:
            self.defects.append("output arrived after the finish reason")
        if (ids := choice.token_ids or choice.response_token_ids) is not None:
            self.add_ids(ids)
        if choice.logprobs:
            self.logprobs = self.logprobs or []
            self.logprobs += wire.read_logprobs(choice.logprobs)
        if characters:
            self.output.append((end, characters, self._tokens_so_far(chunk)))

    def add_ids(self, ids: list[int]) -> None:
        self.token_ids = self.token_ids or []
        self.token_ids += ids

    def _tokens_so_far(self, chunk: wire.Chunk) -> int | None:
        counted = None
        if chunk.usage or chunk.timings:
            counted = wire.count(chunk.usage, "completion_tokens") or wire.count(chunk.timings, "predicted_n")
        return counted or (len(self.token_ids) if self.token_ids else None)

    def _add_text(self, end: int, choice: wire.Choice) -> int:
        delta = choice.delta or choice.message
        characters = 0
        if text := (delta.content if delta else choice.text):
            self.content.append(text)
            self.content_ends.append(end)
            characters = len(text)
        if delta is None:
            return characters
        if self.opened_with_role is None:
            self.opened_with_role = delta.role == "assistant"
        if self.streamed != (delta is choice.delta):
            self.defects.append("a chunk must hold a delta, and a whole reply a message")
        if delta.role and delta.role != "assistant":
            self.defects.append(f"the reply's role is {excerpt(delta.role, 20)}")
        if thought := delta.reasoning or delta.reasoning_content:
            self.reasoning.append(thought)
            characters += len(thought)
        if delta.tool_calls:
            self.first_call_end = self.first_call_end or end
            characters += sum(self._add_call(place, call) for place, call in enumerate(delta.tool_calls))
        return characters

    def _add_call(self, place: int, delta: wire.CallDelta) -> int:
        call = self.calls.setdefault(place if delta.index is None else delta.index, _Call())
        function = delta.function or wire.Function()
        if self.streamed and delta.index is None:
            self.defects.append("a streamed tool call has no index")
        arguments = function.arguments or ""
        if not isinstance(function.arguments, str | None):
            self.defects.append("tool arguments are not a JSON string")
            arguments = json.dumps(function.arguments)
        if delta.id and call.ids and delta.id != call.ids[0]:
            self.defects.append("two tool calls share one index, so a client joins them")
        if function.name and function.name in call.names:
            self.defects.append("a tool's name is sent twice, so a client doubles it")
        if delta.id:
            call.ids.append(delta.id)
        call.typed = call.typed or bool(delta.type)
        call.names.append(function.name or "")
        call.arguments.append(arguments)
        return len(call.names[-1]) + len(arguments)

    def tool_calls(self) -> tuple[ToolCall, ...]:
        calls = [call for _, call in sorted(self.calls.items())]
        if not all(call.typed for call in calls):
            self.defects.append("a tool call has no type, so the official clients cannot read it")
        _check_numbering("tool calls", self.calls, self.defects)
        return tuple(
            ToolCall(next(iter(call.ids), None), "".join(call.names), "".join(call.arguments))
            for call in calls
        )


def _check_numbering(what: str, by_index: dict[int, Any], defects: list[str]) -> None:
    if sorted(by_index) != list(range(len(by_index))):
        defects.append(f"{what} are numbered {sorted(by_index)[:8]}, not from 0 upwards")


class Chunks:
    """All that a reply's chunks have said."""

    endings: ClassVar[dict[str | None, Ending]] = {
        None: Ending.MISSING,
        "": Ending.MISSING,
        "stop": Ending.STOP,
        "length": Ending.LIMIT,
        "tool_calls": Ending.TOOL_CALLS,
        "function_call": Ending.TOOL_CALLS,
        "content_filter": Ending.FILTERED,
        "error": Ending.GAVE_UP,
        "abort": Ending.GAVE_UP,
        "aborted": Ending.GAVE_UP,
        "insufficient_system_resource": Ending.GAVE_UP,  # DeepSeek
    }

    def __init__(self, streamed: bool) -> None:
        self.streamed = streamed
        self.choices: dict[int, Choice] = {}
        self.usage: dict[str, Any] | None = None
        self.extras: dict[str, Any] = {}
        self.prompt_token_ids: list[int] | None = None
        self.prompt_text: str | None = None
        self.failure: tuple[Breakdown, str] | None = None
        self.errors: list[Any] = []
        self.defects: list[str] = []
        self.id: Any = None
        self.ids_differ = False
        self.done = False

    def read(self, raw: bytes) -> None:
        for end, data in sse.events(raw) if self.streamed else [(len(raw), raw)]:
            if self.streamed and data == b"[DONE]":
                self.done = True
            elif self.done:
                # Clients stop reading at [DONE], so what follows never reaches a user.
                self.defects.append("events arrived after [DONE]")
                break
            else:
                self._feed(end, data)
        _check_numbering("choices", self.choices, self.defects)

    def _feed(self, end: int, data: bytes) -> None:
        try:
            chunk = wire.decode_chunk(data)
            if chunk.error or chunk.object == "error":
                self.errored(wire.decode_json(data))
            if chunk.usage:
                self.usage = chunk.usage
            if chunk.prompt_token_ids or chunk.prompt_text:
                self.prompt_token_ids = chunk.prompt_token_ids or self.prompt_token_ids
                self.prompt_text = chunk.prompt_text or self.prompt_text
            for choice in chunk.choices or ():
                self._add_choice(end, chunk, choice)
            if chunk.timings or chunk.metrics or chunk.sglext:
                self._add_extras(chunk)
            if chunk.nvext and chunk.nvext.completion_token_ids and 0 in self.choices:
                self.choices[0].add_ids(chunk.nvext.completion_token_ids)
        except ValueError as error:
            self.malformed(data, error)

    def errored(self, error: Any) -> None:
        self.errors.append(error)
        self.failure = self.failure or (Breakdown.ERROR_EVENT, f"error event: {wire.error_message(error)}")

    def malformed(self, data: bytes, error: ValueError) -> None:
        shown = excerpt(data[:200].decode(errors="replace"), 60)
        self.failure = self.failure or (Breakdown.MALFORMED, f"malformed reply {shown}: {str(error)[:100]}")

    def _add_choice(self, end: int, chunk: wire.Chunk, choice: wire.Choice) -> None:
        index = choice.index or 0
        if index not in self.choices:
            self.id = self.id if self.choices else chunk.id
            self.choices[index] = Choice(self.streamed, self.defects)
        if chunk.id != self.id:
            self.ids_differ = True
        if choice.delta and chunk.object != _CHAT_CHUNK:
            self.defects.append(f"a chunk's object is not {_CHAT_CHUNK}, so the official client drops it")
        if choice.prompt_token_ids and not index:
            self.prompt_token_ids = choice.prompt_token_ids
        if not index and (choice.speculative_decoding or choice.avg_decoded_tokens_per_iter):
            figures = ("speculative_decoding", "avg_decoded_tokens_per_iter")
            self.extras["choices"] = [
                {name: getattr(choice, name) for name in figures}
            ]  # as in a whole reply
        self.choices[index].add(end, chunk, choice)

    def _add_extras(self, chunk: wire.Chunk) -> None:
        sglext = self.extras.get("sglext", {}) | (chunk.sglext or {})  # It may come in two chunks.
        named = {"timings": chunk.timings, "metrics": chunk.metrics, "sglext": sglext}
        self.extras |= {name: value for name, value in named.items() if value}
        if chunk.sglext:
            ids = wire.read_sglang_ids(chunk.sglext)
            self.prompt_token_ids = ids.input_ids or self.prompt_token_ids
            for index, output_ids in enumerate(ids.output_ids or ()):
                if index in self.choices:
                    self.choices[index].token_ids = output_ids

    def ending(self, choice: Choice) -> Ending:
        return self.endings.get(choice.finish_reason, Ending.UNKNOWN)

    def counted(self) -> Usage:
        return wire.read_usage(self.usage, self.extras.get("timings"))

    def usage_asked(self, body: dict[str, Any]) -> bool:
        return not self.streamed or bool(wire.dig(body, "stream_options", "include_usage"))

    def lapses(self) -> tuple[str, ...]:
        """What only strict clients mind in a chat stream."""
        opened_with_role = all(choice.opened_with_role for choice in self.choices.values())
        lapses = {
            "it does not end with [DONE]": not self.done,
            "its chunks do not share one id": self.ids_differ or not self.id,
            "its first delta has no role": not opened_with_role,
        }
        return tuple(lapse for lapse, found in lapses.items() if found)
