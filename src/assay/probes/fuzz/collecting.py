"""Generates cases, and plays each on every arm before it goes on, so that the arms stay paired."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, repeat
from typing import Annotated

from msgspec import Struct

from assay.client.request_schema import ASK_FOR_SCHEMA
from assay.probes.framework import Session
from assay.probes.framework.session import each
from assay.probes.fuzz.causes import PLAN
from assay.probes.fuzz.examining import Examiner
from assay.probes.fuzz.survey import survey
from assay.settings import flag
from assay.traffic.generator.covering import Covering
from assay.traffic.generator.dimensions import Case

SCHEMA_KEY = "survey/schema"
MOST_CASES = 1_000_000
# So many are chosen together, so that they can be sent together. The first of all is a long reply.
_FIRST_ROUND_CASES, _ROUND_CASES = 24, 8
_GENERATING_SHARE = 0.75  # of --minutes; the rest is for the last suspicion, and for shrinking


class Options(Struct, frozen=True):
    fuzz_cases: Annotated[
        int,
        flag("Generate this many cases. Default: a brief set of about 50.", "N", ge=0, le=MOST_CASES),
    ] = 0


async def collect(session: Session[Options]) -> None:
    wanted, minutes = session.options.fuzz_cases, session.settings.minutes
    ends_at = time.monotonic() + 60 * minutes * _GENERATING_SHARE if wanted and minutes else None
    abilities = [await survey(arm) for arm in session.arms]
    covering = Covering(
        lambda case: all(one.allows(case) for one in abilities), session.seed(), brief=not wanted
    )
    examiners = []
    for arm, own in zip(session.arms, abilities, strict=True):
        examiners.append(Examiner(session, arm, own, brief=not wanted))
        if arm.view.note(PLAN) is None:
            arm.note(PLAN, {"values": len(covering.values), "pairs": len(covering.pairs)})
        if wanted:
            await arm.send(SCHEMA_KEY, ASK_FOR_SCHEMA)
    numbers = iter(range(wanted)) if wanted else count()
    sizes = chain([_FIRST_ROUND_CASES], repeat(_ROUND_CASES))
    while cases := _round(covering, numbers, next(sizes)):
        light = [(key, case) for key, case in cases if all(one.is_light(case) for one in abilities)]
        for examiner in examiners:
            await each(light, partial(_screen, examiner), session.settings.parallel)
        for key, case in cases:
            for examiner in examiners:
                obstacle = await examiner.examine(key, case)
                if obstacle == {}:  # Not even the plainest case gets a reply.
                    return
                if obstacle:
                    covering.avoid(obstacle, hidden_in=case)
        if ends_at and time.monotonic() > ends_at:
            return


def _round(covering: Covering, numbers: Iterator[int], size: int) -> list[tuple[str, Case]]:
    cases = zip(range(size), numbers, iter(covering.next_case, None), strict=False)
    return [(f"case{number}", case) for _, number, case in cases]


async def _screen(examiner: Examiner, keyed: tuple[str, Case]) -> None:
    await examiner.screen(*keyed)
