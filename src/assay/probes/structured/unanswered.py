"""Replies that reason, and then stop with no JSON.

A model may write EOS inside its reasoning, where no grammar holds. So the control is the same request
without its format.
"""

from functools import partial
from typing import Any

from assay.oracles.checks import Wrong
from assay.oracles.rules.formats import written_json
from assay.probes.framework import Arm, ArmView, Observation, Session, controlled, send_controlled
from assay.probes.framework.thinking import reasoned
from assay.probes.structured import cases
from assay.records import Ending, Reply, Request

_MOST_SUSPECTS = 3  # Each try costs a whole thought. This many, and no control like them, is not a pass.


def _unanswered(reply: Reply) -> Wrong | None:
    empty = reply.ok and reply.ending is Ending.STOP and reasoned(reply) and not written_json(reply)
    return Wrong("it reasoned, and stopped with no answer", "no-answer") if empty else None


def _suspects(arm: ArmView) -> list[Reply]:
    return [reply for reply in cases.replies(arm) if reply.key.startswith("thinking/") and _unanswered(reply)]


async def confirm_suspects(session: Session[Any], arm: Arm) -> None:
    def again(reply: Reply, attempt: int, **changes: Any) -> Request:
        return arm.request(reply.ask.but(seed=session.seed(reply.key, attempt), **changes))

    for reply in [reply for reply in _suspects(arm.view) if not reply.ask.is_greedy][:_MOST_SUSPECTS]:
        case = partial(again, reply)
        await send_controlled(arm, reply.key, case, partial(case, format=None), _unanswered)
        if controlled(arm.view, reply.key, _unanswered).problem:
            return


def observe(arm: ArmView) -> list[Observation]:
    suspects = _suspects(arm)
    controls = [control for reply in suspects for control in arm.replies(f"{reply.key}~control")]
    if not controls or any(map(_unanswered, controls)):
        return []
    tried = [controlled(arm, r.key, _unanswered) for r in suspects if arm.exchange(f"{r.key}~control1")]
    if len(suspects) >= _MOST_SUSPECTS:
        doubt = f"{len(suspects)} replies stopped with no answer, and none without a format; add --thorough"
        tried.append(Observation("unanswered", tuple(reply.id for reply in suspects), undecided=doubt))
    return [seen for seen in tried if not seen.skipped]
