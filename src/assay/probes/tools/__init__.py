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
    needs_greedy=False,
    order=41,
    needs_sense=True,
    weight=0.25,
    format=2,
    typical_tokens=lambda settings, options: (60_000, 5800) if settings.thorough else (26_000, 2700),
)
