"""The text probe's power and false alarms, beside Model Equality Testing's statistic.

    python benchmarks/text_power.py --replies FOLDER [--trials 100] [--healthy 2000]

Each trial draws replies that text_record.py recorded, without putting any back, so that the chance
differences between two recordings are no larger than between two live servers. Requests are those to both
arms. Both tests have the same prompts, replies and level. The other's kernel is the share of equal code
points between two padded replies to one prompt (Gao, Liang and Guestrin, 2024).
"""

import argparse
import random
import sys
from pathlib import Path
from statistics import quantiles

import numpy as np
from text_record import recorded

from assay.probes.text.prompts import PROMPTS
from assay.stats.text_test import TextTest, words_of

ALPHA, POWER, MOST_REQUESTS = 0.01, 0.9, 2000
PERMUTATIONS = 1000
SIZES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)  # replies to each prompt, from each arm
Pools = list[list[str]]  # the replies to each prompt


def shuffled(pools: Pools, chance: random.Random) -> Pools:
    return [chance.sample(pool, len(pool)) for pool in pools]


def halves(pools: Pools, chance: random.Random) -> tuple[Pools, Pools]:
    mixed = shuffled(pools, chance)
    return [pool[::2] for pool in mixed], [pool[1::2] for pool in mixed]


def requests_to_flag(baseline: Pools, candidate: Pools) -> int | None:
    """As the probe does it, round by round. A prompt whose recording has run out is passed over."""
    test = TextTest(len(PROMPTS), ALPHA)
    for prompts in test.rounds():
        for prompt in prompts:
            if baseline[prompt] and candidate[prompt]:
                test.add(prompt, words_of(baseline[prompt].pop()), words_of(candidate[prompt].pop()))
        if test.flagged and test.has_surveyed:
            return 2 * test.pairs
        if 2 * (test.pairs + len(prompts)) > MOST_REQUESTS:
            return None
    return None


def met_rejects(baseline: Pools, candidate: Pools, size: int, rng: np.random.Generator) -> bool:
    """Squared MMD, with its permutation test. Only replies to one prompt have a kernel above 0."""
    samples = [theirs[:size] + ours[:size] for theirs, ours in zip(baseline, candidate, strict=True)]
    length = max(len(reply) for sample in samples for reply in sample)
    truth = np.tile(np.repeat([1.0, -1.0], size), len(samples))
    sides = np.vstack([truth, rng.permuted(np.tile(truth, (PERMUTATIONS, 1)), axis=1)]).astype(np.float32)
    within, across = np.zeros(len(sides)), np.zeros(len(sides))
    for sample, own in zip(samples, np.split(sides, len(samples), axis=1), strict=True):
        points = np.array(sample, dtype=f"U{length}").view(np.uint32).reshape(len(sample), length)
        kernel = (points[:, None] == points).mean(axis=2, dtype=np.float32)
        np.fill_diagonal(kernel, 0)
        signed = ((own @ kernel) * own).sum(axis=1)
        within += (kernel.sum() + signed) / 2
        across += (kernel.sum() - signed) / 2
    same_pairs = sum(
        ((own.sum(axis=1) ** 2 + own.shape[1] ** 2) / 2 - own.shape[1])
        for own in np.split(sides, len(samples), axis=1)
    )
    all_pairs = len(samples) * 2 * size * (2 * size - 1)
    statistics = within / same_pairs - across / (all_pairs - same_pairs)
    return bool((statistics >= statistics[0]).mean() <= ALPHA)


def met_requests(baseline: Pools, candidate: Pools, trials: int, chance: random.Random) -> tuple[int, float]:
    """The most requests that were tried and gave too little power, and that power."""
    rng, too_few = np.random.default_rng(1), (0, 0.0)
    for size in (size for size in SIZES if size <= min(map(len, baseline + candidate))):
        draws = ((shuffled(baseline, chance), shuffled(candidate, chance)) for _ in range(trials))
        power = sum(met_rejects(*arms, size, rng) for arms in draws) / trials
        print(f"  Model Equality Testing with {2 * size * len(PROMPTS):,} requests: {power:.0%}", flush=True)
        if power >= POWER:
            break
        too_few = (2 * size * len(PROMPTS), power)
    return too_few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replies", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--healthy", type=int, default=1000)
    given, chance, met = parser.parse_args(), random.Random(1), []
    f16, q4_0, cold = (
        [replies[prompt] for prompt in PROMPTS]
        for replies in (recorded(given.replies, arm) for arm in ("f16", "q4_0", "cold"))
    )
    for name, other in (("Q4_0 against F16", q4_0), ("Temperature 0.8 against 1.0", cold)):
        spent = [
            requests_to_flag(shuffled(f16, chance), shuffled(other, chance)) for _ in range(given.trials)
        ]
        deciles = quantiles([requests or np.inf for requests in spent], n=10, method="inclusive")
        caught = sum(requests is not None for requests in spent)
        print(
            f"{name}: {caught} of {given.trials}; half within {deciles[4]:.0f} requests, 90% {deciles[8]:.0f}"
        )
        too_few, power = met_requests(f16, other, given.trials, chance)
        print(f"  So it needs over {too_few:,}, which gave {power:.0%}")
        met.append(caught >= POWER * given.trials and 2 * deciles[8] <= too_few)
    alarms = sum(requests_to_flag(*halves(f16, chance)) is not None for _ in range(given.healthy))
    print(f"F16 against itself: {alarms} alarms in {given.healthy}")
    sys.exit(not (all(met) and alarms <= ALPHA * given.healthy))


if __name__ == "__main__":
    main()
