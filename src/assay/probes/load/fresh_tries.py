"""Confirms a doubt that no one reply proves: its surroundings again in other words, at once and alone."""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from assay.oracles.confirmation import Decision, Trial
from assay.probes.framework import Arm, ArmView
from assay.probes.framework.control import confirm, decision, outcome_of, was_retried
from assay.probes.load.arrival import has_its_answer
from assay.probes.load.circumstances import surroundings
from assay.probes.load.ledger import Row
from assay.probes.load.setting_up import Source
from assay.probes.load.share import with_codes
from assay.records import Kind

_DOUBT = "doubt"
_WHOLE = "whole/"  # begins the key of a note: that try was sent in full


async def send(arm: Arm, source: Source, doubtful: Row) -> None:
    async def send_try(number: int) -> None:
        around = surroundings(arm.view, doubtful, source.traffic(attempt=number))
        steps = tuple(replace(with_codes(step), kind=Kind.CONTROL) for step in around.steps)
        async with source.session.uninterrupted():
            await arm.play(replace(around, steps=steps).again(f"try/{number}/"))
        for step in steps:
            if step.expects:
                alone = arm.alone(step.ask, str(source.session.fresh(number, step.id)))
                ask = alone.but(stream=step.ask.stream)
                await arm.ask(f"one-by-one/{number}/{step.id}", ask, step.kind, step.tags)
        if arm.view.note(f"{_WHOLE}{number}") is None:
            arm.note(f"{_WHOLE}{number}", True)

    await confirm(arm, _DOUBT, send_try, lambda: _trials(arm.view))


class Result(NamedTuple):
    confirmed: str | None  # how, in words
    is_open: bool  # tries were sent, and they neither confirm the doubt nor clear it


def result(arm: ArmView) -> Result:
    trials = _trials(arm)
    decided = decision(arm, _DOUBT, trials)
    if decided is Decision.CONFIRMED:
        return Result(str(outcome_of(decided, "that load lost known answers", trials)), False)
    return Result(None, was_retried(arm, _DOUBT) and decided in (Decision.SUSPICIOUS, Decision.PENDING))


def _trials(arm: ArmView) -> list[Trial]:
    """A try is wrong if it has fewer known answers at once than one by one. Its control, if it has more."""
    found = [Trial(wrong=True)]
    for number in count(1):
        if arm.note(f"{_WHOLE}{number}") is None:
            break
        lost = 0
        for alone in arm.replies(f"one-by-one/{number}/"):
            loaded = arm.reply(f"try/{number}/{alone.key.rpartition('/')[2]}")
            if loaded and loaded.ok and alone.ok:
                lost += has_its_answer(alone) - has_its_answer(loaded)
        found.append(Trial(lost > 0, lost < 0))
    return found
