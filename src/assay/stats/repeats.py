"""Finds a lean towards any drafter, habits or none, by asking for one choice again and again.

In one context a drafter's preferences stay put. So does that context's rounding error, so the honest
hypothesis is not "no shift" but "a shift drawn from a heavy-tailed law of noise". The evidence is the Bayes
factor against that law, which is an e-process under it.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from assay.stats.sampler import Floats, Ints, Sampler, Scores, nominal, support

SAMPLER = Sampler(0.8, top_k=3)
# Prefill gives a draw's first token and the verifier its second; servers draft nothing for the last.
DRAW_TOKENS = 3
OUTLIERS = 0.01  # the share of contexts whose rounding error may be anything; it caps each one's evidence
_UNAFFECTED = 0.6  # the share of contexts that a fault is expected to leave alone
_LEANS = (0.15, 0.4, 0.8, 1.6)  # how far a fault may move a logit
_PARTICLES = 2048
_CHOICES_A_REPLY = 4
_LEAST_MERIT = 0.03
_COMMON_IDS = 300  # BPE numbers its tokens in the order merged, so a low id is a common token


@functools.cache
def _shifts() -> tuple[Floats, Floats]:
    """Both laws as fixed particles: rounding of unit size between two logits (Student's t), and leans."""
    random, shape = np.random.default_rng(0), (_PARTICLES, SAMPLER.top_k)
    rounding = random.standard_t(4, shape) * 0.6
    return rounding, random.standard_normal(shape) * np.resize(_LEANS, _PARTICLES)[:, None]


def merits(scores: Scores, tokens: Ints, noise: float) -> Floats:
    """How much a draw at each position would tell. The token before it must come again, from prefill."""
    probs, core = nominal(scores, SAMPLER), support(scores, SAMPLER, noise).core
    doubt = (1 - (core**2).sum(1)) * (probs * (core > 0)).sum(1)
    # Where the model wavers between rare tokens, a small drafter proposes none of them, and nothing leans.
    doubt *= 0.2 + 0.8 * (core[:, :-1] / (1 + scores.ids / _COMMON_IDS)).sum(1)
    again = probs[np.arange(len(tokens)), scores.outcomes(tokens)]
    return np.concatenate([[0], again[:-1] * doubt[1:]])


def best_choices(scores: Scores, tokens: Ints, noise: float) -> list[tuple[float, int]]:
    """One reply's merits and positions that are worth repeating. A weak drafter leans in few contexts."""
    merit = merits(scores, tokens, noise)
    best = np.argsort(-merit, kind="stable")[:_CHOICES_A_REPLY]
    return [(float(merit[at]), int(at)) for at in best if merit[at] > _LEAST_MERIT]


@dataclass(slots=True, eq=False)
class RepeatedChoice:
    """`core` is what the choice should follow, as `Support.core` gives it."""

    core: Floats
    noise: float
    draws: int = 0
    log_evidence: float = 0.0
    counts: Floats = field(default_factory=lambda: np.zeros(SAMPLER.top_k))
    _logprobs: Floats | None = None

    def settle(self, draws: int, outcomes: Iterable[int]) -> None:
        """`outcomes` are those of the draws that reached the choice."""
        self.draws += draws
        for outcome in outcomes:
            if self.core[outcome] > 0:
                self.counts[outcome] += 1
        if self._logprobs is None:
            rounding, leans = _shifts()
            shifts = np.stack([rounding * self.noise / SAMPLER.temperature, leans])
            logits = np.log(np.maximum(self.core[: SAMPLER.top_k], 1e-300)) + shifts
            self._logprobs = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
        fits = self._logprobs @ self.counts
        honest, faulty = np.exp(fits - fits.max()).mean(1)
        alternative = _UNAFFECTED * honest + (1 - _UNAFFECTED) * faulty
        self.log_evidence = float(np.log(alternative / ((1 - OUTLIERS) * honest + OUTLIERS * faulty)))
