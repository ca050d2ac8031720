"""Generates in each circumstance, has the replies rescored, and confirms what looks wrong."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import Decision
from assay.oracles.departure import SLIP_CHANCE, Generation
from assay.probes.framework import Arm, ArmView, Check, Observation, Session, View, cold_scores, tally
from assay.probes.framework.control import confirm, decision
from assay.probes.framework.rerun import with_rerun
from assay.probes.state import circumstances, other_replies
from assay.probes.state.circumstances import HITS, Case, Circumstance, Sender
from assay.probes.state.suspects import Suspect
from assay.records import Finding, Status
from assay.settings import Role, flag
from assay.stats.proportions import Effect

COLD = Check(
    "state.cold",
    "a cold reply has the tokens that the server's own prefill gives",
    "Decoding computes something else than prefill: wrong positions, a mask, or a kernel chosen by length.",
    speculation_cause="Rejected drafts may stay in the state: retry with speculation off.",
)
LONG_REPLY = Check(
    "state.long_reply",
    "the end of a long reply has the tokens that the server's own prefill gives",
    "State goes bad as a reply grows, as at the edge of a block or a window.",
    speculation_cause=COLD.speculation_cause,
)
CACHE_HIT = Check(
    "state.cache_hit",
    "a reply to a prompt that was seen before, whole or in part, is as right as a cold one",
    "Reused state is wrong: a block table, a cache tier, or a checkpoint of recurrent state. "
    "Retry with the prefix cache off.",
)
BATCH = Check(
    "state.batch",
    "a reply beside other requests is as right as one alone",
    "A row of a batch reads another's state, or padding. Retry with one request at a time.",
)
REFERENCE = Check(
    "state.reference",
    "a cold reply has the tokens that the reference gives",
    "The server computes another model than the reference: its rotary settings, its weights or the precision "
    "of its KV cache differ. If it is meant to be only close, give --expect close.",
)
DETERMINISTIC = Check(
    "state.deterministic",
    "equal asks give equal tokens and logprobs in every circumstance",
    "Its kernels depend on the batch or on how a prompt was split. Turn on its deterministic mode.",
)
_CHECK_OF = dict.fromkeys(HITS, CACHE_HIT) | {
    Circumstance.COLD: COLD,
    Circumstance.BATCH: BATCH,
    Circumstance.LONG: LONG_REPLY,
}
_AGAIN = "~again"
_CANARY_MAGNIFIES = (
    "The canary magnifies every difference, so this is no verdict on the quality of a trained model."
)


class Options(Struct, frozen=True):
    expect: Annotated[
        Literal["same", "close"], flag("With `close`, no other server is a reference.", role=Role.JUDGES)
    ] = "same"
    deterministic: Annotated[
        bool, flag("Require equal tokens and logprobs for equal asks, whether cold, cached or in a batch.")
    ] = False


async def collect(session: Session[Options]) -> None:
    await cold_scores.prepare(session)
    await session.each_arm(partial(_collect_from, session))


async def _collect_from(session: Session[Options], arm: Arm) -> None:
    live = cold_scores.live_arms(session)
    text = None if cold_scores.cannot_score(arm.view) else await circumstances.text_tokens(arm)
    settled = set[Check]()
    for group in circumstances.plan(arm.view) if text else ():
        sender = Sender(session, arm, text or [])
        async with session.uninterrupted():
            for case in group:
                await sender.send(case)
        for suspect in _suspects(session.view, arm.view, group):
            if suspect.check not in settled and suspect.reference.name in live:
                decided = await _examine(sender, live[suspect.reference.name], suspect)
                settled |= {suspect.check} if decided is Decision.CONFIRMED else set()
        for case in group if session.options.deterministic else ():
            await _send_again(arm, case)
    await other_replies.collect(session, arm)


async def _examine(sender: Sender, reference: Arm, suspect: Suspect) -> Decision | None:
    async def score(case: Case) -> None:
        for reply in filter(None, (cold_scores.generated(suspect.arm, key) for key in case.reply_keys)):
            async with sender.session.uninterrupted():
                await cold_scores.score(reference, reply)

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
    decided = await confirm(sender.arm, suspect.key, send_try, suspect.trials)
    if decided is Decision.CONFIRMED:
        await cold_scores.score(reference, worst.generation, start=0)
    return decided


async def _send_again(arm: Arm, case: Case) -> None:
    for key in case.reply_keys:
        if reply := cold_scores.generated(arm.view, key):
            tokens, fields = circumstances.reply_tokens(case), circumstances.reply_fields(arm)
            await cold_scores.generate_uncached(arm, key + _AGAIN, reply.prompt, tokens, **fields)


def _suspects(view: View[Any], arm: ArmView, cases: list[Case]) -> Iterator[Suspect]:
    """A circumstance is judged by the server's own scores, whose noise is the least."""
    reference = cold_scores.trusted_reference(view, arm)
    for case in cases:
        yield Suspect(_CHECK_OF[case.circumstance], case, arm, arm)
        if case.circumstance is Circumstance.COLD and not isinstance(reference, Skipped):
            yield Suspect(REFERENCE, case, arm, reference)


