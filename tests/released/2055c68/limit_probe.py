from typing import Annotated

from msgspec import Struct

from assay.probes.framework import Check, Observation, Probe, tally
from assay.records import Kind
from assay.settings import flag


class Options(Struct, frozen=True):
    limit_cases: Annotated[int, flag("How many length limits to try.", "N", ge=1)] = 4


OBEYED = Check("limit.obeyed", "a reply stays within max_tokens", "The length check runs too late.")


async def collect(session):
    for arm in session.arms:
        for limit in range(1, session.options.limit_cases + 1):
            request = arm.chat("Tell a story.", kind=Kind.CAPPED, max_tokens=limit, tags={"limit": limit})
            await arm.send(f"limit/{limit}", request)


def observe(arm):
    for reply in arm.replies("limit/"):
        if reply.ok:
            tokens, limit = reply.usage.completion_tokens or 0, reply.tags["limit"]
            yield Observation(
                reply.key, (reply.id,), f"{tokens} tokens for {limit}" if tokens > limit else None
            )


PROBE = Probe(
    name="limit", collect=collect, judge=lambda view: [tally(view, OBEYED, observe)], options=Options
)
