"""The released import path of `assay.oracles.degeneration`."""

from assay.oracles.degeneration import *  # noqa: F403
