"""How far two sets of logprobs for the same tokens lie apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay.stats.sampler import Floats, Listed, Scores

BF16_NOISE = 0.08  # bf16 against fp32, in nats between two logits
MAX_NOISE = 0.35  # beyond this, rounding moves a token's odds as much as the faults sought
_LEAST_NOISE = 0.02
_RUNNERS_UP = 4
_ENOUGH_DECODED = 20  # tokens, to say that decoding matches prefill
_SAME_MODEL_FLOOR = 0.001  # nats a token: a little more than bf16 against fp32
_SAME_MODEL_FACTOR = 8


def logit_errors(one: Scores, other: Scores) -> Floats:
    """The errors in the best token's lead over each of the next few."""
    ids = one.ids[:, : _RUNNERS_UP + 1]
    floor = other.logprobs[:, -1:]  # a token that the other does not list lies at least this low
    theirs = other.aligned(other.logprobs, ids, np.nan)
    shifts = np.where(np.isnan(theirs), np.minimum(floor, one.logprobs[:, : _RUNNERS_UP + 1]), theirs)
    shifts = shifts - one.logprobs[:, : _RUNNERS_UP + 1]
    # Tokens that are all but impossible are never sampled, and servers clip their logprobs in different ways.
    errors: Floats = (shifts[:, 1:] - shifts[:, :1])[one.logprobs[:, 1 : _RUNNERS_UP + 1] > -15]
    return errors


def divergences(reference: Scores, other: Scores) -> Floats:
    """KL(reference, other) by position, in nats: a lower bound, as tokens not on both lists count as one."""
    theirs = other.aligned(np.exp(other.logprobs), reference.ids, 0.0)
    ours = np.exp(reference.logprobs) * (theirs > 0)
    p, q = (np.column_stack([side, np.maximum(1 - side.sum(1), 1e-4)]) for side in (ours, theirs))
    terms = p * np.log(np.maximum(p, 1e-300) / np.maximum(q, 1e-300)) - p + q
    result: Floats = np.maximum(terms.sum(1), 0)
    return result


@dataclass(frozen=True, slots=True)
class Noise:
    """The worst of several comparisons of a model with itself."""

    measured: float = 0.0  # root mean square of `logit_errors`
    divergence: float = 0.0
    covers_decoding: bool = False

    def including(self, one: Scores, other: Scores) -> "Noise":
        errors = logit_errors(one, other)
        spread = float(np.sqrt(np.mean(errors**2))) if len(errors) else 0.0
        divergence = max(self.divergence, float(divergences(one, other).mean()))
        return replace(self, measured=max(self.measured, spread), divergence=divergence)

    @property
    def allowed(self) -> float:
        return max(self.measured, BF16_NOISE)

    @property
    def within_one_server(self) -> float:
        """Where decoding was seen to match prefill closely, that server need not be allowed bf16's errors."""
        return max(1.25 * self.measured, _LEAST_NOISE) if self.covers_decoding else self.allowed


def self_disagreement(
    twice: Sequence[tuple[Listed, Listed]], decoded: Sequence[tuple[Listed, Listed]], width: int
) -> Noise:
    """From one server's opinions of the same positions: scored twice, and prefill against decoding."""
    noise = Noise(covers_decoding=len(decoded) >= _ENOUGH_DECODED)
    for pairs in filter(None, (twice, decoded)):
        first, second = zip(*pairs, strict=True)
        noise = noise.including(Scores.of(first, width), Scores.of(second, width))
    return noise


@dataclass(frozen=True, slots=True)
class Distance:
    """Between two models' scores of the same passages."""

    by_passage: list[float]  # KL divergence, in nats a token
    tokens: int
    same_best: int  # of `tokens`: both rank the same token first
    noise: float  # as `Noise.measured`
    rounding: float  # the most divergence that is put down to rounding

    @classmethod
    def of(cls, passages: Sequence[tuple[Scores, Scores]], own_noise: Noise) -> "Distance":
        """The reference's scores come first in each pair, and `own_noise` is its own."""
        by_passage = [float(divergences(*pair).mean()) for pair in passages]
        variances = [Noise().including(*pair).measured ** 2 for pair in passages]
        tokens = sum(len(scores.ids) for scores, _ in passages)
        rounding = _SAME_MODEL_FACTOR * max(own_noise.divergence, _SAME_MODEL_FLOOR)
        same_best = sum(int((ours.ids[:, 0] == theirs.ids[:, 0]).sum()) for ours, theirs in passages)
        return cls(by_passage, tokens, same_best, (sum(variances) / len(variances)) ** 0.5, rounding)

    @property
    def mean(self) -> float:
        return sum(self.by_passage) / len(self.by_passage)
