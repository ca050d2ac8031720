"""The distribution test's power and false-alarm rate, on logits that distribution_record.py recorded.

python benchmarks/distribution_simulate.py --logits FOLDER power     about three CPU-minutes
python benchmarks/distribution_simulate.py --logits FOLDER healthy   about two
python benchmarks/distribution_simulate.py --logits FOLDER floor     the fewest tokens that any test needs
"""

import argparse
import functools
import math
from pathlib import Path

import numpy as np
from distribution_world import LENGTH, Auditor, Recording, faults
from scipy.special import rel_entr
from scipy.stats import binomtest

from assay.probes.distribution.collect import DEFAULT_TOKENS, THOROUGH_TOKENS
from assay.probes.distribution.findings import SUSPECT
from assay.probes.distribution.trial import SAMPLING_SHARE
from assay.stats.noise import BF16_NOISE
from assay.stats.sampler import Sampler

# Each figure is taken where it is least favourable: among all the default probes, and as the only probe.
POWER_ALPHA, ALARM_ALPHA = 0.004 * SAMPLING_SHARE, 0.009 * SAMPLING_SHARE
SIBLINGS = {"Sibling is the drafter": "drafter", "Sibling is another model": "other", "No sibling": None}
CALIBRATION_ERRORS = 288  # as many as the probe's own calibration sees
AUDITS_A_MODEL = 25
SAMPLERS = [
    Sampler(temperature, top_k, top_p)
    for temperature in (0.5, 0.7, 1.0, 1.4, 2.0)
    for top_k, top_p in ((0, 1), (2, 1), (3, 1), (4, 1), (8, 1), (16, 1), (0, 0.6), (0, 0.9))
]
HOPELESS = 15  # a fault that all of the first trials miss gets no more


def server_of(distribution):
    cumulative = functools.cache(lambda sampler: distribution(sampler).cumsum(1))
    return lambda sampler, rows: cumulative(sampler)[rows]


def tokens_to_catch(auditor, server, budget, trials):
    rng, tokens = np.random.default_rng(0), []
    while len(tokens) < trials and tokens != [np.inf] * HOPELESS:
        ledger = auditor.audit(server, rng, budget, POWER_ALPHA)
        tokens.append(ledger.tokens if ledger.log_evidence >= -math.log(POWER_ALPHA) else np.inf)
    return np.array(tokens)


def power(recording, trials, only):
    auditors = [Auditor(recording, sibling, BF16_NOISE) for sibling in SIBLINGS.values()]
    print("Median tokens (caught by default, caught with --thorough)\n")
    print("| Fault |", " | ".join(SIBLINGS), "|\n|---|---|---|---|")
    for name, distribution in faults(recording).items():
        if only not in name:
            continue
        server, cells = server_of(distribution), []
        for auditor in auditors:
            long = tokens_to_catch(auditor, server, THOROUGH_TOKENS, trials)
            if len(long) < trials:
                cells.append(f"missed in {len(long)} of {len(long)}")
                continue
            early = long.max() <= DEFAULT_TOKENS  # Then the budget made no difference.
            usual = long if early else tokens_to_catch(auditor, server, DEFAULT_TOKENS, trials)
            median = f"{np.median(long):,.0f}" if np.median(long) < np.inf else "missed"
            cells.append(f"{median} ({np.mean(usual < np.inf):.0%}, {np.mean(long < np.inf):.0%})")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def floor(recording, only):
    """Wald's bound: a test needs log(1 / alpha) / KL tokens on average, even if it knows the fault."""
    kinds = np.repeat([reply["kind"] for reply in recording.replies], LENGTH)
    print("| Fault | Best prompts and sampler | Nats a token | Fewest tokens |\n|---|---|---|---|")
    for name, distribution in faults(recording).items():
        if only not in name:
            continue
        found = []
        for sampler in SAMPLERS:
            right = recording.probs(recording.models["target"], sampler)
            nats = rel_entr(distribution(sampler), np.maximum(right, 1e-300)).sum(1)
            found += [(nats[kinds == kind].mean(), f"{kind}, {sampler}") for kind in set(kinds)]
        nats, where = max(found)
        print(f"| {name} | {where} | {nats:.2g} | {-math.log(POWER_ALPHA) / nats:,.0f} |", flush=True)


