"""Student's t intervals and percentiles, with no heavy import."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

# The exact series has a term for every two degrees. Above this, the expansion agrees with it to eight digits.
_MOST_DEGREES_FOR_SERIES = 500


def t_within(t: float, degrees: int) -> float:
    """P(|T| < t), by the finite series of Abramowitz and Stegun 26.7.3 and 26.7.4."""
    angle = math.atan(t / math.sqrt(degrees))
    odd, cosine = degrees % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


def t_quantile(confidence: float, degrees: int) -> float:
    """The half-width, in standard errors, of a two-sided interval."""
    if degrees > _MOST_DEGREES_FOR_SERIES:
        return _expanded_quantile(confidence, degrees)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if t_within(math.tan(middle), degrees) < confidence else (low, middle)
    return math.tan(high)


def _expanded_quantile(confidence: float, degrees: int) -> float:
    """The normal quantile with three corrections: Abramowitz and Stegun 26.7.5."""
    z = -NormalDist().inv_cdf((1 - confidence) / 2)
    first = (z**3 + z) / 4
    second = (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + first / degrees + second / degrees**2 + third / degrees**3


@dataclass(frozen=True, slots=True)
class Ratio:
    """A geometric mean with its uncertainty."""

    value: float
    log_error: float
    degrees: int

    def interval(self, confidence: float = 0.95) -> tuple[float, float] | None:
        """None when there are no repeats to measure the spread by."""
        if self.degrees < 1:
            return None
        factor = math.exp(min(50.0, t_quantile(confidence, self.degrees) * self.log_error))
        return self.value / factor, self.value * factor


def geometric_mean(strata: Iterable[Sequence[float]]) -> Ratio | None:
    """Weighs each stratum (a workload) equally. Differences between strata are not counted as noise."""
    logs = [[math.log(value) for value in stratum] for stratum in strata if stratum]
    if not logs:
        return None
    degrees = sum(len(stratum) - 1 for stratum in logs)
    squares = sum(variance(stratum) * (len(stratum) - 1) for stratum in logs if len(stratum) > 1)
    error = math.sqrt(squares / max(1, degrees) * sum(1 / len(stratum) for stratum in logs)) / len(logs)
    return Ratio(math.exp(fmean(fmean(stratum) for stratum in logs)), error, degrees)


def percentile(values: Sequence[float], share: float) -> float:
    """Interpolates linearly, as NumPy does by default."""
    ordered = sorted(values)
    place = share * (len(ordered) - 1)
    below = math.floor(place)
    return ordered[below] + (place - below) * (ordered[math.ceil(place)] - ordered[below])
