"""The sampler: each parameter that is accepted has its effect at every position, and logprobs are real."""

from assay.probes.framework import NoOptions, Probe
from assay.probes.sampling.probe import collect, judge

PROBE = Probe(
    name="sampling",
    collect=collect,
    judge=judge,
    options=NoOptions,
    order=60,
    weight=0.5,
    format=2,
    typical_tokens=lambda settings, options: (18_000, 6500) if settings.thorough else (3600, 1400),
)
