"""The one test that confirms a suspicion: fresh tries of the suspect, each against its control.

It bets that the suspect fails and its control does not. If the suspect is really no worse than its control,
each bet is at best fair, so the winnings reach 1 / alpha with a chance of at most alpha, whenever the
trying stops (Ville's inequality). The bet on a pair is that of Turner, Ly and Grünwald, "Generic
e-variables for exact sequential k-sample tests" (2021).
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

MOST_TRIES = 24
USUAL_PATIENCE = 3  # tries before a suspect may be let go
# The share of the stake on each way that a fault may show: how often the suspect fails, and how often its
# control. Most faults show every time, but the model may have slips of its own.
_STAKES = {(1.0, 0.0): 0.45, (0.8, 0.0): 0.15, (0.5, 0.0): 0.15, (0.25, 0.0): 0.1, (0.9, 0.15): 0.15}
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


def _odds_after_each(tries: Sequence[Trial]) -> Iterator[tuple[Trial, float]]:
    """The odds against the server."""
    stakes = _STAKES
    for trial in tries:
        stakes = {rates: stake * _payout(trial, *rates) for rates, stake in stakes.items()}
        yield trial, sum(stakes.values())


def evidence(trials: Sequence[Trial]) -> float:
    """The odds after the last of them. As in `decide`, the first does not count."""
    return [1.0, *(odds for _, odds in _odds_after_each(trials[1:]))][-1]


def _payout(trial: Trial, rate: float, control_rate: float) -> float:
    """How much likelier this trial is at these rates of failure than if the server is healthy."""
    if trial.slip_chance is not None:
        return _chance(trial.wrong, rate) / _chance(trial.wrong, min(trial.slip_chance, rate))
    shared = (rate + control_rate) / 2  # the one rate for both that would explain as many failures
    faulty = _chance(trial.wrong, rate) * _chance(trial.control_wrong, control_rate)
    return faulty / (_chance(trial.wrong, shared) * _chance(trial.control_wrong, shared))


def _chance(wrong: bool, rate: float) -> float:
    return rate if wrong else 1 - rate


def decide(trials: Sequence[Trial], alpha: float, patience: int = USUAL_PATIENCE) -> Decision:
    """The first trial raised the suspicion. It was chosen for failing, so it is no evidence."""
    for count, (trial, odds) in enumerate(_odds_after_each(trials[1:]), 1):
        if trial.control_wrong and (odds < _HOPELESS_EVIDENCE or trial.slip_chance is not None):
            return Decision.CONTROL_FAILS
        if odds >= 1 / alpha:
            return Decision.CONFIRMED
        if count >= patience and odds < _HOPELESS_EVIDENCE:
            return Decision.NOT_REPEATED
        if count == MOST_TRIES:
            return Decision.SUSPICIOUS if odds >= _SUSPICIOUS_EVIDENCE else Decision.NOT_REPEATED
    return Decision.PENDING
