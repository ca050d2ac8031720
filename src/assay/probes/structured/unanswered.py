"""Replies that reason, and then stop with no JSON.

A model may write EOS inside its reasoning, where no grammar holds. So the control is the same request
without its format.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from assay.probes.framework import Arm, ArmView, Observation, Session, controlled, send_controlled
from assay.probes.framework.thinking import reasoned
from assay.records import Reply, Request

_SUSPECTS_RETRIED = 3
_TOO_MANY = 3


def first_tries(arm: ArmView) -> list[Reply]:
    return [reply for reply in arm.replies("thinking/") if "~" not in reply.key]


def bare_json(reply: Reply) -> bool:
    """With no reasoning parser the grammar holds from the first token, and its JSON looks like a thought."""
    return not reply.reasoning_field and reply.content.lstrip().startswith("{")


def _unanswered(reply: Reply) -> str | None:
    empty = reply.ok and reply.finish_reason == "stop" and reasoned(reply) and not reply.answer.strip()
    return "it reasoned, and stopped with no answer" if empty and not bare_json(reply) else None


async def send_controls(session: Session[Any], arm: Arm) -> None:
    def again(reply: Reply, attempt: int, without: str = "") -> Request:
        body = {name: value for name, value in (reply.request.body or {}).items() if name != without}
        fresh = {"seed": session.seed(reply.key, attempt)} if "seed" in body else {}
        return replace(reply.request, body=body | fresh)

    sampled = [reply for reply in first_tries(arm.view) if (reply.request.body or {}).get("temperature") != 0]
    for reply in list(filter(_unanswered, sampled))[:_SUSPECTS_RETRIED]:
        case = partial(again, reply)
        await send_controlled(arm, reply.key, case, partial(case, without="response_format"), _unanswered)
        if controlled(arm.view, reply.key, _unanswered).problem:
            return


def observe(arm: ArmView) -> Iterator[Observation]:
    suspects = list(filter(_unanswered, first_tries(arm)))
    controls = [control for reply in suspects for control in arm.replies(f"{reply.key}~control")]
    if not controls or any(map(_unanswered, controls)):
        return
    retried = (controlled(arm, r.key, _unanswered) for r in suspects if arm.exchange(f"{r.key}~control1"))
    if proved := [seen._replace(symptom="no-answer") for seen in retried if seen.problem]:
        yield from proved
    elif len(suspects) >= _TOO_MANY:
        doubt = f"{len(suspects)} replies stopped with no answer, and none without a format; add --thorough"
        yield Observation(suspects[0].key, tuple(reply.id for reply in suspects), undecided=doubt)
