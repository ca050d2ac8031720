"""A feature is "not offered" only on a refusal that is about it. Any other refusal leaves it untested."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.client.reply import GENERATION_PATHS
from assay.probes.framework.causes import guess
from assay.probes.framework.probe import Options
from assay.probes.framework.session import Arm
from assay.probes.framework.view import ArmView, View
from assay.records import Finding, Reply, Status

# The others speak of the key, the clock, the load or the size. Gateways send 404 for "no route has tools".
_ABOUT_THE_FIELDS = (400, 404, 422)
_WITHOUT, _SHORTER = "refusal/without", "refusal/shorter"
_SHORT_TOKENS = 16  # the least limit that every API takes


def refuses_fields(reply: Reply) -> bool:
    """The server objects to what the request holds."""
    return reply.refused_in_stream or reply.http_status in _ABOUT_THE_FIELDS


def turned_away(reply: Reply) -> bool:
    """A refusal that says nothing of what the request holds."""
    return reply.refused and not refuses_fields(reply)


async def send_refusal_controls(arm: Arm, replies: list[Reply], *fields: str) -> None:
    """If all `replies` were refused, asks whether `fields` are why: without them, and with a small budget."""
    if not replies or not all(map(refuses_fields, replies)):
        return
    request = min(replies, key=lambda reply: reply.key).request
    body = request.body or {}
    without = {name: value for name, value in body.items() if name not in fields}
    limits = {name: _SHORT_TOKENS for name in ("max_tokens", "max_completion_tokens") if name in body}
    await arm.send(_WITHOUT, replace(request, body=without))
    await arm.send(_SHORTER, replace(request, body=body | limits))


def untested(view: View[Options]) -> Iterator[Finding]:
    """An inconclusive finding, if requests of this probe were refused for another reason than a feature."""
    arm = view.candidate
    if found := _other_reason(arm):
        summary, cause, reply = found
        yield Finding(
            f"{view.probe}.served",
            arm.name,
            Status.INCONCLUSIVE,
            summary,
            exchanges=(reply.id,),
            expected="each request is served, or refused for a feature that the server lacks",
            cause=guess(cause),
        )


def refused_for_another_reason(arm: ArmView) -> bool:
    return _other_reason(arm) is not None


def _other_reason(arm: ArmView) -> tuple[str, str, Reply] | None:
    generations = (reply for reply in arm.replies() if reply.request.path.endswith(GENERATION_PATHS))
    if away := list(filter(turned_away, generations)):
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
            f"a refused request is served with a budget of {_SHORT_TOKENS} tokens, so it went untested",
            "The prompt and its budget overrun the window. Lower --max-tokens, or widen the window.",
            shorter,
        )
    return None
