"""Reads each case into a trial, and words what its fresh tries came to."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from assay.canary.words import END_ID
from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Undecided, Wrong, observation_of
from assay.oracles.confirmation import Decision, Trial
from assay.oracles.departure import (
    MOST_MEAN_GAP,
    SLIP_CHANCE,
    Generation,
    Scored,
    allowed_departure,
    paired_trials,
    patience_for,
)
from assay.probes.framework import ArmView, View, cold_scores, rescoring
from assay.probes.framework.cache_hits import tokens_from_cache
from assay.probes.framework.control import decision, outcome_of
from assay.probes.state.checks import CHECK_OF, REFERENCE
from assay.probes.state.circumstances import CONTROL_OF, HITS, Case, Circumstance
from assay.records import Reply, share_text
from assay.stats.proportions import Effect

_CLEAR_GAP_NATS = 0.5  # A wrong token is named only if no near tie explains it.
_REPLIES = {
    Circumstance.COLD: "cold replies",
    Circumstance.REPLY_HIT: "replies after a cache hit on an earlier reply",
    Circumstance.PROMPT_HIT: "replies after a cache hit",
    Circumstance.PARTIAL_HIT: "replies after a partial cache hit",
    Circumstance.EVICTED: "replies to a prompt that others had displaced",
    Circumstance.BATCH: "batches",
    Circumstance.LONG: "long replies",
    Circumstance.REJECTED_DRAFT: "replies after a rejected draft",
}


@dataclass(frozen=True, slots=True)
class Suspect:
    """One case of `arm`, as `scorer` scores it. That may be `arm` itself."""

    check: Check
    case: Case
    arm: ArmView
    scorer: ArmView

    @property
    def key(self) -> str:
        return f"{self.check.id}/{self.case.key}"

    @property
    def has_control(self) -> bool:
        return self.case.circumstance in CONTROL_OF

    def cases_of_try(self, number: int) -> list[Case]:
        """In the order that they are sent."""
        case = self.case._replace(group=f"{self.key}~{number}")
        return [case.control, case] if self.has_control else [case]

    def generated(self, key: str) -> Generation | None:
        reply = self.arm.reply(key)
        if reply and reply.ok and not cold_scores.sample_tokens(self.arm):
            return rescoring.generation(self.arm, self.scorer, reply)
        return cold_scores.generated(self.arm, key)

    def worst(self, case: Case) -> Scored | None:
        """Of a case's replies. None unless all were scored."""
        rows = []
        for key in case.reply_keys:
            reply = self.generated(key)
            row = cold_scores.scored(self.scorer, reply) if reply else None
            if not isinstance(row, Scored):
                return None
            rows.append(self._without_ends(row))
        return max(rows, key=lambda row: row.departure if self.has_control else row.mean_gap)

    def _without_ends(self, row: Scored) -> Scored:
        """A canary is told to go on where it would end, which some servers do by banning that token."""
        return row.without(END_ID) if self.arm.server.canary else row

    def cold(self) -> Scored | None:
        return self.worst(self.case._replace(circumstance=Circumstance.COLD))

    def _trials(self, pairs: list[tuple[Scored | None, Scored | None]]) -> list[Trial]:
        """Of replies with their controls. One that was not scored shows nothing."""
        if self.has_control:
            return paired_trials([(own.departure, cold.departure) for own, cold in pairs if own and cold])
        return [Trial(own.mean_gap > MOST_MEAN_GAP, slip_chance=SLIP_CHANCE) for own, _ in pairs if own]

    def trials(self) -> list[Trial]:
        """The case's own, and then those of its fresh tries."""
        found = [(self.worst(self.case), self.cold())]
        for number in count(1):
            cases = self.cases_of_try(number)
            if self.arm.exchange(cases[0].reply_keys[0]) is None:
                break
            found.append((self.worst(cases[-1]), self.worst(cases[0])))
        return self._trials(found)

    @property
    def looks_wrong(self) -> bool:
        return any(trial.wrong for trial in self._trials([(self.worst(self.case), self.cold())]))

    def observe(self) -> Observation:
        reply, cold = self.worst(self.case), self.cold()
        if reply is None or (cold is None and self.has_control):
            return observation_of(self.case.key, (), self._why_not_scored())
        outcome = self._verdict(reply, cold) if self.looks_wrong else self._why_not_shown(reply, cold)
        return observation_of(self.case.key, reply.exchanges[:2], outcome)

    def _why_not_scored(self) -> Outcome:
        replies = filter(None, map(self.generated, self.case.reply_keys))
        if any(cold_scores.scored(self.scorer, one) is cold_scores.UNREADABLE for one in replies):
            return Undecided(f"at a depth of {self.case.depth:,} tokens, {cold_scores.UNREADABLE}")
        reply = self.arm.reply(self.case.reply_keys[0])
        return Skipped(reply.failure) if reply and reply.failure else cold_scores.NOT_SCORED

    def _why_not_shown(self, reply: Scored, cold: Scored | None) -> Outcome:
        """A reply that looks right passes only if its circumstance came about."""
        circumstance = self.case.circumstance
        sent = list(filter(None, map(self.arm.reply, self.case.reply_keys)))
        if self.has_control and cold and cold.mean_gap > MOST_MEAN_GAP:
            return Skipped("the cold reply leaves the reference too, so it is no measure of noise")
        if circumstance in HITS and not self._has_hit(self.case):
            return Skipped("no cache hit was seen; turn on the prefix cache and its reporting")
        if circumstance is Circumstance.REJECTED_DRAFT and not self._has_rejected(sent[0]):
            return Skipped("no draft was seen to be rejected")
        if circumstance is Circumstance.BATCH and not any(one.in_flight for one in sent):
            return Skipped("no two requests were in flight at once")
        if 2 * len(reply.generation.tokens) < self.case.reply_tokens:
            return Skipped("the model ended its reply too soon")
        return RIGHT

    def _has_hit(self, case: Case) -> bool:
        if case.circumstance is Circumstance.EVICTED:  # It may miss, if the same prompt hit before.
            case = case._replace(circumstance=Circumstance.PROMPT_HIT)
        reply = self.arm.reply(case.reply_keys[0])
        return bool(reply and 2 * (tokens_from_cache(self.arm, reply, *case.counter_keys) or 0) > case.depth)

    def _has_rejected(self, reply: Reply) -> bool:
        before, after = map(self.arm.counters, self.case.counter_keys)
        counts = self.arm.dialect.drafting(reply) or after.drafting_since(before)
        return bool(counts and counts.accepted is not None and (counts.drafted or 0) > counts.accepted)

    def effect(self) -> Effect | None:
        """Of a confirmed fault: the share of its fresh tries that were wrong."""
        trials = self.trials()
        if decision(self.arm, self.key, trials, patience_for(trials)) is not Decision.CONFIRMED:
            return None
        tries = trials[1:]
        controls = sum(trial.control_wrong for trial in tries) / len(tries)
        wrong, expected = sum(trial.wrong for trial in tries), controls if self.has_control else SLIP_CHANCE
        replies = f"{_REPLIES[self.case.circumstance]} at a depth of {self.case.depth:,} tokens"
        return Effect.counted(f"{replies} leave the reference", wrong, len(tries), expected)

    def _verdict(self, reply: Scored, cold: Scored | None) -> Outcome:
        trials = self.trials()
        decided = decision(self.arm, self.key, trials, patience_for(trials))
        reply = self._without_ends(cold_scores.from_the_start(self.scorer, reply))
        allowed = allowed_departure(cold.departure) if self.has_control and cold else _CLEAR_GAP_NATS
        first = reply.first_wrong(allowed, by_logprobs=self.has_control)
        effect, tries = self.effect(), trials[1:]
        if effect is None:
            return outcome_of(decided, f"a reply leaves the reference: {first}", trials)
        interval = f"95% interval {share_text(effect.low)} to {share_text(effect.high)}"
        size = f"{sum(trial.wrong for trial in tries)} of {len(tries)} {effect.what} ({interval})"
        if self.has_control:
            controls = (
                "sets of lone requests" if self.case.circumstance is Circumstance.BATCH else "cold ones"
            )
            wrong = sum(trial.control_wrong for trial in tries)
            size += f"; {wrong or 'none'} of {len(tries)} {controls} {'do' if wrong > 1 else 'does'}"
        return Wrong(f"{size}. In the first, {first}", symptom=self.case.circumstance)


def cannot_examine(view: View[Any], arm: ArmView) -> Skipped | None:
    """A server that cannot score its own replies needs another to do it."""
    has_reference = isinstance(cold_scores.trusted_reference(view, arm), ArmView)
    return None if has_reference else cold_scores.cannot_score(arm)


def suspects_of(view: View[Any], arm: ArmView, cases: list[Case]) -> Iterator[Suspect]:
    """A circumstance is judged by the server's own scores, whose noise is the least, if it gives any."""
    reference = cold_scores.trusted_reference(view, arm)
    scores_itself = not cold_scores.cannot_score(arm)
    for case in cases:
        check = CHECK_OF[case.circumstance]
        if scores_itself:
            yield Suspect(check, case, arm, arm)
        if isinstance(reference, Skipped):
            continue
        if case.circumstance is Circumstance.COLD:
            yield Suspect(REFERENCE, case, arm, reference)
        elif not scores_itself:
            yield Suspect(check if case.circumstance in CONTROL_OF else REFERENCE, case, arm, reference)
