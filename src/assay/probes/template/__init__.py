"""The prompt that the model really gets: its start, its history, and the reasoning controls asked for."""

from assay.probes.framework import Probe
from assay.probes.template.probe import Options, collect, judge, preflight

PROBE = Probe(
    name="template",
    collect=collect,
    judge=judge,
    options=Options,
    preflight=preflight,
    order=15,
    weight=0.1,
    typical_tokens=lambda settings, options: (1500, 15),
)
