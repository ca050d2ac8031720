"""Whether two arms serve one model, from sampled text alone."""

from assay.probes.framework import Probe
from assay.probes.text.collecting import collect
from assay.probes.text.judging import judge
from assay.probes.text.options import Options, is_asked_for, typical_tokens

PROBE = Probe(
    name="text",
    collect=collect,
    judge=judge,
    options=Options,
    by_default=is_asked_for,
    stands_in=True,
    order=41,
    needs_greedy=False,
    typical_tokens=typical_tokens,
)
