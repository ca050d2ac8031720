"""Paired comparison of two arms' success rates. The problem is the unit, since its seeds are correlated.

A *difference* is the candidate's rate on one problem minus the baseline's, so it lies in [-1, 1] and a drop
is negative. Margins are fractions: 0.05 is five points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pstdev, stdev
from typing import Literal

import numpy as np

from assay.stats.intervals import t_quantile

CLAIM_ALPHA = 0.05
POWER = 0.8
_MAX_LATTICE = 64
_RESAMPLES = 20_000
_MIN_PROBLEMS_FOR_T = 10


@dataclass(frozen=True, slots=True)
class PairedRates:
    status: Literal["pass", "fail", "inconclusive"]
    problems: int
    baseline: float
    candidate: float
    difference: float
    low: float  # `low` and `high` are each a one-sided 95% bound.
    high: float
    p_value: float  # One-sided sign-flip test of "the candidate is no worse".
    detectable_drop: float | None  # What a screen of this size would see; None if it could never fail.
    problems_needed: int | None  # Set when inconclusive, unless no sample size would decide.


def compare_rates(
    baseline: Sequence[float], candidate: Sequence[float], alpha: float, margin: float | None = None
) -> PairedRates:
    """Judge per-problem rates (booleans will do), listed in the same order for both arms.

    Without a margin this is a screen: it fails on a drop that is significant at `alpha`, and is inconclusive
    only if it is too small ever to fail. With one it is a claim: it passes when the lower bound clears the
    margin, and fails on a significant drop that is beyond the margin.
    """
    differences = [float(c) - float(b) for b, c in zip(baseline, candidate, strict=True)]
    if not differences:
        raise ValueError("no pairs to compare")
    mean, p_value = fmean(differences), sign_flip_p(differences)
    low, high = difference_interval(differences)
    visible = detectable_drop(differences, alpha)
    status: Literal["pass", "fail", "inconclusive"]
    needed = None
    if margin is not None and low > -margin:
        status = "pass"
    elif p_value <= alpha and (margin is None or mean < -margin):
        status = "fail"
    elif margin is not None:
        status, needed = "inconclusive", problems_needed(differences, margin, alpha)
    elif sum(rate > 0 for rate in baseline) < flips_to_fail(alpha):
        # Even a candidate that failed everything would not have been significant.
        solved = sum(rate > 0 for rate in baseline) / len(differences)
        status, visible = "inconclusive", None
        needed = math.ceil(flips_to_fail(alpha) / solved) if solved else None
    else:
        # The estimate is rough at small sizes, and losing everything would certainly have shown.
        status, visible = "pass", min(visible or 1.0, fmean(baseline))
    rates = fmean(baseline), fmean(candidate)
    return PairedRates(status, len(differences), *rates, mean, low, high, p_value, visible, needed)


def mcnemar_p(lost: int, gained: int) -> float:
    """Exact two-sided McNemar test, from the counts of rows that only one arm passed."""
    flips = lost + gained
    tail = sum(math.comb(flips, i) for i in range(min(lost, gained) + 1))
    return min(1.0, 2 * tail / (1 << flips))


def sign_flip_p(differences: Sequence[float]) -> float:
    """The chance of a sum this low if each difference were as likely to have either sign.

    Exact for rates over up to 64 seeds; otherwise a seeded Monte Carlo test, which is valid too.
    """
    values = np.array([d for d in differences if d], dtype=float)
    for scale in range(1, _MAX_LATTICE + 1):
        steps = np.rint(values * scale)
        if np.allclose(values * scale, steps, rtol=0, atol=1e-9) and np.all(np.abs(steps) <= _MAX_LATTICE):
            gains = np.ones(1)  # The distribution of the sum of the steps that come out positive.
            for step in np.abs(steps).astype(int):
                gains = (np.append(gains, np.zeros(step)) + np.append(np.zeros(step), gains)) / 2
            return min(1.0, float(gains[: int(steps[steps > 0].sum()) + 1].sum()))
    random = np.random.default_rng(0)
    sums = np.zeros(_RESAMPLES)
    for value in values:
        sums += random.choice((-value, value), _RESAMPLES)
    return (1 + int(np.sum(sums <= values.sum() + 1e-12))) / (1 + _RESAMPLES)


def difference_interval(differences: Sequence[float], alpha: float = CLAIM_ALPHA) -> tuple[float, float]:
    """Lower and upper bounds on the mean difference, each one-sided at `alpha`.

    Gaffke's (2005) bound: a Bayesian bootstrap with one more observation at the worst possible value. It is
    Clopper-Pearson when flips go one way only, so unlike a bootstrap it stays wide when nothing flips.
    """
    values = np.asarray(differences, dtype=float)
    return _lower_bound(values, alpha), -_lower_bound(-values, alpha)


def margin_p(differences: Sequence[float] | np.ndarray, margin: float) -> float:
    """The p-value of "the true drop is at least `margin`"; `difference_interval` inverts this test."""
    shifted = np.append(differences, -1.0) + margin
    above, below = shifted[shifted > 0], -shifted[shifted < 0]
    if not above.size or not below.size:
        return float(not above.size)
    # Dirichlet weights are normalised exponentials, so this is a race between two chains of exponential
    # waits: the chance that the chain `above` ends first. state[j] is the chance that, after `step` waits
    # have ended, j of them were in `below`.
    state, finished_first = np.zeros(below.size + 1), 0.0
    state[0] = 1.0
    backwards = above[::-1]
    for step in range(above.size + below.size - 1):
        first, stop = max(0, step - above.size + 1), min(step + 1, below.size)
        offset = above.size - 1 - step
        waits = backwards[first + offset : stop + offset]
        moved = state[first:stop] * waits / (waits + below[first:stop])
        state[first:stop] -= moved
        if offset <= 0:
            finished_first += state[first]
        state[first + 1 : stop + 1] += moved
    return float(finished_first)


def _lower_bound(values: np.ndarray, alpha: float) -> float:
    low, high = -1.0, float(values.max(initial=-1.0))
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if margin_p(values, -middle) <= alpha else (low, middle)
    return low


def flips_to_fail(alpha: float) -> int:
    """The fewest lost problems that can be significant."""
    return math.ceil(-math.log2(alpha))


def detectable_drop(differences: Sequence[float], alpha: float) -> float | None:
    """Roughly the smallest drop that the sign-flip test finds 80% of the time, at this size and noise."""
    count = len(differences)
    if count < flips_to_fail(alpha):
        return None
    z_alpha, z_power = NormalDist().inv_cdf(1 - alpha), NormalDist().inv_cdf(POWER)
    noise = count * pstdev(differences) ** 2
    lost = float(flips_to_fail(alpha))
    for _ in range(20):  # Lost problems add variance of their own, so iterate to the fixed point.
        lost = 1 + (z_alpha + z_power) * math.sqrt(noise + lost)
    return min(1.0, lost / count)


def problems_needed(differences: Sequence[float], margin: float, alpha: float) -> int | None:
    """Roughly how many problems like these would decide the claim 80% of the time. None if none would."""
    mean, spread = fmean(differences), pstdev(differences)
    room = mean + margin
    if abs(room) < 1e-9:
        return None
    z_power = NormalDist().inv_cdf(POWER)
    if room < 0:
        to_see = (NormalDist().inv_cdf(1 - alpha) + z_power) ** 2 * (spread**2 + mean**2) / mean**2
        return max(len(differences) + 1, math.ceil(to_see))
    # The first term is the normal approximation; the second is the price of the worst-case observation.
    z_claim = NormalDist().inv_cdf(1 - CLAIM_ALPHA)
    needed = ((z_claim + z_power) * spread / room) ** 2 - math.log(CLAIM_ALPHA) / room
    return max(len(differences) + 1, math.ceil(needed))


@dataclass(frozen=True, slots=True)
class PairedMeans:
    reading: Literal["held", "fell", "rose", "undecided"]
    problems: int
    baseline: float
    candidate: float
    difference: float
    low: float | None  # One-sided 95% bounds; None with too few problems to trust them.
    high: float | None
    problems_needed: int | None


def compare_means(
    baseline: Sequence[float], candidate: Sequence[float], alpha: float, margin: float
) -> PairedMeans:
    """A paired t interval for a per-problem measure, such as acceptance length.

    It fell or rose if the change is beyond the margin and significant at `alpha`, both ways together.
    Otherwise it held if the lower bound clears the margin.
    """
    differences = [c - b for b, c in zip(baseline, candidate, strict=True)]
    count, mean = len(differences), fmean(differences)
    means = count, fmean(baseline), fmean(candidate), mean
    if count < _MIN_PROBLEMS_FOR_T:
        return PairedMeans("undecided", *means, None, None, _MIN_PROBLEMS_FOR_T)
    spread = stdev(differences)
    error = spread / math.sqrt(count)
    claim = t_quantile(1 - 2 * CLAIM_ALPHA, count - 1) * error
    clear = t_quantile(1 - alpha, count - 1) * error
    bounds = mean - claim, mean + claim
    if abs(mean) > max(margin, clear):
        return PairedMeans("rose" if mean > 0 else "fell", *means, *bounds, None)
    if bounds[0] > -margin:
        return PairedMeans("held", *means, *bounds, None)
    gap, level = (mean + margin, CLAIM_ALPHA) if mean > -margin else (mean, alpha / 2)
    z_sum = NormalDist().inv_cdf(1 - level) + NormalDist().inv_cdf(POWER)
    return PairedMeans("undecided", *means, *bounds, max(count + 1, math.ceil((z_sum * spread / gap) ** 2)))
