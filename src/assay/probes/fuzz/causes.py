"""What a run stores of its cases and of the causes of their failures, and how a suspicion is read back."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct

from assay.oracles.checks import Wrong
from assay.oracles.confirmation import Trial
from assay.probes.framework import ArmView, View
from assay.probes.fuzz import answers, reach, relations, rescored
from assay.probes.fuzz.playing import Oracle, Playing, Unsent
from assay.traffic.generator.dimensions import Case

ORACLES = (*answers.ORACLES, *reach.ORACLES, *relations.ORACLES, rescored.ORACLE)
REFUSED = "refused"  # in place of a check
# Keys of notes.
PLAN, FINISHED, CAUSE, EXPLAINED = "plan", "finished/", "cause/", "explained/"


class Cause(Struct, frozen=True):
    """One fault, or one refusal, with the fewest values that showed it."""

    check: str
    symptom: str
    problem: str
    needs: dict[str, str]
    key: str  # of the playing that has only those values

    def explains(self, check: str, symptom: str, case: Case) -> bool:
        """Any value of the same dimensions will do, so that a fault past some length is one cause."""
        return (check, symptom) == (self.check, self.symptom) and self.needs.keys() <= case.keys()


def causes_of(arm: ArmView) -> list[Cause]:
    return [msgspec.json.decode(arm.note(key), type=Cause) for key in arm.note_keys(CAUSE)]


def suspect_key(key: str, oracle: Oracle) -> str:
    return f"{key}~{oracle.check.id}"


def trial_of(oracle: Oracle, playing: Playing) -> Trial:
    """Raises Unsent."""
    if not playing.reply.ok:
        return Trial(False, slip_chance=oracle.slip_chance)
    wrong = isinstance(oracle.judge(playing), Wrong)
    return Trial(wrong, bool(oracle.control_fails and oracle.control_fails(playing)), oracle.slip_chance)


def trials_of(view: View[Any], arm: ArmView, key: str, oracle: Oracle) -> list[Trial]:
    return [Trial(True, slip_chance=oracle.slip_chance), *_tries(view, arm, suspect_key(key, oracle), oracle)]


def _tries(view: View[Any], arm: ArmView, suspect: str, oracle: Oracle) -> Iterator[Trial]:
    for number in count(1):
        playing = Playing.stored(view, arm, f"{suspect}{number}")
        try:
            if playing is None:
                return
            yield trial_of(oracle, playing)
        except Unsent:
            return
