"""The released import path of `assay.traffic.corpus`."""

from assay.traffic.corpus import *  # noqa: F403