def _cases(arm: ArmView) -> list[Case]:
    return [case for group in circumstances.plan(arm) for case in group]


def judge(view: View[Options]) -> Iterator[Finding]:
    checks = [COLD, CACHE_HIT, BATCH, LONG_REPLY]
    checks += [REFERENCE] if len(view.by_name) > 1 else []
    findings = [_with_effect(view, tally(view, one, partial(_observe, view, one))) for one in checks]
    if view.options.deterministic:
        findings.append(_demanded(tally(view, DETERMINISTIC, _repeats)))
    for finding in findings:
        if finding.status is Status.FAIL and view.candidate.server.canary:
            finding = replace(finding, cause=f"{finding.cause} {_CANARY_MAGNIFIES}")
        # A replayed prompt is no longer cold, so the command sends fresh ones.
        yield finding if view.candidate.saved else with_rerun(finding, view, ("reference",))
    yield from other_replies.judge(view)


def _observe(view: View[Options], check: Check, arm: ArmView) -> Iterator[Observation]:
    reference = cold_scores.trusted_reference(view, arm) if check is REFERENCE else arm
    reason = cold_scores.cannot_score(arm) or (reference if isinstance(reference, Skipped) else None)
    if check is BATCH and arm.server.slots == 1:
        reason = Skipped("the server runs one request at a time")
    if reason:
        yield observation_of(check.id, (), reason)
        return
    for suspect in _suspects(view, arm, _cases(arm)):
        if suspect.check is check:
            seen = suspect.observe()
            yield seen
            if seen.problem:  # Later cases were not scored.
                return


def _with_effect(view: View[Options], finding: Finding) -> Finding:
    """Adds the noise that was measured, and for a failure the share of fresh tries that were wrong."""
    arm, noise = view.candidate, dict[str, float]()
    figures: dict[str, Any] = {}
    for suspect in _suspects(view, arm, _cases(arm)):
        if suspect.check.id != finding.check:
            continue
        if cold := suspect.worst(suspect.case._replace(circumstance=Circumstance.COLD)):
            noise[str(suspect.case.depth)] = max(cold.departure, noise.get(str(suspect.case.depth), 0.0))
            figures["cold_departure_nats"] = noise
        trials = suspect.trials() if finding.status is Status.FAIL else []
        if decision(arm, suspect.key, trials) is Decision.CONFIRMED:
            tries = trials[1:]
            controls = sum(trial.control_wrong for trial in tries) / len(tries)
            what = f"{suspect.replies} leave the reference"
            wrong = sum(trial.wrong for trial in tries)
            expected = controls if suspect.has_control else SLIP_CHANCE
            figures["effect"] = asdict(Effect.counted(what, wrong, len(tries), expected))
    return replace(finding, figures=finding.figures | figures)


def _repeats(arm: ArmView) -> Iterator[Observation]:
    for case in _cases(arm):
        for key in case.reply_keys:
            reply, again = cold_scores.generated(arm, key), cold_scores.generated(arm, key + _AGAIN)
            if reply and again:
                yield observation_of(key, (reply.exchange, again.exchange), _difference(case, reply, again))
            else:
                yield observation_of(
                    key, (), cold_scores.cannot_score(arm) or Skipped("it was not sent twice")
                )


def _difference(case: Case, reply: Generation, again: Generation) -> Outcome:
    for at, token in enumerate(reply.tokens):
        own, other = reply.own.get(at), again.own.get(at)
        same_token = again.tokens[at : at + 1] == [token]
        if not same_token or (own and other and own.listed != other.listed):
            place = f"token {at + 1}, at position {len(reply.prompt) + at} of the context"
            what = "has other logprobs" if same_token else "is another"
            return Wrong(f"in the case '{case.circumstance}', {place}, {what} than when asked cold and alone")
    return RIGHT


def _demanded(finding: Finding) -> Finding:
    """The user asked for this check, so it may not be skipped in silence."""
    return replace(finding, status=Status.INCONCLUSIVE) if finding.status is Status.SKIPPED else finding
