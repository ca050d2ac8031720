"""Perplexity over segments, and whether two arms' differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from assay.records import Status
from assay.stats.means import half_width

_MOST_NATS = 700  # exp overflows soon after
_USUAL_ALPHA = 0.05
_BLIND_NATS = 0.05  # a 95% interval this wide has shown nothing


@dataclass(frozen=True, slots=True)
class Segment:
    exchange: str
    tokens: int
    nats: float  # the mean negative logprob

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.nats, _MOST_NATS))


def overall(segments: Sequence[Segment]) -> float:
    nats = fmean([segment.nats for segment in segments], [segment.tokens for segment in segments])
    return math.exp(min(nats, _MOST_NATS))


def compared(
    differences: Sequence[float], limit: float, alpha: float, is_claim: bool
) -> tuple[Status, float]:
    """With the interval's half width. Either direction counts: a broken attention mask lowers perplexity."""
    size, usual = abs(fmean(differences)), half_width(differences, _USUAL_ALPHA)
    spread = usual if is_claim else half_width(differences, alpha)
    if size - spread > limit:
        return Status.FAIL, spread
    undecided = size + spread > limit if is_claim else size - usual > limit or usual > _BLIND_NATS
    return Status.INCONCLUSIVE if undecided else Status.PASS, spread
