"""Reads each case into a trial, and words what its fresh tries came to."""

from dataclasses import dataclass
from itertools import count

from assay.canary.words import END_ID
from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import Decision, Trial
from assay.oracles.departure import MOST_MEAN_GAP, SLIP_CHANCE, Scored, allowed_departure, paired_trial
from assay.probes.framework import ArmView, cold_scores
from assay.probes.framework.control import decision, outcome_of
from assay.probes.state.circumstances import CONTROL_OF, HITS, Case, Circumstance, reply_tokens

_CLEAR_GAP_NATS = 0.5  # A wrong token is named only if no near tie explains it.
_REPLIES = {
    Circumstance.COLD: "cold replies",
    Circumstance.REPLY_HIT: "replies after a cache hit on an earlier reply",
    Circumstance.PROMPT_HIT: "replies after a cache hit",
    Circumstance.PARTIAL_HIT: "replies after a partial cache hit",
    Circumstance.EVICTED: "replies to a prompt that others had displaced",
    Circumstance.BATCH: "batches",
    Circumstance.LONG: "long replies",
}


@dataclass(frozen=True, slots=True)
class Suspect:
    """One case of `arm`, as `reference` scores it. That may be `arm` itself."""

    check: Check
    case: Case
    arm: ArmView
    reference: ArmView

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

    def worst(self, case: Case) -> Scored | None:
        """Of a case's replies. None unless all were scored."""
        rows = []
        for key in case.reply_keys:
            reply = cold_scores.generated(self.arm, key)
            row = cold_scores.scored(self.reference, reply) if reply else None
            if not isinstance(row, Scored):
                return None
            rows.append(self._without_ends(row))
        return max(rows, key=lambda row: row.departure if self.has_control else row.mean_gap)

    def _without_ends(self, row: Scored) -> Scored:
        """A canary is told to go on where it would end, which some servers do by banning that token."""
        return row.without(END_ID) if self.arm.server.canary else row

    def _cold(self) -> Scored | None:
        return self.worst(self.case._replace(circumstance=Circumstance.COLD))

    def _trial(self, reply: Scored | None, control: Scored | None) -> Trial | None:
        if reply and not self.has_control:
            return Trial(reply.mean_gap > MOST_MEAN_GAP, slip_chance=SLIP_CHANCE)
        return paired_trial(reply.departure, control.departure) if reply and control else None

    def trials(self) -> list[Trial]:
        """The case's own, and then those of its fresh tries."""
        found = [self._trial(self.worst(self.case), self._cold())]
        for number in count(1):
            cases = self.cases_of_try(number)
            if self.arm.exchange(cases[0].reply_keys[0]) is None:
                break
            found.append(self._trial(self.worst(cases[-1]), self.worst(cases[0])))
        return [trial for trial in found if trial]

    @property
    def looks_wrong(self) -> bool:
        trial = self._trial(self.worst(self.case), self._cold())
        return trial is not None and trial.wrong

    def observe(self) -> Observation:
        reply, cold = self.worst(self.case), self._cold()
        if reply is None or (cold is None and self.has_control):
            return observation_of(self.case.key, (), self._why_not_scored())
        outcome = self._verdict(reply, cold) if self.looks_wrong else self._why_not_shown(reply, cold)
        return observation_of(self.case.key, reply.exchanges[:2], outcome)

    def _why_not_scored(self) -> Skipped:
        reply = self.arm.reply(self.case.reply_keys[0])
        return Skipped(reply.failure) if reply and reply.failure else cold_scores.NOT_SCORED

    def _why_not_shown(self, reply: Scored, cold: Scored | None) -> Outcome:
        """A reply that looks right passes only if its circumstance came about."""
        circumstance = self.case.circumstance
        sent = list(filter(None, map(self.arm.reply, self.case.reply_keys)))
        if self.has_control and cold and cold.mean_gap > MOST_MEAN_GAP:
            return Skipped("the cold reply leaves the reference too, so it is no measure of noise")
        may_miss = circumstance is Circumstance.EVICTED
        if circumstance in HITS and not may_miss and self.arm.dialect.cached_tokens(sent[0]) == 0:
            return Skipped("the prompt did not hit the cache; turn on the prefix cache")
        if circumstance is Circumstance.BATCH and not any(one.in_flight for one in sent):
            return Skipped("no two requests were in flight at once")
        if 2 * len(reply.generation.tokens) < reply_tokens(self.case):
            return Skipped("the model ended its reply too soon")
        return RIGHT

    def _verdict(self, reply: Scored, cold: Scored | None) -> Outcome:
        trials = self.trials()
        decided = decision(self.arm, self.key, trials)
        reply = self._without_ends(cold_scores.from_the_start(self.reference, reply))
        allowed = allowed_departure(cold.departure) if self.has_control and cold else _CLEAR_GAP_NATS
        first = reply.first_wrong(allowed, by_logprobs=self.has_control)
        if decided is not Decision.CONFIRMED:
            return outcome_of(decided, f"a reply leaves the reference: {first}", trials)
        tries = trials[1:]
        effect = f"{sum(trial.wrong for trial in tries)} of {len(tries)} {self.replies} leave the reference"
        if self.has_control:
            controls = (
                "sets of lone requests" if self.case.circumstance is Circumstance.BATCH else "cold ones"
            )
            wrong = sum(trial.control_wrong for trial in tries)
            effect += f"; {wrong or 'none'} of {len(tries)} {controls} {'do' if wrong > 1 else 'does'}"
        return Wrong(f"{effect}. In the first, {first}", symptom=self.case.circumstance)

    @property
    def replies(self) -> str:
        return f"{_REPLIES[self.case.circumstance]} at a depth of {self.case.depth:,} tokens"
