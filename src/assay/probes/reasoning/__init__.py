"""Reasoning closes, stays apart from the answer, is counted rightly, and obeys its controls."""

from assay.probes.framework import NoOptions, Probe
from assay.probes.reasoning.judging import judge
from assay.probes.reasoning.sending import collect

PROBE = Probe(
    name="reasoning",
    collect=collect,
    judge=judge,
    options=NoOptions,
    needs_greedy=False,
    order=42,
    needs_sense=True,
    weight=0.25,
    format=2,
    typical_tokens=lambda settings, options: (900, 2000) if settings.thorough else (500, 1500),
)
