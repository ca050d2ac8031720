"""Errors that come under HTTP 200, in the shapes of chat, completions, Responses and Messages."""

from typing import Any

from assay.client.protocols import sse, wire
from assay.records import RATE_LIMITED, Breakdown

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_RATE_LIMIT_CODES = (RATE_LIMITED, str(RATE_LIMITED), "rate_limit_exceeded")


def _events(raw: bytes) -> tuple[list[Any], bool]:
    """Each event of a stream, or the one whole body, and whether it was a stream."""
    events = [wire.whole_body(data) for _, data in sse.events(raw) if data != b"[DONE]"]
    return (events, True) if events else ([wire.whole_body(raw)], False)


def _error_in(event: Any) -> Any:
    if not isinstance(event, dict):
        return None
    response = event.get("response")
    whole = response if response and isinstance(response, dict) else event
    failed = event.get("type") in ("error", "response.failed") or whole.get("status") == "failed"
    return whole if failed or whole.get("error") else None


def failure_of_events(raw: bytes) -> tuple[Breakdown, str] | None:
    """For Responses and Messages, whose replies are not read further."""
    events, streamed = _events(raw)
    if error := next(filter(None, map(_error_in, events)), None):
        return Breakdown.ERROR_EVENT, f"error event: {wire.error_message(error)}"
    if not all(isinstance(event, dict) for event in events):
        return Breakdown.MALFORMED, "malformed reply: it is not JSON"
    if streamed and not any(event.get("type") in _LAST_EVENTS for event in events):
        return Breakdown.NO_ENDING, "the stream ended without its closing event"
    return None


def is_only_a_rate_limit(raw: bytes) -> bool:
    """A gateway that has already sent HTTP 200 can report its limit only as an event."""
    events, _ = _events(raw)
    return len(events) == 1 and wire.error_code(_error_in(events[0])) in _RATE_LIMIT_CODES
