"""The prefix cache: reused state gives the answers that fresh state gives, and only to its owner."""

from assay.probes.cache.probe import collect, judge
from assay.probes.framework import NoOptions, Probe

PROBE = Probe(
    name="cache",
    collect=collect,
    judge=judge,
    options=NoOptions,
    needs_greedy=False,
    order=65,
    weight=0.5,
    format=2,
    typical_tokens=lambda settings, options: (300_000, 3000) if settings.thorough else (28_000, 450),
)
