"""Task scores: suites asked over several seeds, graded and compared in pairs."""

from assay.probes.tasks.probe import PROBE

__all__ = ["PROBE"]
