"""Do both arms give a fixed text the same probability? This tests weights and prefill, never the sampler."""

from assay.probes.framework import Probe
from assay.probes.perplexity.collect import collect, typical_tokens
from assay.probes.perplexity.judge import judge
from assay.probes.perplexity.options import Options, is_asked_for, preflight

PROBE = Probe(
    name="perplexity",
    collect=collect,
    judge=judge,
    options=Options,
    by_default=is_asked_for,
    preflight=preflight,
    order=45,
    needs_sense=True,
    typical_tokens=typical_tokens,
)
