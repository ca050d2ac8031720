"""Rescores the replies of the other probes: each that is suspect, and a sample of the rest."""

import random
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any, NamedTuple

from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import MOST_TRIES, Decision, Trial, evidence
from assay.oracles.known_answers import missed
from assay.oracles.rules.validity import coherent
from assay.probes.framework import Arm, ArmView, Session, View, rescoring, tally
from assay.probes.framework.control import confirm, decision, outcome_of, was_retried
from assay.probes.framework.view import FOR_RESCORING, MODELS_OWN
from assay.records import Finding, Kind, Reply, Status

RESCORED = Check(
    "state.other_replies",
    "the replies of the other probes have tokens that the reference finds likely",
    "State went bad under that probe's requests, or the server did not sample as it was asked to.",
)
_CHOSEN = "chosen"  # a note: the replies to rescore, each as [probe, key, why it is suspect or ""]
_LOOP, _MISS = "degenerate replies", "missed answers"
_SAMPLED, _MOST_SUSPECTS = 6, 8  # replies
_TELLING_EVIDENCE = 20  # With no more replies to rescore, such odds against the server are no pass.
_MOST_SAMPLED_TOKENS, _MOST_SUSPECT_TOKENS = 600, 6000  # of a prompt and its reply


class _Other(NamedTuple):
    probe: str
    reply: Reply
    suspicion: str

    @property
    def key(self) -> str:
        return f"{self.probe}/{self.reply.key}"


async def collect(session: Session[Any], arm: Arm) -> None:
    view = session.view
    if arm.view.note(_CHOSEN) is None:
        arm.note(_CHOSEN, _choose(session, arm.view))
    first, spare = _chosen(arm.view)

    async def send_try(number: int) -> None:
        for other in spare[number - 1 : number]:
            await rescoring.rescore(session, arm, other.reply)

    outcomes = [await rescoring.rescore(session, arm, one.reply, bool(one.suspicion)) for one in first]
    agreed = [one for one in first if one.suspicion and rescoring.is_models_own(view, arm.view, one.reply)]
    arm.note(MODELS_OWN, [(one.probe, one.reply.key) for one in agreed])
    if any(isinstance(outcome, Wrong) for outcome in outcomes):
        await confirm(arm, RESCORED.id, send_try, lambda: _trials(view, arm.view))


def _choose(session: Session[Any], arm: ArmView) -> list[tuple[str, str, str]]:
    """The suspect replies, and then in random order enough others for the sample and its confirmation."""
    view, suspects, rest = session.view, [], {}
    for probe in view.manifest.probes:
        if probe == view.probe:
            continue
        theirs = arm.of_probe(probe)
        handed_over = set(theirs.note(FOR_RESCORING) or ())
        for reply in theirs.replies():
            if reply.request.kind is Kind.CONTROL:
                continue
            tokens = reply.usage.total_tokens or len(reply.token_ids or ())
            suspicion = _MISS if reply.key in handed_over else _suspicion(theirs, reply)
            if suspicion and tokens <= _MOST_SUSPECT_TOKENS:
                suspects.append((probe, reply.key, suspicion))
            elif tokens <= _MOST_SAMPLED_TOKENS and not rescoring.why_unscorable(view, arm, reply):
                rest[reply.text] = (probe, reply.key, "")  # Equal replies are not independent.
    sample = random.Random(session.seed()).sample(
        sorted(rest.values()), min(len(rest), _SAMPLED + MOST_TRIES)
    )
    return suspects[:_MOST_SUSPECTS] + sample


def _suspicion(arm: ArmView, reply: Reply) -> str:
    """Of the missed answers, only those that their probe set out to confirm. A weak model has many."""
    if isinstance(coherent(reply), Wrong):
        return _LOOP
    return _MISS if reply.tags.get("codes") and was_retried(arm, reply.key) and missed(reply) else ""


def _chosen(arm: ArmView) -> tuple[list[_Other], list[_Other]]:
    """Those that are always rescored, and those that serve as fresh tries."""
    listed = ((probe, arm.of_probe(probe).reply(key), why) for probe, key, why in arm.note(_CHOSEN) or ())
    others = [_Other(probe, reply, why) for probe, reply, why in listed if reply]
    first = sum(bool(other.suspicion) for other in others) + _SAMPLED
    return others[:first], others[first:]


def _outcome(view: View[Any], arm: ArmView, other: _Other) -> Outcome:
    return rescoring.outcome(view, arm, other.reply, every_token=bool(other.suspicion))


def _trials(view: View[Any], arm: ArmView) -> list[Trial]:
    """The first wrong reply, and then the rest of the random sample. Chosen suspects prove nothing."""
    others = [other for part in _chosen(arm) for other in part]
    tried = ((other, rescoring.trial_of(_outcome(view, arm, other))) for other in others)
    from_the_first = list(dropwhile(lambda pair: not (pair[1] and pair[1].wrong), tried))
    kept = from_the_first[:1] + [pair for pair in from_the_first[1:] if not pair[0].suspicion]
    return [trial for _, trial in kept if trial]


def judge(view: View[Any]) -> Iterator[Finding]:
    if len(view.manifest.probes) > 1:
        yield tally(view, RESCORED, lambda arm: _observe(view, arm))
    arm, scorer = view.candidate, rescoring.scorer_of(view, view.candidate)
    suspects = [other for other in _chosen(arm)[0] if other.suspicion]
    if isinstance(scorer, ArmView) and suspects:
        outcomes = [_outcome(view, arm, other) for other in suspects]
        agreed, kinds = outcomes.count(RIGHT), " and ".join(sorted({other.suspicion for other in suspects}))
        summary = f"the {scorer.name} agrees with {agreed} of {len(suspects)} {kinds}"
        if agreed and scorer is arm:
            summary += ", by its own prefill; --reference would show whether those are the model's own"
        elif agreed:
            summary += ", so those are the model's own"
        summary += "".join([f"; {outcome}" for outcome in outcomes if outcome][:1])
        cited = tuple(other.reply.id for other in suspects)
        yield Finding("state.suspects", arm.name, Status.INFO, summary, {"agreed": agreed}, cited)


def _observe(view: View[Any], arm: ArmView) -> Iterator[Observation]:
    scorer, (first, spare) = rescoring.scorer_of(view, arm), _chosen(arm)
    if isinstance(scorer, Skipped) or not first:
        no_sample = Skipped("no reply has token ids and a known distribution")
        yield observation_of(RESCORED.id, (), scorer if isinstance(scorer, Skipped) else no_sample)
        return
    for other in first:
        outcome = _outcome(view, arm, other)
        if isinstance(outcome, Wrong):
            trials = _trials(view, arm)
            decided = decision(arm, RESCORED.id, trials)
            if decided is Decision.PENDING and len(spare) < MOST_TRIES:  # There were no more to try.
                telling = evidence(trials) >= _TELLING_EVIDENCE
                decided = Decision.SUSPICIOUS if telling else Decision.NOT_REPEATED
            outcome = outcome_of(decided, Wrong(f"in {other.key}, {outcome}"), trials)
        yield observation_of(other.key, (other.reply.id,), outcome)
