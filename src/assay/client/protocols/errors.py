"""Errors that come under HTTP 200, in the shapes of chat, completions, Responses and Messages."""

from typing import Any

from assay.client.protocols import sse, wire
from assay.records import RATE_LIMITED

_RATE_LIMIT_CODES = (RATE_LIMITED, str(RATE_LIMITED), "rate_limit_exceeded")


def error_in(event: Any) -> Any:
    if not isinstance(event, dict):
        return None
    response = event.get("response")
    whole = response if response and isinstance(response, dict) else event
    failed = event.get("type") in ("error", "response.failed") or whole.get("status") == "failed"
    return whole if failed or whole.get("error") else None


def blames_the_request(error: Any) -> bool:
    """The error event of Messages has the type that an HTTP 400 would have had."""
    return bool(
        wire.dig(error, "type") == "error" and wire.dig(error, "error", "type") == "invalid_request_error"
    )


def is_only_a_rate_limit(raw: bytes) -> bool:
    """A gateway that has already sent HTTP 200 can report its limit only as an event."""
    events = [data for _, data in sse.events(raw) if data != b"[DONE]"] or [raw]
    return len(events) == 1 and wire.error_code(error_in(wire.whole_body(events[0]))) in _RATE_LIMIT_CODES
