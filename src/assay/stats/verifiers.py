"""What a wrong verifier emits, given the target's p and the drafter's q, with tokens on the last axis."""

from collections.abc import Sequence

import numpy as np

from assay.stats.sampler import Floats, Ints, normalised

NGRAM_RULES = ((2, True), (2, False), (4, True), (4, False), (12, True))  # (longest match, latest wins)


def _corrected(accepted: Floats, correction: Floats) -> Floats:
    rejected: Floats = 1 - accepted.sum(-1, keepdims=True)
    return accepted + rejected * normalised(correction)


def lenient(p: Floats, q: Floats, factor: float) -> Floats:
    """Drafts are accepted with `factor` times the right probability."""
    return _corrected(np.minimum(q, factor * p), np.maximum(p - q, 0))


def redrawn(p: Floats, q: Floats) -> Floats:
    """A rejected draft is replaced from p, where the residual max(p - q, 0) is right."""
    return _corrected(np.minimum(p, q), p)


def coupled(p: Floats, q: Floats) -> Floats:
    """The correction reuses the draft's Gumbel noise, so it avoids tokens that nearly won the draft.

    With residual r, token j wins with weight r_j times the integral from q_j / r_j to infinity of
    (sum_i max(q_i, u r_i)) ** -2 du, and that sum is linear in u between the ratios q_i / r_i.
    """
    residual = np.maximum(p - q, 0)
    ratio = np.where(residual > 1e-12, q / np.maximum(residual, 1e-12), 1e30)
    order = ratio.argsort(-1)
    ratio, ranked_r, ranked_q = (np.take_along_axis(x, order, -1) for x in (ratio, residual, q))
    slope = np.maximum(ranked_r.cumsum(-1), 1e-12)
    inverse = 1 / np.maximum(1 - ranked_q.cumsum(-1) + slope * ratio, 1e-12)
    pieces = np.maximum(-np.diff(inverse, append=0), 0) / slope
    weights = ranked_r * pieces[..., ::-1].cumsum(-1)[..., ::-1]
    return _corrected(np.minimum(p, q), np.take_along_axis(weights, order.argsort(-1), -1))


def ngram_guesses(text: Sequence[int], positions: int) -> Ints:
    """What each kind of prompt lookup would draft at the last positions of `text`; -2 where it has none."""
    guesses = np.full((len(NGRAM_RULES), positions), -2)
    tokens = np.asarray(text)
    matched = np.zeros(len(text), int)  # matched[j]: how many tokens before j equal those before `at`
    for at in range(1, len(text)):
        matched[1:at] = (matched[: at - 1] + 1) * (tokens[: at - 1] == tokens[at - 1])
        if at < len(text) - positions or not matched.any():
            continue
        for row, (longest, latest) in enumerate(NGRAM_RULES):
            best = np.flatnonzero(matched >= min(longest, matched.max()))
            guesses[row, at - len(text)] = tokens[best[-1 if latest else 0]]
    return guesses
