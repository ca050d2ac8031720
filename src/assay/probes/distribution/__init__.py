"""Was each token drawn from the model's own distribution? See docs/reference/distribution.md."""

from assay.probes.distribution.probe import PROBE as PROBE
