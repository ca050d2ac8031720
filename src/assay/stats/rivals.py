"""The released import path of `assay.stats.verifiers`."""

from assay.stats.verifiers import *  # noqa: F403
