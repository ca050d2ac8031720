"""The released import path of `assay.oracles.near_ties`, with its released names."""

from operator import attrgetter

from assay.oracles import near_ties
from assay.oracles.near_ties import *  # noqa: F403

Parting, parting, spelt = near_ties.Divergence, near_ties.divergence, near_ties.token_bytes
said = attrgetter("text")
