"""Generated requests and small scenarios, to find the faults that nobody listed."""

from assay.probes.framework import Probe
from assay.probes.fuzz.collecting import Options, collect, typical_tokens
from assay.probes.fuzz.judging import judge

PROBE = Probe(
    name="fuzz",
    collect=collect,
    judge=judge,
    options=Options,
    order=70,  # after the probes whose findings are more specific
    typical_tokens=typical_tokens,
)
