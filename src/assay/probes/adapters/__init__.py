"""Each LoRA adapter has its effect, and keeps it beside others and the base model, over a shared prefix."""

from assay.probes.adapters.probe import absent, collect, judge
from assay.probes.framework import NoOptions, Probe

PROBE = Probe(
    name="adapters",
    collect=collect,
    judge=judge,
    options=NoOptions,
    order=47,
    weight=0.1,
    absent=absent,
    typical_tokens=lambda settings, options: (12_000, 700),
)
