"""One picture of each colour. A miss counts only if the baseline, or else the chat API, does better."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Undecided, observed
from assay.oracles.confirmation import Decision, Trial
from assay.probes.framework import ArmView, View, tally
from assay.probes.framework.control import confirm, decision, outcome_of, was_retried
from assay.probes.framework.thinking import quiet_mode
from assay.probes.images.asking import Asker, misnamed
from assay.records import CANDIDATE, Api, Finding, Reply, Status
from assay.traffic.pictures import COLOURS

ANSWER = Check(
    "images.answer",
    "the model names the colour of a drawn picture",
    "Pictures are decoded or prepared wrongly (channel order, scaling), or the vision encoder is at fault. "
    "Check its weights, its type and its attention backend.",
)
_PREFIX = "answer/"


async def send(asker: Asker) -> None:
    arm = asker.arm
    replies = [await arm.send(_PREFIX + colour, asker.of_one(colour, colour)) for colour in COLOURS]
    for colour, reply in zip(COLOURS, replies, strict=True):
        if reply.ok and misnamed(reply) and await _confirm(asker, colour) is Decision.CONFIRMED:
            return


async def _confirm(asker: Asker, colour: str) -> Decision | None:
    session, arm, key = asker.session, asker.arm, _PREFIX + colour
    if arm.name == CANDIDATE and session.baseline:
        control = Asker(session, session.baseline, await quiet_mode(session.baseline))
        control_requests = None
    elif arm.server.api is not Api.CHAT:
        control, control_requests = asker, arm.on(Api.CHAT)
    else:
        return None

    async def send_try(number: int) -> None:
        request = control.of_one(f"{key}~control{number}", colour, requests=control_requests)
        await control.arm.send(_control_key(arm.view, key, number), request)
        await arm.send(f"{key}~try{number}", asker.of_one(f"{key}~try{number}", colour))

    return await confirm(arm, key, send_try, partial(_trials, session.view, arm.view, key))


def _control_key(arm: ArmView, key: str, number: int) -> str:
    """The baseline stores the candidate's controls beside its own."""
    return f"{key}~control{number}/{arm.name}"


def _trials(view: View[Any], arm: ArmView, key: str) -> list[Trial]:
    trials = [Trial(wrong=True)]
    for number in count(1):
        controls = (
            one.reply(_control_key(arm, key, number)) for one in view.arms if one is arm or not one.saved
        )
        control, retry = next(filter(None, controls), None), arm.reply(f"{key}~try{number}")
        if control is None or retry is None:
            break
        trials.append(Trial(bool(retry.ok and misnamed(retry)), not control.ok or bool(misnamed(control))))
    return trials


def first_replies(arm: ArmView) -> list[Reply]:
    return [reply for colour in COLOURS if (reply := arm.reply(_PREFIX + colour))]


def known_colours(arm: ArmView) -> list[str]:
    """Those that the model named."""
    right = (reply for reply in first_replies(arm) if reply.ok and not misnamed(reply))
    return [reply.key.removeprefix(_PREFIX) for reply in right]


def why_too_few_colours(arm: ArmView) -> Skipped | None:
    """Why no case that needs two known colours was sent."""
    replies = first_replies(arm)
    if replies and not any(reply.ok for reply in replies):
        return Skipped(f"no request with a picture was served ({replies[0].failure})")
    return None if len(known_colours(arm)) > 1 else Skipped("beyond the model: it names too few colours")


def _outcome(view: View[Any], arm: ArmView, reply: Reply) -> Outcome:
    if not reply.ok:
        return Skipped(reply.failure)
    problem = misnamed(reply)
    if problem is None:
        return RIGHT
    if was_retried(arm, reply.key):
        trials = _trials(view, arm, reply.key)
        return outcome_of(decision(arm, reply.key, trials), problem, trials)
    baseline = view.baseline if arm is view.candidate else None
    has_saved_arm = any(one.saved for one in view.arms)
    if baseline and has_saved_arm and reply.key.removeprefix(_PREFIX) in known_colours(baseline):
        return Undecided(f"{problem}, which the baseline got right; compare the two servers live")
    return Skipped(problem)


def _observe(view: View[Any], arm: ArmView) -> Iterator[Observation]:
    return (observed(reply, _outcome(view, arm, reply)) for reply in first_replies(arm))


def judge(view: View[Any]) -> Finding:
    """Swapped channels leave one colour right, so a miss that nothing explains is no pass."""
    finding = tally(view, ANSWER, partial(_observe, view))
    missed = [reply for reply in first_replies(view.candidate) if reply.ok and misnamed(reply)]
    if not missed or finding.status not in (Status.PASS, Status.SKIPPED):
        return finding
    summary = f"{len(missed)} of {len(COLOURS)} pictures were misnamed: {misnamed(missed[0])}"
    summary += ". That may be the model's own doing"
    summary += "" if view.baseline else "; `assay compare` with a server that you trust would tell"
    return replace(finding, status=Status.INFO, summary=summary, exchanges=tuple(one.id for one in missed))
