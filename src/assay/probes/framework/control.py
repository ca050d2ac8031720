"""Sends the tries that confirm a suspicion, and pays for them from the run's false-alarm budget.

A control is the same request without what is under test: cold, alone or unstreamed.
"""

from collections.abc import Awaitable, Callable, Sequence
from itertools import count

from assay.oracles import confirmation, format_1
from assay.oracles.checks import Observation, Outcome, Skipped, Undecided, observation_of
from assay.oracles.checks import Wrong as WrongOutcome
from assay.oracles.confirmation import MOST_TRIES, USUAL_PATIENCE, Decision, Trial
from assay.probes.framework.session import Arm
from assay.probes.framework.view import CONFIRMATION_SHARE, ArmView
from assay.records import Reply, Request

Wrong = Callable[[Reply], str | None]
_ALPHA = "~alpha/"  # a note: what the suspect with this key drew from the budget


async def confirm(
    arm: Arm,
    key: str,
    send_try: Callable[[int], Awaitable[object]],
    trials: Callable[[], Sequence[Trial]],
    patience: int = USUAL_PATIENCE,
) -> Decision:
    """Calls `send_try(1)`, `send_try(2)`... until the suspect `key` is decided.

    `trials` reads the suspect's own trial and then each try so far, but for those that show nothing.
    Tries must be independent: each needs its own seed, and at temperature 0 its own content.
    """
    if arm.view.note(_ALPHA + key) is None:
        place = len(arm.view.note_keys(_ALPHA)) + 1
        # The shares 1/2, 1/6, 1/12... add up to 1, however many suspects there are.
        arm.note(_ALPHA + key, arm.alpha * CONFIRMATION_SHARE / (place * (place + 1)))
    for number in range(1, 2 * MOST_TRIES + 1):
        await send_try(number)
        if (decided := decision(arm.view, key, trials(), patience)) is not Decision.PENDING:
            return decided
    return Decision.PENDING


def decision(arm: ArmView, key: str, trials: Sequence[Trial], patience: int = USUAL_PATIENCE) -> Decision:
    """What `confirm` came to, from the run folder alone."""
    if (alpha := arm.note(_ALPHA + key)) is not None:
        return confirmation.decide(trials, alpha, patience)
    return format_1.decide(trials) if arm.format == 1 else Decision.PENDING


def was_retried(arm: ArmView, key: str) -> bool:
    """Whether `send_controlled` set out to confirm this suspect."""
    return arm.note(_ALPHA + key) is not None or arm.exchange(f"{key}~control1") is not None


def outcome_of(decided: Decision, problem: str, trials: Sequence[Trial]) -> Outcome:
    """Words a decision on a suspect that showed `problem`, which may be a `Wrong` with its symptom."""
    failed = f"{sum(trial.wrong for trial in trials[1:])} of {len(trials) - 1} fresh tries"
    if all(trial.slip_chance is None for trial in trials):
        failed += f", and {sum(trial.control_wrong for trial in trials) or 'none'} of their controls"
    first = problem if isinstance(problem, WrongOutcome) else WrongOutcome(problem)
    outcomes: dict[Decision, Outcome] = {
        Decision.CONFIRMED: WrongOutcome(f"{problem}; so did {failed}", first.symptom, first.cause),
        Decision.CONTROL_FAILS: Skipped("beyond the model: its control fails too"),
        Decision.NOT_REPEATED: Skipped("a slip that fresh tries did not repeat"),
        Decision.SUSPICIOUS: Undecided(f"{problem}; so did {failed}, too few to be sure"),
        Decision.PENDING: Undecided(f"{problem}; its retries were not all sent"),
    }
    return outcomes[decided]


async def send_controlled(
    arm: Arm, key: str, case: Callable[[int], Request], control: Callable[[int], Request], wrong: Wrong
) -> None:
    """Sends `case(0)`, and only if it is wrong, pairs of `control(i)` and `case(i)` until that is decided."""

    async def send_try(number: int) -> None:
        await arm.send(f"{key}~control{number}", control(number))
        await arm.send(f"{key}~try{number}", case(number))

    first = await arm.send(key, case(0))
    if first.ok and wrong(first):
        await confirm(arm, key, send_try, lambda: _trials(arm.view, key, wrong))


def controlled(arm: ArmView, key: str, wrong: Wrong) -> Observation:
    """Judges what `send_controlled` sent."""
    first = arm.reply(key)
    if first is None or not first.ok:
        return Observation(key, (first.id,) if first else (), skipped=first.failure if first else "not sent")
    problem = wrong(first)
    if not problem:
        return Observation(key, (first.id,))
    trials = _trials(arm, key, wrong)
    last_control = arm.reply(f"{key}~control{len(trials) - 1}")
    cited = (first.id, last_control.id) if last_control else (first.id,)
    return observation_of(key, cited, outcome_of(decision(arm, key, trials), problem, trials))


def _trials(arm: ArmView, key: str, wrong: Wrong) -> list[Trial]:
    trials = [Trial(wrong=True)]
    for number in count(1):
        control, retry = arm.reply(f"{key}~control{number}"), arm.reply(f"{key}~try{number}")
        if control is None or retry is None:
            break
        trials.append(Trial(bool(retry.ok and wrong(retry)), not control.ok or bool(wrong(control))))
    return trials
