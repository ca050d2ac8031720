"""Prefill, decode and throughput on natural text and code, and the speed-up between two arms."""

from assay.probes.framework import Probe
from assay.probes.speed.judging import judge, measure_until_sure
from assay.probes.speed.options import Options, typical_tokens

PROBE = Probe(
    name="speed",
    collect=measure_until_sure,
    judge=judge,
    options=Options,
    order=20,
    weight=4,
    typical_tokens=typical_tokens,
)
