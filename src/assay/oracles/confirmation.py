"""The one test that confirms a suspicion: fresh tries of the suspect, each against its control.

It bets that the suspect fails and its control does not. If the suspect is really no worse than its control,
each bet is at best fair, so the winnings reach 1 / alpha with a chance of at most alpha, whenever the
trying stops (Ville's inequality). The bet on a pair is that of Turner, Ly and Grünwald, "Generic
e-variables for exact sequential k-sample tests" (2021).
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

MOST_TRIES = 24
USUAL_PATIENCE = 3  # tries before a suspect may be let go
# The share of the stake on each rate at which a fault may show. Most faults show every time.
_STAKES = {1.0: 0.5, 0.8: 0.2, 0.5: 0.2, 0.25: 0.1}
_HOPELESS_EVIDENCE = 0.5  # The stake on a fault that always shows is lost, and the rest has won nothing.
_SUSPICIOUS_EVIDENCE = 100  # A healthy server gets this far once in a hundred suspicions, at most.


class Trial(NamedTuple):
    """One try of a suspect, and of its control."""

    wrong: bool
    control_wrong: bool = False
    # For a suspect that has no control to send: the most often that a healthy server looks this wrong.
    slip_chance: float | None = None


class Decision(Enum):
    CONFIRMED = auto()
    CONTROL_FAILS = auto()  # so the case is beyond the model
    NOT_REPEATED = auto()
    SUSPICIOUS = auto()  # the tries ran out with the evidence against the server, but short of proof
    PENDING = auto()  # more tries are needed


def evidence(tries: Sequence[Trial]) -> float:
    """The odds against the server."""
    return sum(stake * math.prod(_payout(trial, rate) for trial in tries) for rate, stake in _STAKES.items())


def _payout(trial: Trial, rate: float) -> float:
    """How much likelier this trial is if the suspect fails at `rate` than if the server is healthy."""
    if trial.control_wrong:
        return 0.0
    if trial.slip_chance is not None:
        chance = min(trial.slip_chance, rate)
        return rate / chance if trial.wrong else (1 - rate) / (1 - chance)
    shared = rate / 2  # the rate for both that would explain the same number of failures
    return (rate / shared if trial.wrong else (1 - rate) / (1 - shared)) / (1 - shared)


def decide(trials: Sequence[Trial], alpha: float, patience: int = USUAL_PATIENCE) -> Decision:
    """The first trial raised the suspicion. It was chosen for failing, so it is no evidence."""
    tries = trials[1:]
    for count, trial in enumerate(tries, 1):
        if trial.control_wrong:
            return Decision.CONTROL_FAILS
        odds = evidence(tries[:count])
        if odds >= 1 / alpha:
            return Decision.CONFIRMED
        if count >= patience and odds < _HOPELESS_EVIDENCE:
            return Decision.NOT_REPEATED
        if count == MOST_TRIES:
            return Decision.SUSPICIOUS if odds >= _SUSPICIOUS_EVIDENCE else Decision.NOT_REPEATED
    return Decision.PENDING
