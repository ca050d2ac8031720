"""Plays the user's scenario. A step that seems wrong is tried again, in the whole scenario and alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from assay.errors import InputError
from assay.oracles.checks import RIGHT, Outcome, Skipped, Undecided, Wrong, observation_of, observed
from assay.oracles.confirmation import MOST_TRIES, USUAL_PATIENCE, Decision, Trial
from assay.oracles.expectations import holds, unexpected
from assay.oracles.near_ties import difference, divergence, diverges_clearly
from assay.oracles.restatements import text_is_damaged
from assay.oracles.rulebook import all_rules
from assay.oracles.rules.validity import finished
from assay.probes.framework import Arm, ArmView, Check, Observation, Probe, Session, View, control, tally
from assay.probes.framework.rerun import replay_command
from assay.records import Finding, Reply, Status
from assay.scenariofile import read_scenario
from assay.scenarios import Expectation, Scenario, Step
from assay.settings import Settings, flag

FIRST = "step/"  # comes before each id in the first playing
_RANKED_TOKENS = 10  # enough to tell a near tie from a token that the model would not write
_SHARED_STATE = "Other steps change this one, through a batch, a slot or the cache; or its stream is damaged."
PLAYED = Check("scenario.played", "every step is served", "The server failed. Read its log at that time.")
EXPECTS = Check("scenario.expects", "an answer holds the texts that its step expects", _SHARED_STATE)
CONTROL = Check("scenario.control", "a step's reply is equivalent to its control's", _SHARED_STATE)
HOLDS = Check(
    "scenario.holds",
    "a reply meets what its step's `holds` asks",
    "The server still has the fault that this scenario was written to show.",
)


class Options(msgspec.Struct, frozen=True):
    scenario: Annotated[str | None, flag("Also play this scenario: JSON, JSONL or YAML.", "FILE")] = None


@dataclass(frozen=True)
class Case:
    """A step whose reply depends on the model, so that it is held against the same ask alone."""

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
        return difference(*replies) if self.check is CONTROL else unexpected(replies[0], self.steps[0])

    def telling(self, playings: Sequence[str]) -> str:
        """The prefix of the first playing in which it is wrong, or else of the first."""
        return next((prefix for prefix in playings if isinstance(self.outcome(prefix), Wrong)), FIRST)

    async def send_alone(self, arm: Arm, number: int, serial: int) -> None:
        """The controls of the playing `tried(number)`."""
        for step, reply in zip(self.steps, self.replies(tried(number)), strict=True):
            as_tried = step.ask.but(turns=reply.ask.turns, prompt=reply.ask.prompt, seed=reply.ask.seed)
            if reply.ask.is_greedy or reply.ask.top_k == 1:
                ranked = arm.alone(as_tried, f"{serial}r{step.id}").but(logprobs=_RANKED_TOKENS)
                await arm.ask(f"ranked{number}/{step.id}", ranked, tags=step.tags)
            await arm.ask(
                f"alone{number}/{step.id}", arm.alone(as_tried, f"{serial}{step.id}"), tags=step.tags
            )

    def trial(self, number: int) -> Trial:
        """A greedy reply flips at the same near tie in every try, so that does not count as wrong."""
        replies = self.replies(tried(number))
        ranked = zip(self.replies(f"ranked{number}/"), replies, strict=False)
        pairs = [(reference, choice) for reference, reply in ranked for choice in reply.each_choice]
        clear = [diverges_clearly(*pair, dictated=self.check is EXPECTS) for pair in pairs]
        wrong = isinstance(self.outcome(tried(number)), Wrong)
        if wrong and clear and not any(clear):
            same_text = not any(divergence(*pair) for pair in pairs)  # Then a parser made the difference.
            wrong = text_is_damaged(*replies) if self.check is CONTROL else same_text
        return Trial(wrong, control_wrong=self.outcome(f"alone{number}/") is not RIGHT)

    def trials(self) -> list[Trial]:
        trials = [Trial(wrong=True)]
        while len(self.replies(f"alone{len(trials)}/")) == len(self.steps):
            trials.append(self.trial(len(trials)))
        return trials


def tried(number: int) -> str:
    return f"try{number}/"


def cases(arm: ArmView, scenario: Scenario, check: Check) -> Iterator[Case]:
    steps = {step.id: step for step in scenario.steps}
    for step in steps.values():
        if check is EXPECTS and step.has_known_answer and Expectation.EXPECTED_TEXTS not in step.holds:
            yield Case(arm, check, f"expects/{step.id}", (step,))
        if check is CONTROL and step.control:
            yield Case(arm, check, f"control/{step.id}", (step, steps[step.control]))


def held(arm: ArmView, scenario: Scenario, prefix: str) -> Iterator[tuple[Reply, Outcome]]:
    """What each step's `holds` came to in one playing."""
    for step in scenario.steps:
        if step.holds and (reply := arm.reply(prefix + step.id)):
            other = arm.reply(prefix + step.compared_with) if step.compared_with else None
            yield from ((reply, holds(expectation, reply, step, other)) for expectation in step.holds)


