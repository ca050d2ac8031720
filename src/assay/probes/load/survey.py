"""What one arm's load came to: its rows in one pass, and then the examination of its suspects."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from assay.probes.framework import ArmView, View, cold_scores
from assay.probes.load import fresh_tries
from assay.probes.load.examination import Examined, Found, control_key, examine, proof_nats, sent_alone
from assay.probes.load.ledger import SENT, Fate, Row, rows
from assay.probes.load.options import Options

_NAMED = 20  # rows of each kind that a finding may cite
_SHORT_SUSPECTS = 16  # of the burst of a short load
_SAMPLE, _SHORT_SAMPLE = 32, 2  # of the replies that have their known answer
_SAMPLE_TOKENS = 1500  # of output. They are asked for again one by one, which is slow for long replies.
_SHORT_SAMPLE_TOKENS = 48  # of each reply, which all but the long counts stay under
_NOISY_REPLIES = 3  # So many departures under the floor of proof show how far rounding reaches.


class Case(NamedTuple):
    row: Row
    examined: Examined


@dataclass
class Survey:
    view: View[Options]
    arm: ArmView
    fates: Counter[Fate] = field(default_factory=Counter)
    breaches: Counter[str] = field(default_factory=Counter)
    kept_breaches: Counter[str] = field(default_factory=Counter)
    leaks: list[Row] = field(default_factory=list)
    hung: list[Row] = field(default_factory=list)
    copies: Counter[str] = field(default_factory=Counter)  # of each kept suspect, by its digest
    seconds: float = 0.0
    _suspects: list[Row] = field(default_factory=list)
    _right: list[Row] = field(default_factory=list)
    _refused: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        kept = set(self.arm.keys(SENT))
        for row in rows(self.arm):
            self.fates[row.fate] += 1
            self.seconds = max(self.seconds, row.end)
            self.breaches.update(row.breaches)
            if row.key in kept:
                self._note_kept(row)
            if row.digest in self.copies:
                self.copies[row.digest] += 1

    def _note_kept(self, row: Row) -> None:
        self.kept_breaches.update(row.breaches)
        if row.digest and row.digest not in self.copies:
            self.copies[row.digest] = 0
            self._suspects.append(row)
        if row.fate is Fate.RIGHT:
            self._right.append(row)
        if row.fate is Fate.REFUSED and len(self._refused) < _NAMED:
            self._refused.append(row)
        if row.leaked is not None and len(self.leaks) < _NAMED:
            self.leaks.append(row)
        if row.fate is Fate.HUNG and len(self.hung) < _NAMED:
            self.hung.append(row)

    @property
    def served(self) -> int:
        return sum(count for fate, count in self.fates.items() if fate.is_served)

    @property
    def chosen(self) -> list[Row]:
        """What is examined, the heaviest load first."""
        suspects, right, sample = self._suspects[::-1], self._right, _SAMPLE
        if not self.view.options.is_soak:
            quiet = [row for row in suspects if row.stage == 0]
            most = len(suspects) if self.view.settings.thorough else _SHORT_SUSPECTS
            suspects, sample = [row for row in suspects if row.stage][:most] + quiet, _SHORT_SAMPLE
            right = [row for row in right if (row.output_tokens or 0) <= _SHORT_SAMPLE_TOKENS] or right
        right = right[:: -max(len(right) // sample, 1)][:sample]
        written = accumulate((row.output_tokens or 0 for row in right), initial=0)
        affordable = [row for row, before in zip(right, written, strict=False) if before < _SAMPLE_TOKENS]
        return self._refused + suspects + affordable

    @property
    def reference(self) -> ArmView:
        """A server's own scores have the least noise, so the baseline's are not used."""
        trusted = cold_scores.trusted_reference(self.view, self.arm)
        return trusted if isinstance(trusted, ArmView) and trusted.name.endswith("reference") else self.arm

    def case(self, row: Row) -> Case:
        reply = self.arm.reply(row.key)
        if reply is None:
            return Case(row, Examined(Found.UNKNOWN))
        return Case(row, examine(self.arm, self.reference, reply, sent_alone(self.arm, control_key(reply))))

    @cached_property
    def cases(self) -> list[Case]:
        return list(map(self.case, self.chosen))

    def found(self, *kinds: Found) -> list[Case]:
        return [case for case in self.cases if case.examined.found in kinds]

    @cached_property
    def proof_nats(self) -> float:
        floor = proof_nats(self.arm)
        slight = sorted(nats for case in self.found(Found.DEPARTS) if (nats := case.examined.nats) < floor)
        return proof_nats(self.arm, slight[-_NOISY_REPLIES] if len(slight) >= _NOISY_REPLIES else 0.0)

    def is_proof(self, case: Case) -> bool:
        return case.examined.found is Found.ALTERED or case.examined.nats >= self.proof_nats

    @property
    def proven(self) -> list[Case]:
        return sorted(filter(self.is_proof, self.cases), key=lambda case: -case.examined.nats)

    @property
    def doubtful(self) -> list[Case]:
        return [case for case in self.found(Found.DEPARTS, Found.LOST) if not self.is_proof(case)]

    @cached_property
    def tried_afresh(self) -> fresh_tries.Result:
        return fresh_tries.result(self.arm)

    @property
    def unsettled(self) -> list[Case]:
        """The doubts that no weakness of the model explains, the gravest first."""
        weak_at = {case.examined.task for case in self.cases if case.examined.control_misses}

        def is_unsettled(seen: Examined) -> bool:
            is_within_its_skill = self.fates[Fate.RIGHT] > 0 and seen.task not in weak_at
            return is_within_its_skill or seen.nats >= proof_nats(self.arm)

        doubts = (case for case in self.doubtful if is_unsettled(case.examined))
        return sorted(doubts, key=lambda case: -case.examined.nats)

    @property
    def unexplained(self) -> list[Case]:
        """They differ from their controls, and nothing shows whether rounding did that."""
        return [case for case in self.found(Found.UNKNOWN) if case.examined.problem]

    @property
    def explained_suspects(self) -> list[Case]:
        return [case for case in self.found(Found.EXPLAINED) if case.row.digest]

    def replies_in(self, cases: list[Case]) -> int:
        return sum(self.copies[case.row.digest] or 1 for case in cases)

    @cached_property
    def judged(self) -> int:
        """How many replies the result speaks for. Suspects that stay unknown lessen it in proportion."""
        comparable, suspects = self.fates[Fate.RIGHT] + self.fates[Fate.SUSPECT], self.fates[Fate.SUSPECT]
        known = (case for case in self.cases if case.examined.found is not Found.UNKNOWN)
        decided = sum(self.copies[case.row.digest] for case in known)
        return comparable * decided // suspects if suspects else comparable
