import math
from functools import cache

import numpy as np
import pytest

from assay.stats.proportions import Effect, anytime_interval

RUNS, TRIALS, CONFIDENCE = 400, 120, 0.8


@cache
def anytime(hits, trials):
    return anytime_interval(hits, trials, CONFIDENCE)


def wilson(hits, trials, z=1.2816):
    centre = (hits + z**2 / 2) / (trials + z**2)
    reach = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return centre - reach, centre + reach


def ever_misses(interval, chance, rng):
    """Looks after every fourth trial, and stops as soon as the interval is wrong."""
    hits, total = 0, 0.0
    for trials, luck in enumerate(rng.random(TRIALS), 1):
        p = chance(hits)
        hits, total = hits + int(luck < p), total + p
        if trials % 4 == 0:
            low, high = interval(hits, trials)
            if not low <= total / trials <= high:
                return True
    return False


@pytest.mark.parametrize(
    "chance",
    [lambda hits: 0.5, lambda hits: 0.04, lambda hits: (0.2, 0.9, 0.6)[hits % 3]],
    ids=["even", "rare", "depends on the past"],
)
def test_it_covers_under_optional_stopping_where_a_fixed_sample_interval_does_not(chance):
    rng = np.random.default_rng(0)
    assert sum(ever_misses(anytime, chance, rng) for _ in range(RUNS)) <= (1 - CONFIDENCE) * RUNS
    assert sum(ever_misses(wilson, chance, rng) for _ in range(RUNS)) > (1 - CONFIDENCE) * RUNS


def test_it_is_narrow_enough_to_say_something():
    assert anytime_interval(0, 0) == (0, 1)
    assert anytime_interval(0, 12) == (0, pytest.approx(0.34, abs=0.02))
    assert anytime_interval(710, 1000) == pytest.approx((0.66, 0.76), abs=0.01)
    effect = Effect.counted("replies left the reference", 9, 12, expected=0)
    assert effect.expected < effect.low < effect.observed == 0.75 < effect.high < 1


def test_more_hits_than_trials_are_refused():
    with pytest.raises(ValueError, match="not a proportion"):
        anytime_interval(3, 2)
