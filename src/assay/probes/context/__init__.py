"""Long prompts: a planted code is found at every length, and the window's edge is handled cleanly."""

from assay.probes.context.probe import Options, collect, judge, typical_tokens
from assay.probes.framework import Probe

PROBE = Probe(
    name="context",
    collect=collect,
    judge=judge,
    options=Options,
    needs_greedy=False,
    order=70,
    weight=0.5,
    format=2,
    expected_statuses=(413,),
    typical_tokens=typical_tokens,
)
