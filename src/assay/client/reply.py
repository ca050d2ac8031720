"""Parses an exchange into a reply. It never raises: whatever is wrong becomes the reply's `failure`."""

import base64
import hashlib

from msgspec.structs import replace

from assay.asks import Ask
from assay.client.protocols import errors, openai_asks, openai_replies, wire
from assay.records import CANCELLED, CUT_OFF, HUNG_UP, Breakdown, Exchange, Reply, Request

GENERATION_PATHS = ("/chat/completions", "/completions")
_EVENT_PATHS = ("/v1/messages", "/v1/responses")
_ENDED_BY_ASSAY = {CUT_OFF: Breakdown.CUT_OFF, CANCELLED: Breakdown.CANCELLED, HUNG_UP: Breakdown.HUNG_UP}


def raw_bytes(exchange: Exchange) -> bytes:
    if not exchange.raw_is_base64:
        return exchange.raw.encode()
    try:
        return base64.b64decode(exchange.raw)
    except ValueError:
        return b""


def _is_chat_or_completion(request: Request) -> bool:
    return request.path.startswith("/v1/") and request.path.endswith(GENERATION_PATHS)


def ask_of(request: Request) -> Ask:
    """What a stored request asks. It is empty for one that is no chat or completion."""
    if not _is_chat_or_completion(request):
        return Ask()
    return openai_asks.read(request.body or {}).but(opens_reasoning=request.opens_reasoning)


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
        return replace(bare, failure=failure, breakdown=bare.breakdown or Breakdown.HTTP_ERROR, body=body)
    if _is_chat_or_completion(request):
        return openai_replies.read(bare, exchange, raw)
    if bare.ok and request.path.endswith(_EVENT_PATHS) and (failed := errors.failure_of_events(raw)):
        bare = replace(bare, breakdown=failed[0], failure=failed[1])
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
