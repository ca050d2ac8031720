"""Right answers under load. It is short in an audit, and `assay soak` runs it for longer."""

from assay.probes.framework import Probe
from assay.probes.load.arrival import OVERLOADED
from assay.probes.load.collecting import collect
from assay.probes.load.judging import judge
from assay.probes.load.options import Options, preflight
from assay.probes.load.stages import typical_tokens

PROBE = Probe(
    name="load",
    collect=collect,
    judge=judge,
    options=Options,
    preflight=preflight,
    order=95,  # last, since a load may leave the server damaged
    expected_statuses=OVERLOADED,
    typical_tokens=typical_tokens,
)
