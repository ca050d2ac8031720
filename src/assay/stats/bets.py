"""Fair bets on one sampled token. Each pays, on average, at most its stake if the sampler is honest.

A bet is the likelihood ratio of one way of being wrong against the reference. It is fixed before the token
is looked at, so a product of payoffs is a test martingale (Ramdas et al., "Game-theoretic statistics and
safe anytime-valid inference", 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from msgspec.structs import replace

from assay.stats.sampler import (
    Floats,
    Ints,
    Sampler,
    Scores,
    Support,
    nominal,
    normalised,
    support,
    tempered,
)
from assay.stats.verifiers import NGRAM_RULES, coupled, lenient, ngram_guesses, redrawn

MAX_PAYOFF = 50.0  # so that no single token, however odd, decides
STRAY_RATE = 1e-3  # how often rounding may let through a token that a filter clearly bars
HOTTER = 1.2  # the temperature bets are for this factor and its inverse; smaller stakes cover smaller errors
LENIENCY = 2.0
_STEADY_DRIFT = 0.004


class Lean(StrEnum):
    """The ways in which a sampler goes wrong."""

    HOT = "hot"
    COLD = "cold"
    TOP = "top"
    OFF_TOP = "off-top"
    FILTER = "filter"
    STRAY = "stray"
    NGRAM = "ngram"
    SIBLING = "sibling"
    OFF_SIBLING = "off-sibling"
    LEARNT = "learnt"  # see stats.learner
    REPEATED = "repeated"  # see stats.repeats


def leans(with_sibling: bool) -> list[Lean]:
    """What each bet of a `Table` is on."""
    beyond = [Lean.FILTER, Lean.STRAY, Lean.HOT]
    plain = [Lean.HOT, Lean.COLD, Lean.COLD, Lean.TOP, Lean.TOP, Lean.OFF_TOP]
    sibling = [Lean.SIBLING] * 4 + [Lean.OFF_SIBLING] * 2
    return [*beyond, *plain, *[Lean.NGRAM] * len(NGRAM_RULES), *(sibling if with_sibling else [])]


@dataclass(frozen=True, slots=True)
class Table:
    """The bets on offer at each position of one reply."""

    support: Support
    gains: Floats  # of a unit stake: [positions, bets, outcomes], at least -1
    information: Floats  # each bet's variance under the honest sampler, summed over the positions


def table(
    scores: Scores, sampler: Sampler, noise: float, text: Sequence[int], sibling: Scores | None = None
) -> Table:
    """`text` is the prompt and the reply, whose last tokens are the scored positions."""
    allowed = support(scores, sampler, noise)
    p = allowed.core
    top = _one_hot(scores, scores.ids[:, 0])
    hotter, colder = (replace(sampler, temperature=sampler.temperature * f) for f in (HOTTER, 1 / HOTTER))
    base = np.maximum(tempered(scores, sampler.temperature), 1e-300)
    alternatives = [
        *(p * tempered(scores, changed.temperature) / base for changed in (hotter, colder)),
        nominal(scores, replace(sampler, temperature=sampler.temperature / HOTTER**0.6)),  # shrinks a nucleus
        top,
        lenient(p, top, 1.5),
        0.9 * p + 0.1 * normalised(p * (1 - top)),
        *(lenient(p, _one_hot(scores, guess), LENIENCY) for guess in ngram_guesses(text, len(p))),
    ]
    if sibling is not None:
        alternatives += _sibling_alternatives(scores, sibling, sampler, p)
    # Noise of mean zero in the logits still moves the mean of a probability, by about half its variance.
    drift = _STEADY_DRIFT + (noise / sampler.temperature) ** 2 / 2
    within = fair_gains(np.stack(alternatives, 1), p[:, None, :], drift)
    gains = np.concatenate([_barred_gains(allowed, base, nominal(scores, hotter)), within], 1)
    return Table(allowed, gains, (p[:, None, :] * gains**2).sum((0, 2)))


def fair_gains(alternatives: Floats, p: Floats, drift: float) -> Floats:
    """Gains that average 0 under p, less what a relative error of `drift` in p could earn. Edges pay 0."""
    core = p > 0
    ratio = np.minimum(normalised(alternatives * core) / np.where(core, np.maximum(p, 1e-200), 1), MAX_PAYOFF)
    mean = (p * ratio).sum(-1, keepdims=True)
    gain = np.where(core & (mean > 0), ratio / np.maximum(mean, 1e-9) - 1, 0)
    allowance = drift * (p * np.abs(gain)).sum(-1, keepdims=True)
    net: Floats = np.minimum((gain - allowance * core) / (1 + allowance), MAX_PAYOFF)
    return net


def _barred_gains(allowed: Support, unfiltered: Floats, hotter: Floats) -> Floats:
    """Bets that a barred token comes: from an ignored filter, from nowhere, or from a wider nucleus."""
    barred = allowed.barred
    rates = [(unfiltered * barred).sum(1), 0.02 * barred.any(1), (hotter * barred).sum(1)]
    staked = np.minimum(np.column_stack(rates), MAX_PAYOFF * STRAY_RATE)
    return staked[:, :, None] * (barred[:, None, :] / STRAY_RATE - 1)


def _one_hot(scores: Scores, tokens: Ints) -> Floats:
    return np.column_stack([scores.ids == tokens[:, None], np.zeros(len(tokens))])


def _sibling_alternatives(scores: Scores, sibling: Scores, sampler: Sampler, p: Floats) -> list[Floats]:
    listed = sibling.aligned(nominal(sibling, sampler), scores.ids, 0.0)
    q = np.column_stack([listed, np.clip(1 - listed.sum(1), 0, 1)])
    exact = np.maximum(nominal(scores, sampler), 1e-200)
    ratio = np.clip((q + 1e-3) / (exact + 1e-3), 0.05, 20)
    best = _one_hot(scores, sibling.ids[:, 0])  # many drafters propose only their best token
    emitted = [lenient(exact, q, LENIENCY), redrawn(exact, q), lenient(exact, best, LENIENCY)]
    return [*emitted, p * ratio**0.4, p * ratio**-0.4, coupled(exact, q)]
