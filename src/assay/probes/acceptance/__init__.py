"""Acceptance length, and whether speculation runs at all, keeps running and holds on long prompts."""

from assay.client.dialects.drafting import looks_pinned as _looks_pinned  # noqa: F401  A released name.
from assay.probes.acceptance.collect import collect
from assay.probes.acceptance.judging import judge
from assay.probes.framework import NoOptions, Probe

PROBE = Probe(name="acceptance", collect=collect, judge=judge, options=NoOptions, order=90, weight=0.1)
