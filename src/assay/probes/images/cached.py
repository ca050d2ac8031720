"""A prompt that the cache has just seen, with another picture in it or with the same one.

The request that fills the cache is the control: it is cold, and its colour is drawn as the case's is.
"""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from assay.oracles.checks import Check, Observation, observation_of
from assay.probes.framework import ArmView, View, controlled, send_controlled, tally
from assay.probes.images.answers import why_too_few_colours
from assay.probes.images.asking import Asker, misnamed
from assay.records import Finding, Request, Status

CACHED = Check(
    "images.cached",
    "a prompt that is in the cache gets the answer for its own picture",
    "The prefix cache, or the cache of encoded pictures, leaves the picture's content out of its key, or "
    "restores it wrongly. One user can then be told of another's picture. Retry with those caches off.",
)
_SAME, _OTHER = "cached/same-picture", "cached/other-picture"
_REWORDED = "Name the colour of the picture, in one word."  # so that new tokens attend to the cached picture


async def send(asker: Asker, colours: list[str]) -> None:
    def request(key: str, is_case: bool, number: int) -> Request:
        case = f"{key}{number}" if number else "cached"  # Both kinds begin from one request.
        first, other = random.Random(asker.session.seed(case)).sample(colours, 2)
        if not is_case:
            return asker.of_one(case, first)
        return asker.of_one(case, other) if key == _OTHER else asker.of_one(case, first, _REWORDED)

    async with asker.session.uninterrupted():
        await asker.arm.send("cached/first", request(_OTHER, False, 0))
        for key in (_SAME, _OTHER):
            await send_controlled(
                asker.arm, key, partial(request, key, True), partial(request, key, False), misnamed
            )


def _observe(arm: ArmView) -> Iterator[Observation]:
    if reason := why_too_few_colours(arm):
        yield observation_of(_OTHER, (), reason)
        return
    yield from (controlled(arm, key, misnamed) for key in (_OTHER, _SAME))


def judge(view: View[Any]) -> Finding:
    finding, arm = tally(view, CACHED, _observe), view.candidate
    repeated = arm.reply(_SAME)
    if finding.status is not Status.PASS or repeated is None:
        return finding
    hit = arm.dialect.cached_tokens(repeated)
    if hit == 0:
        summary = "a repeated picture did not hit the cache; turn on the prefix cache"
        return replace(finding, status=Status.SKIPPED, summary=summary)
    unreported = "; the server does not say whether it used its cache"
    return replace(finding, summary=finding.summary + unreported * (hit is None))
