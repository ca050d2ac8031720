"""Requests to the idle server, before and after the load: is it one server, and is it what it was?"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, groupby
from statistics import median
from typing import NamedTuple

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong
from assay.oracles.equivalence import quote_difference
from assay.oracles.near_ties import diverges_clearly
from assay.probes.framework import Arm, ArmView, Session
from assay.probes.load.arrival import OVERLOADED, has_its_answer
from assay.probes.load.examination import send_alone, sent_alone
from assay.probes.load.options import Options
from assay.probes.load.share import with_codes
from assay.records import Kind, Reply, Turn
from assay.traffic.agents import Agents

FIRST, SUSPECT = "repeat/first", "repeat/suspect"  # the asks that are repeated
_REPEATS = 8  # Round robin over four replicas meets each twice.
_OPEN_TOKENS = 8
_WITNESSES = (4, 8, 12)  # first turns of agents, whose system prompts the load will leave in the cache
_TIMES_AS_SLOW, _LEAST_SLOWER_S = 3.0, 0.5  # Noise on an idle server stays far under these.
_TIMINGS, _BETWEEN_TIMINGS_S = 6, 2.0  # It may still be dropping what was cancelled.


class Slowdown(NamedTuple):
    before_s: float
    after_s: float
    exchange: str

    @property
    def is_clear(self) -> bool:
        return self.after_s > max(_TIMES_AS_SLOW * self.before_s, self.before_s + _LEAST_SLOWER_S)


async def before(session: Session[Options], arm: Arm, agents: Agents) -> None:
    """The first ask leaves its answer open, so that it shows the model's own odds."""
    asked = Turn("user", f"Go on with this text:{agents.filler.text(0, _OPEN_TOKENS)}")
    ask = agents.usual.but(turns=(asked,), max_tokens=_OPEN_TOKENS + (agents.usual.max_tokens or 0))
    first = await arm.ask("first", ask, Kind.CONTROL)
    await repeat(session, arm, FIRST, first)
    for number in _WITNESSES:
        step = with_codes(agents.step(number))
        witness = await arm.ask(f"witness/{number}", step.ask, Kind.CONTROL, step.tags)
        await send_alone(arm, f"before/{number}", witness, str(session.fresh("before", number)))


async def repeat(session: Session[Options], arm: Arm, key: str, like: Reply) -> None:
    for number in range(_REPEATS):
        await send_alone(arm, f"{key}/{number}", like, str(session.fresh(key, number)))


async def after(session: Session[Options], arm: Arm) -> None:
    for number in _WITNESSES:
        if witness := arm.view.reply(f"witness/{number}"):
            await _ask_until_served(arm, f"after/{number}", witness)
    first = arm.view.reply("first")
    for number in range(_TIMINGS if session.options.is_soak else 0):
        if first:
            await send_alone(arm, f"timed/{number}", first, str(session.fresh("timed", number)))
        if not ((slower := slowdown(arm.view)) and slower.is_clear):
            return
        await asyncio.sleep(_BETWEEN_TIMINGS_S)


async def _ask_until_served(arm: Arm, key: str, like: Reply) -> None:
    """A server may go on shedding load for a moment."""
    for attempt in range(_TIMINGS):
        if (
            await arm.ask(f"{key}/{attempt}", like.ask, Kind.CONTROL, like.tags)
        ).http_status not in OVERLOADED:
            return
        await asyncio.sleep(_BETWEEN_TIMINGS_S)


def _repeats(arm: ArmView, key: str) -> list[Reply]:
    return list(filter(None, (sent_alone(arm, f"{key}/{number}") for number in range(_REPEATS))))


def slowdown(arm: ArmView) -> Slowdown | None:
    earlier, later = _repeats(arm, FIRST), _repeats(arm, "timed")
    if not (earlier and later):
        return None
    fastest = min(later, key=lambda reply: reply.elapsed_s)
    return Slowdown(median(reply.elapsed_s for reply in earlier), fastest.elapsed_s, fastest.id)


def changes(arm: ArmView) -> Iterator[tuple[tuple[str, ...], Outcome]]:
    """For each ask that was sent before and after the load: its exchanges, and whether it went wrong."""
    for number in _WITNESSES:
        earlier, attempts = sent_alone(arm, f"before/{number}"), list(arm.replies(f"after/{number}/"))
        if earlier is None or not attempts:
            continue
        later = attempts[-1]
        outcome: Outcome = RIGHT
        is_comparable = earlier.ask.is_greedy and not has_its_answer(later)
        if not later.ok:
            outcome = Wrong(f"after the load, a lone request fails: {later.failure}")
        elif is_comparable and diverges_clearly(earlier, later, dictated=has_its_answer(earlier)):
            quoted = quote_difference(later.text.strip(), earlier.text.strip())
            outcome = Wrong(f"after the load, a lone request gets {quoted} as before it")
        yield (later.id, earlier.id), outcome


def replicas(arm: ArmView, key: str) -> tuple[tuple[str, ...], Outcome]:
    """Replicas take turns, and each agrees with itself. A server that goes bad does not come back."""
    replies = [reply for reply in _repeats(arm, key) if reply.ask.is_greedy]
    if len(replies) < _REPEATS:
        return (), Skipped("no greedy request was repeated in full")
    kinds = [(reply.usage.prompt_tokens, reply.text) for reply in replies]
    groups: dict[object, list[Reply]] = defaultdict(list)
    for kind, reply in zip(kinds, replies, strict=True):
        groups[kind].append(reply)
    take_turns = sum(1 for _ in groupby(kinds)) > len(groups)
    steady = [group for group in groups.values() if len(group) > 1 and take_turns]
    for ones, others in combinations(steady, 2):
        if how := _how_they_differ(ones[0], others[0]):
            shares = f"{len(ones)} and {len(others)} times in {_REPEATS}"
            return (ones[0].id, others[0].id), Wrong(f"one request, sent alone, gets {how}, {shares}")
    return (replies[0].id,), RIGHT


def _how_they_differ(one: Reply, other: Reply) -> str | None:
    if one.usage.prompt_tokens != other.usage.prompt_tokens:
        return f"prompts of {one.usage.prompt_tokens} and of {other.usage.prompt_tokens} tokens"
    if diverges_clearly(one, other, dictated=False) or diverges_clearly(other, one, dictated=False):
        quoted = quote_difference(one.text.strip(), other.text.strip()).replace(", not ", " and ", 1)
        return f"two replies that part at no near tie, {quoted}"
    return None