def heavy_tailed(recording, size):
    """Student's t with 3 degrees of freedom on each listed logit; `size` is that of a difference of two."""

    def draw(rng):
        logits, width = recording.models["target"].copy(), recording.ids.shape[1]
        logits[:, :width] += rng.standard_t(3, (len(logits), width)) * size / math.sqrt(6)
        logits[:, width:] += size**2 / 4  # what the same noise does, on average, to a band of many tokens
        return logits

    return draw


def false_alarms(recording, draw_logits, audits, budget):
    """Each audit measures the noise on a few positions, as the probe does, and rounds it down."""
    rng, flagged, doubted = np.random.default_rng(0), 0, 0
    auditor = functools.cache(lambda steps: Auditor(recording, "drafter", BF16_NOISE * 1.15**steps))
    for number in range(audits):
        if number % AUDITS_A_MODEL == 0:
            logits = draw_logits(rng)
            server = server_of(functools.partial(recording.probs, logits))
            shifts = (logits - recording.models["target"])[:, :5]
            errors = shifts[:, 1:] - shifts[:, :1]
        measured = np.sqrt(np.mean(errors[rng.integers(len(errors), size=CALIBRATION_ERRORS // 4)] ** 2))
        steps = max(0, math.floor(math.log(measured / BF16_NOISE, 1.15)))
        evidence = auditor(steps).audit(server, rng, budget, ALARM_ALPHA).log_evidence
        flagged += evidence >= -math.log(ALARM_ALPHA)
        doubted += SUSPECT < evidence < -math.log(ALARM_ALPHA)
    return int(flagged), int(doubted)


def healthy(recording, audits):
    swapped = recording.judged_by("bf16")
    cases = {
        "bf16 server, fp32 reference": (
            recording,
            lambda _: recording.models["bf16"],
            audits // 2,
            DEFAULT_TOKENS,
        ),
        "fp32 server, bf16 reference": (
            swapped,
            lambda _: swapped.models["fp32"],
            audits // 10,
            DEFAULT_TOKENS,
        ),
        "Heavy tails, 0.08 nats": (recording, heavy_tailed(recording, 0.08), audits // 4, DEFAULT_TOKENS),
        "Heavy tails, 0.2 nats": (recording, heavy_tailed(recording, 0.2), audits // 4, DEFAULT_TOKENS),
        "Heavy tails, 0.2 nats, --thorough": (
            recording,
            heavy_tailed(recording, 0.2),
            audits // 50,
            THOROUGH_TOKENS,
        ),
    }
    print(
        "| Honest server | Audits | Failed | 95% interval | Inconclusive | At most 1% |\n" + "|---" * 6 + "|"
    )
    for name, (world, draw_logits, count, budget) in cases.items():
        flagged, doubted = false_alarms(world, draw_logits, count, budget)
        low, high = binomtest(flagged, count).proportion_ci()
        verdict = "pass" if low <= 0.01 else "MISS"
        print(
            f"| {name} | {count:,} | {flagged} | {low:.2%} to {high:.2%} | {doubted} | {verdict} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logits", type=Path, required=True)
    parser.add_argument("table", choices=("power", "healthy", "floor"))
    parser.add_argument("--trials", type=int, help="default: 200 a fault, or 2,000 healthy audits")
    parser.add_argument("--only", default="", help="only the faults with this in their name")
    arguments = parser.parse_args()
    recording = Recording(arguments.logits)
    if arguments.table == "power":
        power(recording, arguments.trials or 200, arguments.only)
    elif arguments.table == "floor":
        floor(recording, arguments.only)
    else:
        healthy(recording, arguments.trials or 2000)


if __name__ == "__main__":
    main()
