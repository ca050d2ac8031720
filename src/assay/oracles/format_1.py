"""Judges a confirmation that was stored in format 1, whose tries stopped at these fixed levels."""

import math
from collections.abc import Sequence

from assay.oracles.confirmation import MOST_TRIES, USUAL_PATIENCE, Decision, Trial

_PAIRED_P = 1e-4
_PROOF, _SUSPICION = 1.3e-4, 2.6e-3  # three slips, and two, that each have a chance of 0.05


def decide(trials: Sequence[Trial]) -> Decision:
    if any(trial.slip_chance is not None for trial in trials):
        chance = math.prod(trial.slip_chance or 1 for trial in trials if trial.wrong)
        if chance <= _PROOF:
            return Decision.CONFIRMED
        return Decision.SUSPICIOUS if chance <= _SUSPICION else Decision.NOT_REPEATED
    failed = 0
    for tries, trial in enumerate(trials[1:], 1):
        if trial.control_wrong:
            return Decision.CONTROL_FAILS
        failed += trial.wrong
        if math.comb(tries, failed) / math.comb(2 * tries, failed) <= _PAIRED_P:  # Fisher's exact test
            return Decision.CONFIRMED
        if tries >= USUAL_PATIENCE and USUAL_PATIENCE * failed < tries:
            return Decision.NOT_REPEATED
        if tries == MOST_TRIES:
            return Decision.SUSPICIOUS
    return Decision.PENDING
