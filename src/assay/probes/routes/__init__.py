"""Where a server offers several APIs, the same ask means the same on each."""

from assay.probes.framework import NoOptions, Probe
from assay.probes.routes.judging import judge
from assay.probes.routes.sending import collect

PROBE = Probe(
    name="routes",
    collect=collect,
    judge=judge,
    options=NoOptions,
    order=45,
    weight=0.25,
    needs_greedy=False,
    expected_statuses=(401, 403),  # A gateway may keep a key from some routes.
    typical_tokens=lambda settings, options: (15_000, 2400) if settings.thorough else (5000, 800),
)
