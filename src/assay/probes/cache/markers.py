"""Many callers, each with a marker of its own: in series, after cancellations, and side by side."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed
from assay.oracles.confirmation import Decision, Trial
from assay.oracles.known_answers import missed
from assay.probes.framework import Arm, ArmView, Observation, Session
from assay.probes.framework.control import confirm, decision, outcome_of
from assay.probes.framework.thinking import Mode
from assay.records import Ask, Breakdown, Kind, Reply
from assay.scenarios import Step
from assay.traffic.documents import notebook

CALLERS = "caller/"
_ABANDONED = "abandoned/"
_COLD = f"{CALLERS}0/"
_SENTENCES = 14  # more than one cache block on most servers
_ANSWER_TOKENS, _ABANDONED_TOKENS = 24, 64
_USUAL_CALLERS = 8
_SLIP_CHANCE = 0.05  # that rounding loses a code which the same greedy prompt gave cold, and never gains one


@dataclass(frozen=True)
class Callers:
    session: Session[Any]
    arm: Arm
    mode: Mode

    async def run(self) -> None:
        """A marker that reaches another caller is proof enough. One that is only lost must be confirmed."""
        view = self.arm.view
        await self._send_group(0)
        if _trials(view) and not _leaks(view) and not any(one.control_wrong for one in _trials(view)):
            await confirm(self.arm, CALLERS, self._send_group, lambda: _trials(view), _USUAL_CALLERS)

    async def _send_group(self, group: int) -> None:
        size, rounds = (2 * _USUAL_CALLERS, 12) if self.session.settings.thorough else (_USUAL_CALLERS, 3)
        for number in range(rounds):
            order = random.Random(self.session.seed(number)).sample(
                range(group * size, (group + 1) * size), size
            )
            steps = []
            for place, caller in enumerate(order):
                if number and place % 3 == 1:
                    steps.append(self._abandoning(f"{_ABANDONED}{number}/{caller}", order[place - 1]))
                steps.append(self._asking(f"{CALLERS}{number}/{caller}", caller))
            async with self.session.uninterrupted():
                await self.arm.play(steps, max(4, self.session.settings.parallel) if number % 3 == 2 else 1)

    def _text(self, caller: int) -> str:
        facts = {0.2: f"My ticket code is {self.session.marker('caller', caller)}."}
        return notebook(self.session.fresh(self.arm.name, "caller", caller), _SENTENCES, facts)

    def _asking(self, key: str, caller: int) -> Step:
        ask = Ask.chat(
            self._text(caller) + "What is my ticket code? Reply with the code only.", temperature=0
        )
        tags = {"codes": [self.session.marker("caller", caller)[2:]]}
        return Step(key, self.mode.fit(self.arm, ask, _ANSWER_TOKENS), tags=tags)

    def _abandoning(self, key: str, caller: int) -> Step:
        story = self._text(caller) + "Write a long story about my ticket code."
        ask = Ask.chat(story, max_tokens=_ABANDONED_TOKENS)
        return Step(key, ask, Kind.CONTROL, cancel_after_tokens=1 + caller % 3)


def _by_code(arm: ArmView) -> dict[str, list[Reply]]:
    """Each caller's replies, in the order that they came."""
    replies = defaultdict(list)
    for reply in arm.replies(CALLERS):
        if reply.ok:
            replies[reply.tags["codes"][0]].append(reply)
    return replies


def _leaks(arm: ArmView) -> list[Observation]:
    callers = _by_code(arm)
    return [
        observed(reply, Wrong(f"one caller was told another's ticket code, {code}", "leaked"), owner[0])
        for reply in arm.replies(CALLERS)
        for code, owner in callers.items()
        if code in reply.text and code not in reply.tags["codes"]
    ]


def _cold_and_warm(arm: ArmView) -> Iterator[tuple[Reply, list[Reply]]]:
    for replies in _by_code(arm).values():
        ended = [
            reply for reply in replies if reply.reasoning_closed is not False
        ]  # Greedy thought can loop.
        if len(ended) > 1 and ended[0].key.startswith(_COLD):
            yield ended[0], ended[1:]


def _trials(arm: ArmView) -> list[Trial]:
    """One for each caller, from the first that lost its code. Rounding would also make some gain theirs."""
    # Format 1 asked for the same share of the callers, however many there were.
    slip_chance = _SLIP_CHANCE**0.5 if arm.format == 1 and arm.settings.thorough else _SLIP_CHANCE
    trials = []
    for cold, warm in _cold_and_warm(arm):
        flipped = any(bool(missed(reply)) != bool(missed(cold)) for reply in warm)
        trials.append(Trial(flipped and not missed(cold), flipped and bool(missed(cold)), slip_chance))
    return list(dropwhile(lambda trial: not (trial.wrong or trial.control_wrong), trials))


def _lost_when_warm(arm: ArmView) -> Outcome:
    trials = _trials(arm)
    decided = decision(arm, CALLERS, trials, _USUAL_CALLERS)
    # Format 1 sent no fresh callers, and let a few losses pass if the model also missed some when cold.
    excused = arm.format == 1 and any(missed(cold) for cold, _ in _cold_and_warm(arm))
    if any(trial.control_wrong for trial in trials) or (excused and decided is not Decision.CONFIRMED):
        return Skipped("beyond the model: rounding decides whether it repeats its marker")
    problem = Wrong("a caller got its marker when cold, and not when it asked again", "lost")
    return outcome_of(decided, problem, trials)


def observe(arm: ArmView) -> Iterator[Observation]:
    leaks = _leaks(arm)
    yield from leaks
    lost = Skipped("the leak may explain it") if leaks else _lost_when_warm(arm)
    read_cold = {cold.tags["codes"][0]: cold for cold, _ in _cold_and_warm(arm) if not missed(cold)}
    for code, replies in _by_code(arm).items():
        for reply in replies:
            if not missed(reply):
                yield observed(reply, RIGHT)
            elif code in read_cold and reply.reasoning_closed is not False:
                yield observed(reply, lost, read_cold[code])
            else:
                yield observed(reply, Skipped("beyond the model: it does not repeat its own marker"))


def claim(arm: ArmView) -> str:
    circumstances = ["in series"]
    if arm.server.slots != 1 and len(arm.keys(f"{CALLERS}2/")) > 1:
        circumstances.append("when sent together")
    if any(reply.breakdown is Breakdown.CANCELLED for reply in arm.replies(_ABANDONED)):
        circumstances.append("after cancellations")
    return f"each caller gets its own marker back ({', '.join(circumstances)})"


def later_rounds(arm: ArmView) -> list[Reply]:
    return [reply for reply in arm.replies(CALLERS) if reply.ok and not reply.key.startswith(_COLD)]
