"""Tool calls are parsed, chosen as asked, and carry exactly what the model wrote, streamed or not."""

from assay.probes.framework import Probe
from assay.probes.tools.findings import judge
from assay.probes.tools.sending import Options, collect, preflight

PROBE = Probe(
    name="tools",
    collect=collect,
    judge=judge,
    options=Options,
    preflight=preflight,
    order=41,
    weight=0.25,
    format=2,
    typical_tokens=lambda settings, options: (45_000, 4000) if settings.thorough else (20_000, 1800),
)
