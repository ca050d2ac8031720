"""A feature is "not offered" only on a refusal that is about it. Any other refusal leaves it untested."""

from collections.abc import Collection, Iterator
from http import HTTPStatus
from typing import Any

from assay.probes.framework.causes import guess
from assay.probes.framework.session import Arm
from assay.probes.framework.view import ArmView, View
from assay.records import Finding, Reply, Status

LEAST_LIMIT_TOKENS = 16  # the least limit that every API takes
# The others speak of the key, the clock, the load or the size. Gateways send 404 for "no route has tools",
# and 404 or 405 for a route that they lack.
_ABOUT_THE_FIELDS = (400, 404, 405, 422)
_WITHOUT, _SHORTER = "refusal/without", "refusal/shorter"


def refuses_fields(reply: Reply) -> bool:
    """The server objects to what the request holds."""
    return reply.refused_whatever_its_status or reply.http_status in _ABOUT_THE_FIELDS


def turned_away(reply: Reply) -> bool:
    """It was not served, for a reason that says nothing of what the request holds."""
    return (reply.refused or reply.http_status == HTTPStatus.REQUEST_TIMEOUT) and not refuses_fields(reply)


async def send_refusal_controls(arm: Arm, replies: list[Reply], **without_feature: Any) -> None:
    """If all `replies` were refused, asks why: with these changes to the ask, and with a small budget."""
    if replies and all(refuses_fields(reply) and not reply.request.unsendable for reply in replies):
        ask = min(replies, key=lambda reply: reply.key).ask
        await arm.ask(_WITHOUT, ask.but(**without_feature))
        await arm.ask(_SHORTER, ask.but(max_tokens=LEAST_LIMIT_TOKENS, max_completion_tokens=None))


def untested(view: View[Any], expected_statuses: Collection[int] = ()) -> Iterator[Finding]:
    """An inconclusive finding, if requests of this probe were refused for another reason than a feature."""
    if found := other_reason(view.candidate, expected_statuses):
        summary, cause, reply = found
        yield Finding(
            f"{view.probe}.served",
            reply.arm,
            Status.INCONCLUSIVE,
            summary,
            exchanges=(reply.id,),
            expected="each request is served, or refused for a feature that the server lacks",
            cause=guess(cause),
        )


def other_reason(arm: ArmView, expected_statuses: Collection[int] = ()) -> tuple[str, str, Reply] | None:
    """What happened, its likely cause, and the reply that shows it."""
    # A gateway may rightly close the routes that generate nothing, such as metrics.
    generations = (reply for reply in arm.error_replies() if reply.ask.turns or not reply.ask.is_chat)
    away = [
        reply for reply in generations if turned_away(reply) and reply.http_status not in expected_statuses
    ]
    if away:
        return (
            f"{len(away)} requests were turned away, so what they asked for is untested: {away[0].failure}",
            "A gateway limits this key, or the size or time of a request. Lift that, and run again.",
            away[0],
        )
    without, shorter = arm.reply(_WITHOUT), arm.reply(_SHORTER)
    if without and not without.ok:
        return (
            f"a refused request is not served without its feature either: {without.failure}",
            "The server objects to another field of the request. Its message may name it.",
            without,
        )
    if shorter and shorter.ok:
        return (
            f"a refused request is served with a budget of {LEAST_LIMIT_TOKENS} tokens, so it went untested",
            "The prompt and its budget overrun the window. Lower --max-tokens, or widen the window.",
            shorter,
        )
    return None
