"""An interval for a proportion that holds however often one looks, and whenever one stops.

It is a confidence sequence from a mixture of sub-Bernoulli supermartingales (Howard, Ramdas, McAuliffe and
Sekhon, "Time-uniform, nonparametric, nonasymptotic confidence sequences", 2021). Each trial may have its own
chance, which may depend on the trials before it. The interval then covers the mean of those chances.
"""

import math
from dataclasses import dataclass

# Log odds ratios that the mixture bets on. The least suits about 100,000 trials, and the greatest a handful.
_TILTS = tuple(2.0**power for power in range(-5, 4))
_BISECTIONS = 40


def anytime_interval(hits: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """With probability `confidence`, the interval covers the true share after every number of trials."""
    if not 0 <= hits <= trials:
        raise ValueError(f"{hits} hits in {trials} trials is not a proportion.")
    alpha = (1 - confidence) / 2
    return _lower_bound(hits, trials, alpha), 1 - _lower_bound(trials - hits, trials, alpha)


def _lower_bound(hits: int, trials: int, alpha: float) -> float:
    refuted, possible = 0.0, 1.0
    for _ in range(_BISECTIONS):
        share = (refuted + possible) / 2
        if _log_evidence_above(share, hits, trials) >= -math.log(alpha):
            refuted = share
        else:
            possible = share
    return refuted


def _log_evidence_above(share: float, hits: int, trials: int) -> float:
    logs = [tilt * hits - trials * math.log1p(share * math.expm1(tilt)) for tilt in _TILTS]
    most = max(logs)
    return most + math.log(sum(math.exp(value - most) for value in logs) / len(logs))


@dataclass(frozen=True, slots=True)
class Effect:
    """How often `what` happened, and how often it should have. A finding keeps it in `figures["effect"]`."""

    what: str
    observed: float
    low: float
    high: float
    expected: float

    @classmethod
    def counted(
        cls, what: str, hits: int, trials: int, expected: float, confidence: float = 0.95
    ) -> "Effect":
        """Needs at least one trial."""
        return cls(what, hits / trials, *anytime_interval(hits, trials, confidence), expected)
