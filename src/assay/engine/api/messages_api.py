"""Anthropic's Messages API."""

import json

from assay.chat.from_messages import chat_of_messages
from assay.chat.json_text import is_json_object
from assay.chat.parsers.events import CallDelta, Reasoning
from assay.engine.api.bodies import ApiError, Object
from assay.engine.api.other_apis import Piece, Totals, Translator

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "api_error",
}


def _block(piece: Piece, text: str) -> Object:
    if isinstance(piece.first, CallDelta):
        arguments = json.loads(text) if is_json_object(text) else {}  # The limit may have cut them.
        return {"type": "tool_use", "id": piece.first.id, "name": piece.first.name, "input": arguments}
    if isinstance(piece.first, Reasoning):
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}


class MessagesApi(Translator):
    ending: Object

    @staticmethod
    def as_chat(fields: Object) -> Object:
        if fields.get("max_tokens") is None:
            raise ApiError("The Messages API needs max_tokens. Add it.", "max_tokens")
        return chat_of_messages(fields)

    @staticmethod
    def error_body(chat_error: Object) -> Object:
        error = chat_error["error"]
        kind = _ERROR_TYPES.get(error["code"], "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error["message"]}}

    def usage(self, totals: Totals) -> Object:
        return {
            "input_tokens": totals.prompt_tokens - totals.cached_tokens,
            "cache_read_input_tokens": totals.cached_tokens,
            "output_tokens": totals.completion_tokens,
            "output_tokens_details": {"thinking_tokens": totals.reasoning_tokens},
        }

    def begin(self, totals: Totals) -> list[Object]:
        self.ending = {"stop_reason": None, "stop_sequence": None, "usage": self.usage(totals)}
        return [{"type": "message_start", "message": self.whole()}]

    def _of_block(self, kind: str, **fields: Object) -> Object:
        return {"type": f"content_block_{kind}", "index": len(self.pieces) - 1, **fields}

    def open_piece(self) -> list[Object]:
        return [self._of_block("start", content_block=_block(self.pieces[-1], ""))]

    def delta(self, text: str, logprobs: list[Object]) -> Object:
        first = self.pieces[-1].first
        if isinstance(first, CallDelta):
            return self._of_block("delta", delta={"type": "input_json_delta", "partial_json": text})
        kind = "thinking" if isinstance(first, Reasoning) else "text"
        return self._of_block("delta", delta={"type": f"{kind}_delta", kind: text})

    def close_piece(self, cut: bool) -> list[Object]:
        return [self._of_block("stop")]

    def end(self, finish_reason: str, stop: str | None, totals: Totals) -> list[Object]:
        closing = self.close_piece(finish_reason == "length") if self.pieces else []
        stop = stop if finish_reason == "stop" else None
        reason = "stop_sequence" if stop else _STOP_REASONS.get(finish_reason)
        delta, usage = {"stop_reason": reason, "stop_sequence": stop}, self.usage(totals)
        self.ending = {**delta, "usage": usage}
        return [*closing, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]

    def fail(self, chat_error: Object) -> Object:
        return self.error_body(chat_error)

    def whole(self) -> Object:
        head = {"id": f"msg_{self.key}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": [_block(piece, piece.text) for piece in self.pieces]} | self.ending
