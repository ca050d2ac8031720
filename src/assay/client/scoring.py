"""The released import path of `assay.client.dialects.scoring`."""

from assay.client.dialects import dialect_named
from assay.client.dialects.llamacpp import LlamaCppScoring
from assay.client.dialects.scoring import LISTED, Position, Scoring, token_ids
from assay.client.dialects.sglang import SglangScoring

__all__ = ["LISTED", "LlamaCppScoring", "Position", "Scoring", "SglangScoring", "scoring_for", "token_ids"]


def scoring_for(dialect: str) -> Scoring:
    return dialect_named(dialect).scoring
