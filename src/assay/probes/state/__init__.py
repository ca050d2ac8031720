"""The model's state: in any circumstance, a reply has the tokens that a cold, idle reference would give."""

from assay.probes.framework import Probe
from assay.probes.state.collecting import collect
from assay.probes.state.judging import judge
from assay.probes.state.options import Options

PROBE = Probe(
    name="state",
    collect=collect,
    judge=judge,
    options=Options,
    order=85,  # after the probes whose replies it rescores
    format=2,
    typical_tokens=lambda settings, options: (90_000, 2000) if settings.thorough else (10_000, 600),
)