def stored(arm: ArmView) -> Scenario:
    return msgspec.json.decode(arm.note("file"), type=Scenario)


def verbatim(settings: Settings) -> Settings:
    """Without all that they would add to an ask."""
    unset: dict[str, Any] = dict.fromkeys(("temperature", "top_p", "top_k", "reasoning_effort"))
    return replace(settings, profile="model", extra_body={}, chat_template_kwargs={}, **unset)


def _playings(scenario: Scenario) -> list[str]:
    return [FIRST, *(f"playing{number}/" for number in range(2, scenario.playings + 1))]


def _patience(scenario: Scenario) -> int:
    """A failure that is known to be rare is not let go as a slip after the usual few tries."""
    return min(max(USUAL_PATIENCE, scenario.playings), MOST_TRIES)


def _plainly_fails(arm: ArmView, scenario: Scenario, prefix: str) -> bool:
    rules = [rule for rule in all_rules() if rule.check.id == scenario.check]
    by_rule = [rule(reply) for rule in rules for reply in arm.replies(prefix)]
    by_step = [outcome for _, outcome in held(arm, scenario, prefix)]
    return any(isinstance(outcome, Wrong) for outcome in (*by_rule, *by_step))


async def collect(session: Session[Options]) -> None:
    scenario = _read(session.options)

    async def play_as(arm: Arm, prefix: str, seed_shift: int) -> None:
        async with session.uninterrupted():
            await arm.play(scenario.again(prefix, seed_shift, session.fresh(prefix)))

    async def send_try(arm: Arm, case: Case, number: int) -> None:
        await play_as(arm, tried(number), number)
        await case.send_alone(arm, number, session.fresh(number))

    async def play(arm: Arm) -> None:
        if scenario.verbatim:
            arm.settings = verbatim(arm.settings)
        playings = _playings(scenario)
        for seed_shift, prefix in enumerate(playings):
            await play_as(arm, prefix, seed_shift)
            if session.view.baseline is None and _plainly_fails(arm.view, scenario, prefix):
                break
        for check in (EXPECTS, CONTROL):
            for case in cases(arm.view, scenario, check):
                if isinstance(case.outcome(case.telling(playings)), Wrong):
                    send = partial(send_try, arm, case)
                    decided = await control.confirm(arm, case.key, send, case.trials, _patience(scenario))
                    if decided is Decision.CONFIRMED and session.view.baseline is None:
                        break  # In a comparison, the arms may fail at different steps.

    for arm in session.arms:
        arm.note("file", msgspec.json.encode(scenario).decode())
    await session.each_arm(play)


def judge(view: View[Options]) -> Iterator[Finding]:
    # Single exchanges, sent again one by one, would not show what the steps do to each other.
    again = replay_command(view.options.scenario, view.candidate.server, view.candidate.settings)
    scenario = stored(view.candidate)
    yield tally(view, PLAYED, _served)
    asked = [check for check in (EXPECTS, CONTROL) if any(cases(view.candidate, scenario, check))]
    findings = [tally(view, check, partial(_observe, check)) for check in asked]
    if any(step.holds for step in scenario.steps):
        findings.append(tally(view, HOLDS, _observe_holds))
    for finding in findings:
        yield replace(finding, reproduce=again) if finding.figures["failed"] else finding
    for arm in view.arms:
        if stored(arm).cold and (why := arm.not_cold(FIRST)):
            summary, advice = f"the cache was not reset: {why}", arm.dialect.cache_reset_advice
            yield Finding("scenario.cold", arm.name, Status.INCONCLUSIVE, summary, cause=advice)


def _served(arm: ArmView) -> Iterator[Observation]:
    scenario = stored(arm)
    steps = [step for step in scenario.steps if Expectation.REFUSAL not in step.holds]
    replies = (arm.reply(prefix + step.id) for prefix in _playings(scenario) for step in steps)
    for reply in filter(None, replies):
        outcome = finished(reply)
        if not isinstance(outcome, Wrong):
            outcome = Undecided(f"{reply.key} was refused ({reply.failure})") if reply.refused else RIGHT
        yield observed(reply, outcome)


def _observe_holds(arm: ArmView) -> Iterator[Observation]:
    scenario = stored(arm)
    for prefix in _playings(scenario):
        yield from (observed(reply, outcome) for reply, outcome in held(arm, scenario, prefix))


def _observe(check: Check, arm: ArmView) -> Iterator[Observation]:
    scenario = stored(arm)
    for case in cases(arm, scenario, check):
        playing = case.telling(_playings(scenario))
        outcome = case.outcome(playing)
        if isinstance(outcome, Wrong):
            trials, problem = case.trials(), f"in step {case.steps[0].id!r}, {outcome}"
            decided = control.decision(arm, case.key, trials, _patience(scenario))
            outcome = control.outcome_of(decided, problem, trials)
            if decided is Decision.NOT_REPEATED and isinstance(case.outcome(tried(1)), Wrong):
                outcome = Skipped("it recurs too seldom, at a near tie, or with no logprobs to rule one out")
        cited = [*case.replies(playing), *case.replies("alone1/")]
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
