"""Natural replies to everyday prompts. The checks on every exchange judge whether each is usable."""

from assay.probes.completion.code import CODE_PARSES
from assay.probes.completion.collecting import collect
from assay.probes.completion.judging import judge
from assay.probes.framework import NoOptions, Probe

__all__ = ["CODE_PARSES", "PROBE", "collect", "judge"]

PROBE = Probe(
    name="completion",
    collect=collect,
    judge=judge,
    options=NoOptions,
    order=10,
    weight=0.5,
    format=2,
    typical_tokens=lambda settings, options: (700, 1200),
)
