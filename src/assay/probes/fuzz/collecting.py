"""Generates cases, and plays each on every arm before it goes on, so that the arms stay paired."""

import math
import time
from collections.abc import Iterator
from itertools import count
from typing import Annotated

from msgspec import Struct

from assay.client.request_schema import ASK_FOR_SCHEMA
from assay.probes.framework import Session
from assay.probes.fuzz.causes import PLAN
from assay.probes.fuzz.examining import Examiner
from assay.probes.fuzz.survey import survey
from assay.settings import Settings, flag
from assay.traffic.generator.abilities import Abilities, Company, tokens_at_once
from assay.traffic.generator.covering import Covering
from assay.traffic.generator.dimensions import Case
from assay.traffic.media import media_of
from assay.traffic.player import each, together

SCHEMA_KEY = "survey/schema"
MOST_CASES = 1_000_000
# So many are chosen together, and sent together. With no budget to cut it, the brief set is one round.
_ROUND_CASES, _BRIEF_ROUND_CASES = 8, 96
_ROOMY_WINDOW_TOKENS = 24_000
_BRIEF_CASES, _CASES_A_MINUTE = 70, 100  # roughly, at 100 tokens a second
_GENERATING_SHARE = 0.75  # of --minutes; the rest is for the last suspicion, and for shrinking


class Options(Struct, frozen=True):
    fuzz_cases: Annotated[
        int,
        flag("Generate this many cases. Default: a brief set of about 70.", "N", ge=0, le=MOST_CASES),
    ] = 0


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    cases = options.fuzz_cases or _BRIEF_CASES
    if options.fuzz_cases and settings.minutes:
        cases = min(cases, math.ceil(_CASES_A_MINUTE * settings.minutes))
    return 600 * cases, 160 * cases


async def collect(session: Session[Options]) -> None:
    wanted, minutes = session.options.fuzz_cases, session.settings.minutes
    ends_at = time.monotonic() + 60 * minutes * _GENERATING_SHARE if wanted and minutes else None
    media = media_of([arm.server for arm in session.arms], session.settings)
    abilities = [await survey(arm, media) for arm in session.arms]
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
    size = _ROUND_CASES if wanted or minutes or session.settings.token_budget else _BRIEF_ROUND_CASES
    smallest = min(abilities, key=lambda one: one.window_tokens)
    while cases := _round(covering, numbers, size):
        for examiner in examiners:
            await _screen_all(examiner, cases, smallest, _at_once(smallest, session.settings))
        for key, case in cases:
            for examiner in examiners:
                obstacle = await examiner.examine(key, case)
                if obstacle == {}:  # Not even the plainest case gets a reply.
                    return
                if obstacle:
                    covering.avoid(obstacle, hidden_in=case)
        if ends_at and time.monotonic() > ends_at:
            return


def _at_once(abilities: Abilities, settings: Settings) -> int:
    """Some servers share one window among all their requests."""
    return (
        settings.parallel_if_short if abilities.window_tokens >= _ROOMY_WINDOW_TOKENS else settings.parallel
    )


def _round(covering: Covering, numbers: Iterator[int], size: int) -> list[tuple[str, Case]]:
    cases = zip(range(size), numbers, iter(covering.next_case, None), strict=False)
    return [(f"case{number}", case) for _, number, case in cases]


async def _screen_all(
    examiner: Examiner, cases: list[tuple[str, Case]], abilities: Abilities, parallel: int
) -> None:
    """Those that may have no company are played when they are examined."""

    async def screen(company: Company, at_once: int) -> None:
        chosen = [keyed for keyed in cases if abilities.company(keyed[1]) is company]
        if at_once > 1:  # The longest go first, so that none is left to run on alone.
            chosen.sort(key=lambda keyed: -tokens_at_once(keyed[1]))
        await each(chosen, lambda keyed: examiner.screen(*keyed), at_once)

    async def screen_short(at_once: int) -> None:
        await screen(Company.ANY, at_once)
        await screen(Company.LONG_REPLY, 1)

    if parallel > 1 and any(abilities.company(case) is Company.BACKGROUND for _, case in cases):
        await together([screen(Company.BACKGROUND, 1), screen_short(parallel - 1)])
    else:
        await screen_short(parallel)
