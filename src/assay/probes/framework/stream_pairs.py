"""One greedy ask, streamed and whole. The replies should match, but may diverge at a near tie.

So a difference counts only if both hold the same tokens, or if repeats of the stream confirm it against
repeats of the whole request.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from assay.oracles.checks import Observation, Skipped, Wrong, observed
from assay.oracles.equivalence import same_text, same_tokens
from assay.probes.framework.control import controlled, send_controlled, was_retried
from assay.probes.framework.session import Arm
from assay.probes.framework.view import ArmView
from assay.records import Ask, Kind, Reply, Request

Differ = Callable[[Reply, Reply], str | None]  # of a reply and the whole one; a `Wrong` adds its symptom
WHOLE = "~whole"


@dataclass(slots=True)
class StreamPairs:
    arm: Arm
    differ: Differ = same_text
    _confirmed: bool = False  # one proof is enough, and each costs many requests

    async def send(self, key: str, ask: Ask, tags: dict[str, Any] | None = None) -> Reply:
        """The whole reply."""
        asks = (ask.but(stream=stream, temperature=0) for stream in (True, False))
        return await self._send(key, *(self.arm.request(one, kind=Kind.TRIAL, tags=tags) for one in asks))

    async def _send(self, key: str, stream: Request, unstreamed: Request) -> Reply:
        # The stream goes first, so that the reply which repeats are held to meets a warm cache, as they do.
        streamed = await self.arm.send(key, stream)
        whole = await self.arm.send(key + WHOLE, unstreamed)
        if whole.ok and not self._confirmed:
            if not same_tokens(streamed, whole):
                await send_controlled(
                    self.arm, key, lambda _: stream, lambda _: unstreamed, lambda r: self.differ(r, whole)
                )
            self._confirmed = bool(observe_pair(self.arm.view, streamed, whole, self.differ).problem)
        return whole


def pairs(arm: ArmView, prefix: str) -> Iterator[tuple[Reply, Reply]]:
    """Each streamed reply with its whole one."""
    for key in arm.keys(prefix):
        if key.endswith(WHOLE):
            streamed, whole = arm.reply(key.removesuffix(WHOLE)), arm.reply(key)
            if streamed and whole:
                yield streamed, whole


def observe_pair(arm: ArmView, streamed: Reply, whole: Reply, differ: Differ = same_text) -> Observation:
    if not (streamed.ok and whole.ok):
        return observed(streamed, Skipped(streamed.failure or whole.failure), whole)
    difference = differ(streamed, whole)
    if not difference:
        return observed(streamed, None, whole)
    if same_tokens(streamed, whole):
        symptom = difference.symptom if isinstance(difference, Wrong) else ""
        return observed(streamed, Wrong(f"{difference}, from the same tokens", symptom), whole)
    if not was_retried(arm, streamed.key):
        return observed(streamed, Skipped("it differs, and was not repeated"), whole)
    seen = controlled(arm, streamed.key, lambda reply: differ(reply, whole))
    skipped = "greedy repeats differ among themselves" if seen.skipped else None
    return seen._replace(exchanges=(streamed.id, whole.id), skipped=skipped)
