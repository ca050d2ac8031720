"""The released import path of `assay.stats.repeats`."""

from assay.stats.repeats import OUTLIERS, SAMPLER, best_choices, merits
from assay.stats.repeats import RepeatedChoice as Drill

__all__ = ["OUTLIERS", "SAMPLER", "Drill", "best_choices", "merits"]
