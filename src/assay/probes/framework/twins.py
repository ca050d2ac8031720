"""The released import path of `stream_pairs` and `assay.oracles.equivalence`, with their released names."""

from collections.abc import Callable

from assay.oracles import equivalence
from assay.oracles.equivalence import *  # noqa: F403
from assay.probes.framework import stream_pairs
from assay.probes.framework.stream_pairs import *  # noqa: F403
from assay.records import Reply, Request

parting, text_differs = equivalence.quote_difference, equivalence.same_text
observe_twins = stream_pairs.observe_pair


class Twins(stream_pairs.StreamPairs):
    async def send(self, key: str, build: Callable[..., Request]) -> Reply:  # type: ignore[override]
        return await self._send(key, build(stream=True, temperature=0), build(stream=False, temperature=0))
