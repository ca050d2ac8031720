"""Generates in each circumstance, has the replies rescored, and confirms what looks wrong."""

from functools import partial

from assay.oracles.confirmation import Decision
from assay.oracles.departure import patience_for
from assay.probes.framework import Arm, Check, Session, cold_scores, rescoring
from assay.probes.framework.control import confirm
from assay.probes.state import circumstances, determinism, other_replies
from assay.probes.state.circumstances import Case, Circumstance
from assay.probes.state.options import Options
from assay.probes.state.sending import Sender, text_tokens
from assay.probes.state.suspects import Suspect, cannot_examine, suspects_of


async def collect(session: Session[Options]) -> None:
    await cold_scores.prepare(session)
    await session.each_arm(partial(_collect_from, session))


async def _collect_from(session: Session[Options], arm: Arm) -> None:
    text = None if cannot_examine(session.view, arm.view) else await text_tokens(arm)
    if text:
        await _send_groups(Sender(session, arm, text))
    await other_replies.collect(session, arm)


async def _send_groups(sender: Sender) -> None:
    session, arm = sender.session, sender.arm
    live, confirmed = cold_scores.live_arms(session), set[Check]()
    for group in circumstances.plan(arm.view):
        async with session.uninterrupted():
            for case in group:
                await sender.send_counted(case)
        for suspect in suspects_of(session.view, arm.view, group):
            if suspect.check in confirmed or suspect.scorer.name not in live:
                continue
            if await _examine(sender, live[suspect.scorer.name], suspect) is Decision.CONFIRMED:
                confirmed.add(suspect.check)
        for case in group if session.view.options.deterministic else ():
            await determinism.send_again(arm, case)


async def _examine(sender: Sender, scorer: Arm, suspect: Suspect) -> Decision | None:
    async def score(case: Case) -> None:
        for key in case.reply_keys:
            async with sender.session.uninterrupted():
                if not sender.takes_ids and (reply := suspect.arm.reply(key)):
                    await rescoring.ask_for_prompt(sender.arm, scorer, reply)
                if generated := suspect.generated(key):
                    await cold_scores.score(scorer, generated)

    async def send_try(number: int) -> None:
        async with sender.session.uninterrupted():
            for case in suspect.cases_of_try(number):
                await sender.send(case)
        for case in suspect.cases_of_try(number):
            await score(case)

    await score(suspect.case._replace(circumstance=Circumstance.COLD))
    await score(suspect.case)
    worst = suspect.worst(suspect.case)
    if worst is None or not suspect.looks_wrong:
        return None
    decided = await confirm(sender.arm, suspect.key, send_try, suspect.trials, patience_for(suspect.trials()))
    if decided is Decision.CONFIRMED:
        await cold_scores.score(scorer, worst.generation, start=0)
    return decided
