"""Was each token drawn from the model's own distribution? docs/distribution.md explains the method."""

from assay.probes.distribution.probe import PROBE as PROBE
