"""Pictures reach the model: each of them, in order, and never another's out of a cache."""

from assay.probes.framework import Probe
from assay.probes.images.probe import Options, absent, collect, judge

PROBE = Probe(
    name="images",
    collect=collect,
    judge=judge,
    options=Options,
    order=46,
    weight=0.1,
    absent=absent,
    typical_tokens=lambda settings, options: (4000, 100),
)
