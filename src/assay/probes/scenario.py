"""Plays the user's scenario. A step that seems wrong is tried again, in the whole scenario and alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec
from msgspec.structs import replace

from assay.errors import InputError
from assay.oracles.checks import RIGHT, Outcome, Skipped, Undecided, Wrong, observation_of, observed
from assay.oracles.confirmation import Decision, Trial
from assay.oracles.known_answers import missed
from assay.oracles.near_ties import difference, diverges_clearly
from assay.oracles.rules.validity import finished
from assay.probes.framework import Arm, ArmView, Check, Observation, Probe, Session, View, control, tally
from assay.quoting import shell_command
from assay.records import Finding, Reply, Status
from assay.scenariofile import read_scenario
from assay.scenarios import Scenario, Step
from assay.settings import Settings, flag

FIRST = "step/"  # comes before each id in the first playing
_RANKED_TOKENS = 10  # enough to tell a near tie from a token that the model would not write
_SHARED_STATE = "Other steps change this one, through a batch, a slot or the cache; or its stream is damaged."
PLAYED = Check("scenario.played", "every step is served", "The server failed. Read its log at that time.")
EXPECTS = Check("scenario.expects", "an answer holds the texts that its step expects", _SHARED_STATE)
CONTROL = Check("scenario.control", "a step's reply is equivalent to its control's", _SHARED_STATE)


class Options(msgspec.Struct, frozen=True):
    scenario: Annotated[str | None, flag("Also play this scenario: JSON or YAML.", "FILE")] = None


@dataclass(frozen=True)
class _Case:
    arm: ArmView
    check: Check
    key: str
    steps: tuple[Step, ...]  # the step, and then its control if the check is about that

    def replies(self, prefix: str) -> list[Reply]:
        return [reply for step in self.steps if (reply := self.arm.reply(prefix + step.id))]

    def outcome(self, prefix: str) -> Outcome:
        replies = self.replies(prefix)
        if sum(reply.ok for reply in replies) < len(self.steps):
            return Skipped("its reply is not complete")
        return difference(*replies) if self.check is CONTROL else missed(replies[0], self.steps[0].expects)

    def trials(self) -> list[Trial]:
        """A greedy reply flips at the same near tie in every try, so that does not count as wrong."""
        trials = [Trial(wrong=True)]
        while len(self.replies(f"alone{len(trials)}/")) == len(self.steps):
            tried, ranked, alone = (f"{name}{len(trials)}/" for name in ("try", "ranked", "alone"))
            pairs = zip(self.replies(ranked), self.replies(tried), strict=False)
            clear = [diverges_clearly(*pair, dictated=self.check is EXPECTS) for pair in pairs]
            wrong = isinstance(self.outcome(tried), Wrong) and (not clear or any(clear))
            trials.append(Trial(wrong, control_wrong=self.outcome(alone) is not RIGHT))
        return trials


def _cases(arm: ArmView, check: Check) -> Iterator[_Case]:
    steps = {step.id: step for step in msgspec.json.decode(arm.note("file"), type=Scenario).steps}
    for step in steps.values():
        if check is EXPECTS and step.expects:
            yield _Case(arm, check, f"expects/{step.id}", (step,))
        if check is CONTROL and step.control:
            yield _Case(arm, check, f"control/{step.id}", (step, steps[step.control]))


async def collect(session: Session[Options]) -> None:
    scenario = _read(session.options)

    async def send_try(arm: Arm, case: _Case, number: int) -> None:
        again = scenario.again(f"try{number}/", seed_shift=number)
        async with session.uninterrupted():
            await arm.play(again)
        for step, tried in zip(case.steps, case.replies(f"try{number}/"), strict=True):
            as_tried = step.ask.but(turns=tried.ask.turns, seed=tried.ask.seed)
            alone = arm.alone(as_tried, salt=str(session.fresh(number, step.id)))
            if tried.ask.is_greedy or tried.ask.top_k == 1:
                await arm.ask(f"ranked{number}/{step.id}", alone.but(logprobs=_RANKED_TOKENS), tags=step.tags)
            await arm.ask(f"alone{number}/{step.id}", alone, tags=step.tags)

    async def play(arm: Arm) -> None:
        async with session.uninterrupted():
            await arm.play(scenario.again(FIRST))
        for check in (EXPECTS, CONTROL):
            suspects = (case for case in _cases(arm.view, check) if isinstance(case.outcome(FIRST), Wrong))
            for case in suspects:
                decided = await control.confirm(arm, case.key, partial(send_try, arm, case), case.trials)
                if decided is Decision.CONFIRMED and session.view.baseline is None:
                    break  # In a comparison, the arms may fail at different steps.

    for arm in session.arms:
        arm.note("file", msgspec.json.encode(scenario).decode())
    await session.each_arm(play)


def judge(view: View[Options]) -> Iterator[Finding]:
    # Single exchanges, sent again one by one, would not show what the steps do to each other.
    again = ["assay", "replay", str(view.options.scenario), "--url", view.candidate.server.url, "--judge"]
    key_variable = view.candidate.settings.api_key_env  # Else the default key would go to this server.
    again += ["--api-key-env", key_variable] if key_variable else []
    yield tally(view, PLAYED, _served)
    for check in (EXPECTS, CONTROL):
        if any(_cases(view.candidate, check)):
            finding = tally(view, check, partial(_observe, check))
            yield replace(finding, reproduce=shell_command(again)) if finding.figures["failed"] else finding
    for arm in view.arms:
        if msgspec.json.decode(arm.note("file"), type=Scenario).cold and (why := arm.not_cold(FIRST)):
            summary, advice = f"the cache was not reset: {why}", arm.dialect.cache_reset_advice
            yield Finding("scenario.cold", arm.name, Status.INCONCLUSIVE, summary, cause=advice)


def _served(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies(FIRST):
        outcome = finished(reply)
        if not isinstance(outcome, Wrong):
            outcome = Undecided(f"{reply.key} was refused ({reply.failure})") if reply.refused else RIGHT
        yield observed(reply, outcome)


def _observe(check: Check, arm: ArmView) -> Iterator[Observation]:
    for case in _cases(arm, check):
        outcome = case.outcome(FIRST)
        if isinstance(outcome, Wrong):
            trials, problem = case.trials(), f"in step {case.steps[0].id!r}, {outcome}"
            decided = control.decision(arm, case.key, trials)
            outcome = control.outcome_of(decided, problem, trials)
            if decided is Decision.NOT_REPEATED and isinstance(case.outcome("try1/"), Wrong):
                outcome = Skipped("it recurs too seldom, at a near tie, or with no logprobs to rule one out")
        cited = [*case.replies(FIRST), *case.replies("alone1/")]
        yield observation_of(case.key, tuple(reply.id for reply in cited), outcome)


def _read(options: Options) -> Scenario:
    if not options.scenario:
        raise InputError("The scenario probe needs a file to play. Add --scenario FILE.")
    return read_scenario(options.scenario)


def _preflight(settings: Settings, options: Options) -> None:
    _read(options)


PROBE = Probe(
    name="scenario",
    collect=collect,
    judge=judge,
    options=Options,
    by_default=lambda settings, options: options.scenario is not None,
    preflight=_preflight,
    order=5,  # A scenario that is not cold still meets as few earlier requests as it can.
    format=2,
)
