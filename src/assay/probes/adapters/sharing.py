"""An adapter's reply after, or beside, the requests of another, held to its own reply alone and cold.

The control is the same traffic on another prefix with every request for that one adapter. So it has as much
rounding from caches and batches, and nothing to mix up.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from assay.asks import BASE_MODEL
from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import Decision, Trial
from assay.oracles.equivalence import quote_difference
from assay.oracles.influence import CLEAR_GAP, gap
from assay.probes.adapters import effect
from assay.probes.adapters.asking import MAY_REPEAT, Asker, called
from assay.probes.framework import ArmView, Step, View, tally
from assay.probes.framework.control import confirm, decision, outcome_of
from assay.records import Finding, Reply
from assay.scenarios import Scenario

CACHED = Check(
    "adapters.cached",
    "an adapter, or the base model, never continues from a prefix that another left in the cache",
    "A prefix cache, perhaps a tier in host memory, leaves the adapter out of its key. "
    "Retry with each tier off.",
)
BESIDE = Check(
    "adapters.beside",
    "an adapter, or the base model, keeps its reply while the others are served beside it",
    "One batch applies an adapter to its neighbours' rows, or an adapter's slot is given away while in use. "
    "Retry with one request at a time.",
)
_MOST_ADAPTERS, _MOST_IF_THOROUGH = 3, 16
_MOST_BETWEEN = 4  # requests; a server with more slots than this pages its cache, and keeps none by slot
_TIMES_THE_CONTROL = 4
_CASE, _COLD = "case", "cold"  # steps: the one that is judged, and its reference


class _Circumstance(NamedTuple):
    name: str
    check: Check
    told: str  # completes "the adapter X, ..."
    steps: Callable[[Asker, str, str, list[str]], list[Step]]  # from a prefix, the adapter and the others


def _straight_after(asker: Asker, prefix: str, own: str, others: list[str]) -> list[Step]:
    return [
        Step("before", asker.ask(prefix, others[0], ending=1).but(max_tokens=1), tags=MAY_REPEAT),
        Step(_CASE, asker.ask(prefix, own), tags=MAY_REPEAT, after="before"),
    ]


def _later(asker: Asker, prefix: str, own: str, others: list[str]) -> list[Step]:
    """Other work first takes every slot, so that the prefix has to come back from wherever it was put."""
    before, case = _straight_after(asker, prefix, own, others)
    between = [
        Step(f"between{slot}", asker.ask(f"{prefix}/{slot}", own), tags=MAY_REPEAT, after=before.id)
        for slot in range(min(asker.arm.server.slots or 1, _MOST_BETWEEN))
    ]
    return [before, *between, Step(_CASE, case.ask, tags=MAY_REPEAT, after=between[-1].id)]


def _beside(asker: Asker, prefix: str, own: str, others: list[str]) -> list[Step]:
    neighbours = [
        Step(f"beside{place}", asker.ask(prefix, other, ending=1), tags=MAY_REPEAT)
        for place, other in enumerate(others)
    ]
    return [neighbours[0], Step(_CASE, asker.ask(prefix, own), tags=MAY_REPEAT), *neighbours[1:]]


_CIRCUMSTANCES = (
    _Circumstance("after", CACHED, "straight after {} had read the same prefix", _straight_after),
    _Circumstance("beside", BESIDE, "beside {} and the others", _beside),
    _Circumstance("later", CACHED, "some requests after {} had read the same prefix", _later),
)


class _Case(NamedTuple):
    circumstance: _Circumstance
    own: str
    others: list[str]

    @property
    def key(self) -> str:
        return f"{self.circumstance.name}/={self.own}"


def _cases(arm: ArmView) -> list[_Case]:
    """The models form a ring, in which each comes after the one before it."""
    with_effect = [adapter for adapter in effect.examined(arm) if effect.has_effect(arm, adapter)]
    ring = [BASE_MODEL, *with_effect[: _MOST_IF_THOROUGH if arm.settings.thorough else _MOST_ADAPTERS]]
    return [
        _Case(circumstance, own, [*ring[place + 1 :], *ring[:place]][::-1])
        for circumstance in _CIRCUMSTANCES
        for place, own in enumerate(ring)
        if not _why_not_sent(arm, circumstance.check)
    ]


def _why_not_sent(arm: ArmView, check: Check) -> Skipped | None:
    if not any(effect.has_effect(arm, adapter) for adapter in effect.examined(arm)):
        return Skipped("no adapter showed an effect, so mixing them would not show")
    if not arm.dialect.uncached_fields(""):
        return Skipped("the server lets no request bypass its cache, so there is no cold reply to compare")
    if check is BESIDE and 1 in (arm.server.slots, arm.settings.max_in_flight):
        return Skipped("requests are served one at a time")
    return None


async def send(asker: Asker) -> None:
    arm, failed, cases = asker.arm, set(), _cases(asker.arm.view)
    for case in cases:
        if case.circumstance.check.id in failed:
            continue
        await _play(asker, case, f"{case.key}/0", mixed=True)
        if case is cases[0]:  # It shows whether the cache is on.
            await _play(asker, case, f"{case.key}/control0", mixed=False)
        if _is_suspect(arm.view, case):
            send_try = partial(_send_try, asker, case)
            if await confirm(arm, case.key, send_try, partial(_trials, arm.view, case)) is Decision.CONFIRMED:
                failed.add(case.circumstance.check.id)


async def _send_try(asker: Asker, case: _Case, number: int) -> None:
    await _play(asker, case, f"{case.key}/control{number}", mixed=False)
    await _play(asker, case, f"{case.key}/{number}", mixed=True)


async def _play(asker: Asker, case: _Case, playing: str, mixed: bool) -> None:
    others = case.others if mixed else [case.own] * len(case.others)
    steps = case.circumstance.steps(asker, playing, case.own, others)
    async with asker.session.uninterrupted():
        await asker.arm.play(Scenario(steps=tuple(steps)).again(f"{playing}/"))
        await asker.send_reference(f"{playing}/{_COLD}", asker.ask(playing, case.own))


def _replies(arm: ArmView, playing: str) -> tuple[Reply, Reply] | None:
    reply, cold = arm.reply(f"{playing}/{_CASE}"), arm.reply(f"{playing}/{_COLD}")
    return (reply, cold) if reply and cold else None


def _gap(arm: ArmView, playing: str) -> float | None:
    replies = _replies(arm, playing)
    return gap(replies[1], replies[0]) if replies and all(reply.ok for reply in replies) else None


def _is_suspect(arm: ArmView, case: _Case) -> bool:
    return (_gap(arm, f"{case.key}/0") or 0) > CLEAR_GAP


def _trials(arm: ArmView, case: _Case) -> list[Trial]:
    trials = [Trial(wrong=True)]
    for number in count(1):
        playings = (f"{case.key}/{number}", f"{case.key}/control{number}")
        if not all(_replies(arm, playing) for playing in playings):
            break
        mixed, control = (_gap(arm, playing) or 0 for playing in playings)
        trials.append(Trial(_stands_out(mixed, control), _stands_out(control, mixed)))
    return trials


def _stands_out(one: float, other: float) -> bool:
    return one > max(CLEAR_GAP, _TIMES_THE_CONTROL * other)


def _outcome(arm: ArmView, case: _Case, reply: Reply, cold: Reply) -> Outcome:
    if reply.failure or cold.failure:
        return Skipped(reply.failure or cold.failure)
    moved = gap(cold, reply)
    if moved is None:
        return Skipped("it differs from the cold reply, with no logprobs to rule out a near tie")
    if moved <= CLEAR_GAP:
        return _why_unexercised(arm, case, reply)
    how = f"gives a token a probability that is {moved:.2f} off"
    if reply.text != cold.text:
        how = f"says {quote_difference(reply.text.strip(), cold.text.strip())}"
    when = case.circumstance.told.format(called(case.others[0]))
    problem = Wrong(f"{when}, {called(case.own)} {how} as it does alone and cold", case.circumstance.name)
    trials = _trials(arm, case)
    return outcome_of(decision(arm, case.key, trials), problem, trials)


def _why_unexercised(arm: ArmView, case: _Case, reply: Reply) -> Skipped | None:
    if case.circumstance.check is BESIDE:
        return RIGHT if reply.in_flight else Skipped("no other request was in flight beside it")
    if _own_cache_hit(arm) is False:
        return Skipped("a repeated prefix did not hit the cache; turn on the prefix cache")
    return RIGHT


def _own_cache_hit(arm: ArmView) -> bool | None:
    """Whether the base model found its own prefix in the cache. None if the server does not say."""
    control = arm.reply(f"{_CIRCUMSTANCES[0].name}/={BASE_MODEL}/control0/{_CASE}")
    cached = arm.dialect.cached_tokens(control) if control else None
    return None if cached is None else cached > 0


def _observe(check: Check, arm: ArmView) -> Iterator[Observation]:
    if reason := _why_not_sent(arm, check):
        yield observation_of(check.id, (), reason)
    for case in _cases(arm):
        replies = _replies(arm, f"{case.key}/0")
        if replies and case.circumstance.check is check:
            yield observation_of(case.key, tuple(one.id for one in replies), _outcome(arm, case, *replies))


def judge(view: View[Any]) -> Iterator[Finding]:
    unreported = " (the server does not say whether it used its cache)" * (
        _own_cache_hit(view.candidate) is None
    )
    yield tally(view, CACHED, partial(_observe, CACHED), CACHED.expected + unreported)
    yield tally(view, BESIDE, partial(_observe, BESIDE))
