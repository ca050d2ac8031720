"""Streamed text equals whole text, and stops and length limits hold at every offset in a draft."""

from assay.probes.framework import NoOptions, Probe
from assay.probes.stream.judging import judge
from assay.probes.stream.sending import collect

PROBE = Probe(
    name="stream",
    collect=collect,
    judge=judge,
    options=NoOptions,
    order=43,
    weight=0.25,
    format=2,
    typical_tokens=lambda settings, options: (5000, 1000) if settings.thorough else (3200, 700),
)
