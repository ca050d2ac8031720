"""Parses an exchange into a reply. It never raises: whatever is wrong becomes the reply's `failure`."""

import base64
import contextlib
import hashlib

from msgspec.structs import replace

from assay.asks import Ask
from assay.chat.from_responses import BAD_SHAPE
from assay.client.protocols import openai_asks, replies, wire
from assay.client.protocols.registry import protocol_at
from assay.records import CANCELLED, CUT_OFF, HUNG_UP, NOT_SENT, Breakdown, Exchange, Reply, Request

GENERATION_PATHS = ("/chat/completions", "/completions")
# llama.cpp's words for a template's own raise_exception, and for no other error.
_TEMPLATE_OBJECTS = b"Jinja Exception: "
_ENDED_BY_ASSAY = {
    CUT_OFF: Breakdown.CUT_OFF,
    CANCELLED: Breakdown.CANCELLED,
    HUNG_UP: Breakdown.HUNG_UP,
    NOT_SENT: Breakdown.NOT_SENT,
}


def raw_bytes(exchange: Exchange) -> bytes:
    if not exchange.raw_is_base64:
        return exchange.raw.encode()
    try:
        return base64.b64decode(exchange.raw)
    except ValueError:
        return b""


def ask_of(request: Request) -> Ask:
    """What a stored request asks. It is empty for one that is no chat or completion."""
    protocol, body = protocol_at(request.path), request.body or {}
    if protocol is None:
        return Ask()
    if not request.unsendable:  # One that was never translated is stored as a chat.
        with contextlib.suppress(*BAD_SHAPE):
            body = protocol.to_chat(body)
    return openai_asks.read(body, request.adapter).but(opens_reasoning=request.opens_reasoning)


def parse(exchange: Exchange) -> Reply:
    request, raw = exchange.request, raw_bytes(exchange)
    bare = Reply(
        id=exchange.id,
        arm=exchange.arm,
        key=exchange.key,
        request=request,
        ask=ask_of(request),
        http_status=exchange.http_status,
        started_at=exchange.started_at,
        elapsed_s=exchange.elapsed_s,
        throttled_s=exchange.throttled_s,
        in_flight=exchange.in_flight,
        failure=exchange.error,
        breakdown=_breakdown_of_transfer(exchange),
    )
    if exchange.http_status != 200:
        body = wire.whole_body(raw)
        failure = exchange.error or f"HTTP {exchange.http_status}: {wire.error_message(body)}"
        return replace(
            bare,
            failure=failure,
            breakdown=bare.breakdown or Breakdown.HTTP_ERROR,
            body=body,
            refused_by_template=_TEMPLATE_OBJECTS in raw,
        )
    if protocol := protocol_at(request.path):
        return replies.read(bare, exchange, raw, protocol.reader)
    return replace(bare, body=wire.whole_body(raw))


def _breakdown_of_transfer(exchange: Exchange) -> Breakdown | None:
    if exchange.throttled:
        return Breakdown.THROTTLED
    if exchange.error is None:
        return None
    by_assay = (kind for start, kind in _ENDED_BY_ASSAY.items() if exchange.error.startswith(start))
    return next(by_assay, Breakdown.BROKEN_CONNECTION)


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def ids_sha256(ids: list[int]) -> str:
    return text_sha256(",".join(map(str, ids)))
