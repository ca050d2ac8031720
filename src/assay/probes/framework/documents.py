"""The released import path of `assay.traffic.documents`."""

from assay.oracles.known_answers import missed as missed
from assay.traffic.documents import *  # noqa: F403
