"""A bet that learns the habits of a drafter that nobody can see.

Over prose, a drafter's errors look like noise. Over random words from a tiny alphabet they are habits: it
favours one word, repeats itself more than the target does, or copies less. A lenient verifier passes those
habits on. The learner fits them by logistic regression on the tokens so far, and bets on the fit.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from assay.stats.bets import fair_gains
from assay.stats.sampler import Floats, Ints, Scores

ALPHABET = 4
_RECENCY = 0.8
# The prior's standard deviations: each word, logprob, last token, recency, count, count after the last token.
_PRIOR = np.array([0.3] * ALPHABET + [0.15, 0.25, 0.2, 0.2, 0.15])
_STEADY_SHARE = 0.25  # of the noise, which in contexts so alike may be the same error every time


def features(scores: Scores, core: Floats, text: Sequence[int]) -> Floats:
    """What is known before each draw, centred under `core`: [positions, outcomes, features]."""
    tokens, start = np.asarray(text), len(text) - len(core)
    alphabet = sorted(token for token, _ in Counter(text[:start]).most_common(ALPHABET))
    age = np.arange(start, len(text))[:, None] - 1 - np.arange(len(text))
    past = age >= 0
    follows_last = past & (np.concatenate([[-1], tokens[:-1]]) == tokens[start - 1 : -1, None])
    weights = np.stack([age == 0, past * _RECENCY ** np.abs(age), past, follows_last], -1)
    history = (scores.ids[:, :, None] == tokens) @ weights
    history[..., 2:] = np.log1p(history[..., 2:])
    words = scores.ids[:, :, None] == np.array([*alphabet, *[-2] * (ALPHABET - len(alphabet))])
    listed = np.concatenate([words, np.maximum(scores.logprobs, -20)[:, :, None], history], -1)
    values = np.pad(listed, ((0, 0), (0, 1), (0, 0)))
    centred: Floats = values - (core[:, :, None] * values).sum(1, keepdims=True)
    return centred * (core > 0)[:, :, None]


class Learner:
    """One Newton step from "honest" under a normal prior; each token is bet on before it is learnt from."""

    def __init__(self, noise: float) -> None:
        self._drift = _STEADY_SHARE * noise
        self._score = np.zeros(len(_PRIOR))
        self._precision = np.diag(_PRIOR**-2)

    def gains(self, features: Floats, core: Floats, outcomes: Ints) -> Floats:
        """What a unit stake gains on each token of a reply."""
        return self.offers(features, core, outcomes)[np.arange(len(outcomes)), outcomes]

    def offers(self, features: Floats, core: Floats, outcomes: Ints) -> Floats:
        """What it would gain on each outcome, given the tokens before it. It learns the reply too."""
        rows = np.arange(len(outcomes))
        seen = features[rows, outcomes]
        counted = core[rows, outcomes] > 0
        curvature = (features.transpose(0, 2, 1) * (core * counted[:, None])[:, None, :]) @ features
        scores, precisions = self._score + seen.cumsum(0), self._precision + curvature.cumsum(0)
        self._score, self._precision = scores[-1], precisions[-1]
        habits = np.linalg.solve(precisions - curvature, (scores - seen)[:, :, None])
        tilt = np.exp(np.clip((features @ habits)[:, :, 0], -3, 3))
        return fair_gains(core * tilt, core, self._drift)
