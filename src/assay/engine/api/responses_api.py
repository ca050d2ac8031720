"""OpenAI's Responses API, without its store of earlier responses."""

import itertools
import time

from assay.chat.from_responses import chat_of_responses
from assay.chat.parsers.events import CallDelta, Content, Reasoning
from assay.engine.api.bodies import ApiError, Object
from assay.engine.api.other_apis import Totals, Translator

_STATEFUL = ("previous_response_id", "conversation", "background")
_TEXT_EVENTS = {Reasoning: "reasoning_text", Content: "output_text", CallDelta: "function_call_arguments"}


class ResponsesApi(Translator):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._numbers = itertools.count()
        self._created = int(time.time())
        self.output: list[Object] = []
        self.ending: Object = {
            "status": "in_progress",
            "incomplete_details": None,
            "error": None,
            "usage": None,
        }

    @staticmethod
    def as_chat(fields: Object) -> Object:
        for name in _STATEFUL:
            if fields.get(name):
                raise ApiError(f"This server keeps no responses, so it has no `{name}`. Remove it.", name)
        return chat_of_responses(fields)

    def event(self, kind: str, **fields: object) -> Object:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def begin(self, totals: Totals) -> list[Object]:
        return [self.event(kind, response=self.whole()) for kind in ("created", "in_progress")]

    @property
    def _place(self) -> Object:
        index = len(self.pieces) - 1
        place = {"item_id": f"item_{self.key}_{index}", "output_index": index}
        return place if isinstance(self.pieces[-1].first, CallDelta) else place | {"content_index": 0}

    def _part(self) -> Object:
        piece = self.pieces[-1]
        part = {"type": _TEXT_EVENTS[type(piece.first)], "text": piece.text}
        if isinstance(piece.first, Reasoning):
            return part
        return part | {"annotations": [], "logprobs": list(piece.logprobs)}

    def _item(self, status: str) -> Object:
        piece, item = self.pieces[-1], {"id": self._place["item_id"], "status": status}
        if isinstance(piece.first, CallDelta):
            call = {"call_id": piece.first.id, "name": piece.first.name, "arguments": piece.text}
            return item | {"type": "function_call"} | call
        item["content"] = [] if status == "in_progress" else [self._part()]
        if isinstance(piece.first, Reasoning):
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}

    def open_piece(self) -> list[Object]:
        index = len(self.pieces) - 1
        events = [self.event("output_item.added", output_index=index, item=self._item("in_progress"))]
        if not isinstance(self.pieces[-1].first, CallDelta):
            events.append(self.event("content_part.added", **self._place, part=self._part()))
        return events

    def delta(self, text: str, logprobs: list[Object]) -> Object:
        kind = type(self.pieces[-1].first)
        scores = {"logprobs": logprobs} if kind is Content else {}
        return self.event(f"{_TEXT_EVENTS[kind]}.delta", **self._place, delta=text, **scores)

    def close_piece(self, cut: bool) -> list[Object]:
        piece = self.pieces[-1]
        done = f"{_TEXT_EVENTS[type(piece.first)]}.done"
        if isinstance(piece.first, CallDelta):
            events = [self.event(done, **self._place, name=piece.first.name, arguments=piece.text)]
        else:
            events = [
                self.event(done, **self._place, text=piece.text, logprobs=piece.logprobs),
                self.event("content_part.done", **self._place, part=self._part()),
            ]
        self.output.append(self._item("incomplete" if cut else "completed"))
        index = len(self.pieces) - 1
        return [*events, self.event("output_item.done", output_index=index, item=self.output[-1])]

    def end(self, finish_reason: str, stop: str | None, totals: Totals) -> list[Object]:
        cut = finish_reason == "length"
        closing = self.close_piece(cut) if self.pieces else []
        self.ending |= {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": totals.prompt_tokens,
                "input_tokens_details": {"cached_tokens": totals.cached_tokens},
                "output_tokens": totals.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": totals.reasoning_tokens},
                "total_tokens": totals.prompt_tokens + totals.completion_tokens,
            },
        }
        return [*closing, self.event(self.ending["status"], response=self.whole())]

    def fail(self, chat_error: Object) -> Object:
        error = {"code": "server_error", "message": chat_error["error"]["message"]}
        self.ending |= {"status": "failed", "error": error}
        return self.event("failed", response=self.whole())

    def whole(self) -> Object:
        head = {"id": f"resp_{self.key}", "object": "response", "created_at": self._created}
        return head | {"model": self.model, "output": list(self.output)} | self.ending
