"""The distribution that a sampled token must follow, as far as a short list of noisy logprobs can tell.

Each position has one outcome for each listed token, and a last one for all the others (the tail).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Listed = list[tuple[int, float]]  # one position's (id, logprob), best first

# Rounding may reorder two tokens whose logits lie within this many standard deviations of the noise.
EDGE_WIDTH = 4.0
_TAIL_DEPTH = 2.5  # nats by which a typical token of the tail lies under the last listed one
_TINY = 1e-300
_ABSENT_ID, _ABSENT_LOGPROB = -1, -100.0
_MOST_MASS, _LEAST_MASS = 1.05, 1e-3  # of the listed tokens, if their logprobs are those of a distribution


class Sampler(msgspec.Struct, frozen=True):
    """Temperature, then top-k (0 is off), then top-p (1 is off)."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __str__(self) -> str:
        parts = [f"temperature {self.temperature:g}"]
        if self.top_k:
            parts.append(f"top-k {self.top_k}")
        if self.top_p < 1:
            parts.append(f"top-p {self.top_p:g}")
        return ", ".join(parts)


@dataclass(frozen=True, slots=True)
class Scores:
    """A model's likeliest tokens at each position, best first, with untempered logprobs: [positions, width].

    A short row is padded with id -1 and a very low logprob.
    """

    ids: Ints
    logprobs: Floats

    @classmethod
    def of(cls, positions: Sequence[Listed], width: int) -> "Scores":
        rows = np.array([row + [(_ABSENT_ID, _ABSENT_LOGPROB)] * (width - len(row)) for row in positions])
        return cls(rows[:, :, 0].astype(np.int64), rows[:, :, 1].clip(_ABSENT_LOGPROB, 1))

    @property
    def are_probabilities(self) -> bool:
        mass = np.exp(self.logprobs).sum(1)
        return bool(mass.max() <= _MOST_MASS and mass.mean() >= _LEAST_MASS)

    @property
    def tail_mass(self) -> Floats:
        mass: Floats = np.clip(1 - np.exp(self.logprobs).sum(1), 0, 1)
        return mass

    def outcomes(self, tokens: Ints) -> Ints:
        """The column of each position's token; one past the last column stands for the tail."""
        listed = self.ids == tokens[:, None]
        columns: Ints = np.where(listed.any(1), listed.argmax(1), self.ids.shape[1])
        return columns

    def aligned(self, values: Floats, ids: Ints, missing: float) -> Floats:
        """`values`, which has a column for each of our tokens, rearranged to follow another model's `ids`."""
        same = (ids[:, :, None] == self.ids[:, None, :]) & (ids >= 0)[:, :, None]
        return np.where(same.any(2), np.take_along_axis(values, same.argmax(2), 1), missing)


@dataclass(frozen=True, slots=True)
class Support:
    """Where a sampler's tokens may fall: [positions, width + 1].

    An outcome is in the core if no rounding could filter it out, barred if none could let it in, and
    otherwise on the edge. Given that a token is in the core, it follows `core` wherever the edge really lies.
    """

    core: Floats  # sums to 1 over the core
    past_top_k: Flags
    past_top_p: Flags

    @property
    def barred(self) -> Flags:
        return self.past_top_k | self.past_top_p


def normalised(weights: Floats) -> Floats:
    result: Floats = weights / np.maximum(weights.sum(-1, keepdims=True), _TINY)
    return result


def tempered(scores: Scores, temperature: float) -> Floats:
    """Each outcome's probability before filtering. The tail's is exact only at temperature 1."""
    logits = np.column_stack([scores.logprobs, scores.logprobs[:, -1] - _TAIL_DEPTH])
    probs = np.column_stack([np.exp(scores.logprobs), scores.tail_mass])
    return normalised(probs * np.exp(np.maximum(logits - logits[:, :1], -60) * (1 / temperature - 1)))


def nominal(scores: Scores, sampler: Sampler) -> Floats:
    """The distribution as it would be without noise."""
    probs = tempered(scores, sampler.temperature)
    if sampler.top_k:
        probs[:, sampler.top_k :] = 0
        probs = normalised(probs)
    return normalised(probs * (probs.cumsum(1) - probs < sampler.top_p))


def support(scores: Scores, sampler: Sampler, noise: float) -> Support:
    """`noise` is the standard deviation of the error in the difference of two logits."""
    margin, width = EDGE_WIDTH * noise, scores.ids.shape[1]
    probs = tempered(scores, sampler.temperature)
    # No token of the tail is likelier than the last listed one, or than the whole tail.
    ceiling = np.minimum(scores.logprobs[:, -1], np.log(np.maximum(scores.tail_mass, _TINY)) + margin)
    logits = np.column_stack([scores.logprobs, ceiling])
    inside = np.ones(probs.shape, bool)
    inside[:, -1] = sampler == Sampler()
    past_top_k, past_top_p = np.zeros((2, *probs.shape), bool)
    if sampler.top_k:
        inside &= logits > logits[:, min(sampler.top_k, width), None] + margin
        past_top_k = logits < logits[:, min(sampler.top_k, width + 1) - 1, None] - margin
    if sampler.top_p < 1:
        surely_in, past_top_p = _nucleus(logits, probs, sampler, margin)
        inside &= surely_in
    return Support(normalised(probs * inside), past_top_k, past_top_p)


def _nucleus(logits: Floats, probs: Floats, sampler: Sampler, margin: float) -> tuple[Flags, Flags]:
    """What top-p surely keeps and surely drops, whether or not a server renormalises after top-k."""
    others = ~np.eye(logits.shape[1], dtype=bool)
    may_precede = (logits[:, None, :] > logits[:, :, None] - margin) & others
    must_precede = logits[:, None, :] > logits[:, :, None] + margin
    kept_mass = probs[:, :-1][:, : sampler.top_k].sum(1, keepdims=True) if sampler.top_k else 1.0
    most = (may_precede * probs[:, None, :]).sum(2) / kept_mass
    least = (must_precede * probs[:, None, :]).sum(2)
    odds = sampler.top_p / (1 - sampler.top_p)
    slack = np.exp(margin / sampler.temperature / 2)  # errors partly cancel in a sum of probabilities
    return most < 1 / (1 + slack / odds), least > 1 / (1 + 1 / (odds * slack))
