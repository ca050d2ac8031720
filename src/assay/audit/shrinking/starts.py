"""The scenarios that may show a finding's failure again, the smallest first."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from assay.audit.shrinking.charges import Charge, Freedom, charges, cited_by, guesses
from assay.audit.shrinking.history import around, steps_of, traffic_of
from assay.audit.tries import Tester
from assay.client.reply import parse
from assay.evidence.run import Run
from assay.oracles.near_ties import difference
from assay.probes import scenario as probe
from assay.probes.framework import ArmView
from assay.records import Exchange, Finding, Server
from assay.scenarios import Expectation, Scenario

_ALONE = 4  # cited exchanges that are tried by themselves, for each oracle
_EARLIER = (0, 4, 32, 128)  # requests before the culprit that are sent again with it
_OWN_CHECKS = (probe.EXPECTS.id, probe.CONTROL.id, probe.HOLDS.id)


class Start(NamedTuple):
    scenario: Scenario
    freedom: Freedom
    is_guess: bool = False  # if it does not fail, the run's failure may be there all the same


async def starts(run: Run, finding: Finding, tester: Tester) -> list[Start]:
    """Empty where no oracle of a scenario can tell this failure."""
    if finding.check in _OWN_CHECKS:
        return [_users_own(run, finding)]
    server = run.manifest.arms[finding.arm].server
    guessed = [Start(one.scenario([], server), one.freedom, True) for one in guesses(run, finding)[:_ALONE]]
    return guessed + await _certain(run, finding, tester)


async def _certain(run: Run, finding: Finding, tester: Tester) -> list[Start]:
    if found := charges(run, finding):
        return _distinct(_with_circumstances(run, finding, found))
    for exchange in cited_by(run, finding)[:_ALONE]:
        reply = parse(exchange)
        if reply.ok and reply.ask.is_greedy and difference(reply, await tester.alone(reply.ask)):
            return _distinct(_against_itself(run, exchange, tester))
    return []


def _distinct(found: Iterator[Start]) -> list[Start]:
    return list({msgspec.json.encode(start.scenario): start for start in found}.values())


def _with_circumstances(run: Run, finding: Finding, found: list[Charge]) -> Iterator[Start]:
    server, tried = run.manifest.arms[finding.arm].server, Counter[object]()
    first: dict[object, Charge] = {}
    for charge in found:
        oracle = (charge.check, charge.expectation)
        first.setdefault(oracle, charge)
        tried[oracle] += 1
        if tried[oracle] <= _ALONE:
            yield Start(charge.scenario([], server), charge.freedom)
    traffic, cited = traffic_of(run, finding.arm), cited_by(run, finding)
    yield from _with_one_neighbour(max(found, key=lambda charge: charge.culprit.elapsed_s), traffic, server)
    for earlier in _EARLIER:
        for charge in first.values():
            beside = around(traffic, charge.culprit, earlier)
            if earlier:  # Another cited exchange may be the one that left the state behind.
                beside += [one for one in cited if one.started_at < charge.culprit.started_at]
            yield Start(charge.scenario(beside, server), charge.freedom)
    for charge in first.values():  # The fault may need a prompt of exactly this length.
        yield Start(replace(charge.scenario([], server), fresh=False), charge.freedom)


def _with_one_neighbour(charge: Charge, traffic: list[Exchange], server: Server) -> Iterator[Start]:
    """A crowd is slow to play and to reduce, and the neighbour with the longest prompt is often enough."""
    culprit = charge.culprit
    if not (neighbours := around(traffic, culprit, 0)[:-1]):
        return
    heaviest = max(neighbours, key=lambda one: parse(one).usage.prompt_tokens or 0)
    scenario = charge.scenario([heaviest], server)
    # With the crowd gone the culprit ends sooner, so its neighbour leaves at its first token.
    steps = (
        replace(step, after_tokens=1) if step.after == culprit.id and step.after_tokens else step
        for step in scenario.steps
    )
    yield Start(replace(scenario, steps=tuple(steps)), charge.freedom)


def _against_itself(run: Run, culprit: Exchange, tester: Tester) -> Iterator[Start]:
    """A greedy reply that was not what the same ask gives alone, as where rescoring convicted it."""
    server, traffic = run.manifest.arms[culprit.arm].server, traffic_of(run, culprit.arm)
    for earlier in _EARLIER:
        steps = steps_of(around(traffic, culprit, earlier), server)
        own = next(step for step in steps if step.id == culprit.id)
        plain = tester.arm.alone(own.ask, salt="alone")
        control = replace(own, id="alone", ask=plain, after=steps[-1].id, after_tokens=None)
        judged = [replace(step, control=control.id) if step is own else step for step in steps]
        scenario = Scenario(steps=(*judged, control), check=probe.CONTROL.id, verbatim=True, fresh=True)
        yield Start(scenario, Freedom.TEXT)


def _users_own(run: Run, finding: Finding) -> Start:
    """The scenario that the run played, with each ask as it was sent."""
    arm = ArmView(run, probe.PROBE.name, finding.arm)
    scenario, steps = probe.stored(arm), []
    for step in scenario.steps:
        reply = arm.reply(probe.FIRST + step.id)
        steps.append(replace(step, ask=reply.ask, continues=False, evidence=False) if reply else step)
    fresh = scenario.fresh or (finding.check != probe.HOLDS.id and not scenario.cold)
    by_answer = any(Expectation.EXPECTED_TEXTS in step.holds for step in steps)
    freedom = Freedom.FIELDS if finding.check == probe.HOLDS.id else Freedom.TEXT
    played = replace(scenario, steps=tuple(steps), check=finding.check, verbatim=True, fresh=fresh)
    return Start(played, Freedom.STEPS if by_answer else freedom)
