"""A reply obeys its format, whatever the model would rather write."""

from assay.probes.framework import Probe
from assay.probes.structured.judging import judge
from assay.probes.structured.sending import Options, collect, preflight

PROBE = Probe(
    name="structured",
    collect=collect,
    judge=judge,
    options=Options,
    preflight=preflight,
    needs_greedy=False,
    order=40,
    weight=0.25,
    format=2,
    typical_tokens=lambda settings, options: (2400, 1600) if settings.thorough else (650, 420),
)
