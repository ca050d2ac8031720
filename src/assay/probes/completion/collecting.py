"""Sends the prompts to each arm, and sends again those whose replies look wrong."""

from collections import Counter
from functools import partial
from itertools import cycle

from assay.evidence.manifest import Prompt
from assay.oracles.rules.validity import invalid
from assay.probes.completion.code import syntax_error
from assay.probes.completion.prompts import GREEDY_PROMPT
from assay.probes.completion.selection import cases
from assay.probes.framework import Arm, ArmView, NoOptions, Session, send_controlled
from assay.probes.framework.prompts import prompt_request
from assay.probes.framework.session import each
from assay.records import Kind, Request

_GREEDY_REPEATS = 3
_FIRST_RETRIES = 4
_SUSPECTS_RETRIED = 6
_ALL_RETRIES = 24
_CODE_CASES_RETRIED = 2
# With the prompt's own seed, a second try would repeat a chance slip and seem to confirm it.
_FRESH_SEED = ("seed",)


def _request(
    session: Session[NoOptions],
    arm: Arm,
    key: str,
    prompt: Prompt,
    without: tuple[str, ...] = _FRESH_SEED,
    stream: bool = True,
) -> Request:
    tags = {"prompt": prompt.id, "language": prompt.language}
    return prompt_request(arm, prompt, without=without, seed=session.seed(key), tags=tags, stream=stream)


async def collect(session: Session[NoOptions]) -> None:
    listed = list(cases(session.prompts, session.settings))
    first_tries = {key for key, _ in listed[: len(session.prompts)]}
    for arm in session.arms:

        async def send(case: tuple[str, Prompt], arm: Arm = arm) -> None:
            key, prompt = case
            without = () if key in first_tries else _FRESH_SEED
            await arm.record(key, _request(session, arm, key, prompt, without))

        await each(listed, send, min(len(listed), session.settings.parallel))
        if not (session.settings.only or session.settings.unfinished):
            tokens = min(session.settings.max_tokens or 256, 256 if session.settings.thorough else 64)
            greedy = arm.chat(GREEDY_PROMPT, kind=Kind.CAPPED, max_tokens=tokens, temperature=0, seed=1)
            for repeat in range(_GREEDY_REPEATS):
                await arm.send(f"greedy/{repeat}", greedy)
    if session.baseline and session.candidate:
        await _confirm_in_pairs(session, listed)
    elif session.candidate and session.view.baseline:
        await _retry_unusable(session, session.candidate, listed)
    elif session.candidate:
        await _retry_code(session, session.candidate, listed)


def _problem(arm: ArmView, key: str) -> str | None:
    reply = arm.reply(key)
    return invalid(reply) or syntax_error(reply) if reply else None


async def _confirm_in_pairs(session: Session[NoOptions], listed: list[tuple[str, Prompt]]) -> None:
    """Gives both arms fresh seeds on the prompts that only the candidate failed."""
    baseline, candidate = session.view.arms

    def lost(key: str) -> bool:
        return bool(_problem(candidate, key)) and not _problem(baseline, key)

    first = await _retry(session, [prompt for key, prompt in listed if lost(key)])
    # Counted by prompt, so that chance slips on some do not hide a fault on another.
    losses = Counter(prompt.id for key, prompt in first if lost(key))
    if repeated := [prompt for _, prompt in first if losses[prompt.id] >= 2]:
        await _retry(session, repeated, range(len(first), _ALL_RETRIES))


async def _retry_unusable(session: Session[NoOptions], arm: Arm, listed: list[tuple[str, Prompt]]) -> None:
    """A saved baseline cannot be asked again, but the candidate can show that its failure was no slip."""

    def unusable(view: ArmView, key: str) -> bool:
        return bool((reply := view.reply(key)) and invalid(reply))

    baseline = session.view.arms[0]
    await _retry(session, [p for key, p in listed if unusable(arm.view, key) and not unusable(baseline, key)])


async def _retry(
    session: Session[NoOptions], suspects: list[Prompt], numbers: range | None = None
) -> list[tuple[str, Prompt]]:
    """Sends the suspects in turn to each live arm: by default, each at least twice."""
    if numbers is None:
        suspects = suspects[:_SUSPECTS_RETRIED]
        numbers = range(max(_FIRST_RETRIES, 2 * len(suspects)))
    retries = [(f"confirm/{number}", prompt) for number, prompt in zip(numbers, cycle(suspects))]
    for arm in session.arms:
        await arm.send_all((key, _request(session, arm, key, prompt)) for key, prompt in retries)
    return retries


async def _retry_code(session: Session[NoOptions], arm: Arm, listed: list[tuple[str, Prompt]]) -> None:
    """With no baseline, the control is the same request unstreamed."""
    broken = [
        (key, prompt) for key, prompt in listed if (reply := arm.view.reply(key)) and syntax_error(reply)
    ]
    for key, prompt in broken[:_CODE_CASES_RETRIED]:

        def again(attempt: int, stream: bool, key: str = key, prompt: Prompt = prompt) -> Request:
            return _request(
                session, arm, f"{key}~{attempt}", prompt, ("seed", "stream", "stream_options"), stream
            )

        await send_controlled(
            arm, key, partial(again, stream=True), partial(again, stream=False), syntax_error
        )
