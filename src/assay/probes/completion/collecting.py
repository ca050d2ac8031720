"""Sends the prompts to each arm, and fresh tries of those whose replies look wrong."""

from functools import partial
from itertools import cycle, islice

from assay.evidence.manifest import Prompt
from assay.oracles.confirmation import Decision
from assay.oracles.rules.validity import invalid
from assay.probes.completion import suspects
from assay.probes.completion.code import syntax_error
from assay.probes.completion.prompts import GREEDY_PROMPT
from assay.probes.completion.selection import cases
from assay.probes.framework import Arm, ArmView, NoOptions, Session, Step, send_controlled
from assay.probes.framework.control import confirm
from assay.probes.framework.sweep import RETRY
from assay.promptfiles.asks import SEED, SEED_AND_STREAMING, prompt_ask
from assay.records import Ask, Kind, Request

Cases = dict[str, Prompt]  # by key
_GREEDY_REPEATS = 3
_GREEDY_TOKENS, _THOROUGH_GREEDY_TOKENS = 64, 256
_SUSPECTS_RETRIED = 6
_CODE_SUSPECTS_RETRIED = 2
_LEAST_RETRIES = 4  # beside a saved baseline


def _step(
    session: Session[NoOptions],
    arm: Arm,
    key: str,
    prompt: Prompt,
    without: tuple[str, ...],
    stream: bool = True,
) -> Step:
    ask = prompt_ask(prompt, arm.settings, Ask(seed=session.seed(key), stream=stream), without)
    language = None if arm.server.canary else prompt.language
    tags = {"prompt": prompt.id, "language": language, RETRY: "~" in key}
    return Step(key, ask, Kind.NATURAL, tags)


async def collect(session: Session[NoOptions]) -> None:
    listed = dict(cases(session.prompts, session.settings))
    await session.each_arm(partial(_send_prompts, session, listed))
    if session.baseline and session.candidate:
        await _confirm_against_baseline(session, session.baseline, session.candidate, listed)
    elif session.candidate and session.view.baseline:
        await _retry_unusable(session, session.candidate, session.view.baseline, listed)
    elif session.candidate:
        await _confirm_broken_code(session, session.candidate, listed)


async def _send_prompts(session: Session[NoOptions], listed: Cases, arm: Arm) -> None:
    settings = session.settings
    # With the prompt's own seed, a second copy would repeat a chance slip and seem to confirm it.
    await arm.play(
        _step(session, arm, key, prompt, () if place < len(session.prompts) else SEED)
        for place, (key, prompt) in enumerate(listed.items())
    )
    if not (settings.only or settings.unfinished):
        tokens = _THOROUGH_GREEDY_TOKENS if settings.thorough else _GREEDY_TOKENS
        ask = Ask.chat(
            GREEDY_PROMPT, max_tokens=min(tokens, settings.max_tokens or tokens), temperature=0, seed=1
        )
        await arm.play([Step(f"greedy/{n}", ask, Kind.CAPPED) for n in range(_GREEDY_REPEATS)], concurrency=1)


async def _confirm_against_baseline(
    session: Session[NoOptions], baseline: Arm, candidate: Arm, listed: Cases
) -> None:
    """The baseline is the control of a prompt that only the candidate failed."""

    async def send_try(key: str, number: int) -> None:
        for arm in (baseline, candidate):
            await arm.play([_step(session, arm, f"{key}~{number}", listed[key], SEED)])

    for suspect in islice(suspects.find(baseline.view, candidate.view, listed), _SUSPECTS_RETRIED):
        trials = partial(suspects.trials, baseline.view, candidate.view, suspect)
        if (
            await confirm(candidate, suspect.key, partial(send_try, suspect.key), trials)
            is Decision.CONFIRMED
        ):
            return


async def _retry_unusable(session: Session[NoOptions], arm: Arm, saved: ArmView, listed: Cases) -> None:
    """A saved baseline cannot be asked again, but the candidate can show that its failure was no slip."""

    def unusable(view: ArmView, key: str) -> bool:
        reply = view.reply(key)
        return reply is not None and invalid(reply) is not None

    lost = [listed[key] for key in listed if unusable(arm.view, key) and not unusable(saved, key)]
    prompts = lost[:_SUSPECTS_RETRIED]
    retries = islice(cycle(prompts), max(_LEAST_RETRIES, 2 * len(prompts)))
    await arm.play(_step(session, arm, f"confirm/{n}", prompt, SEED) for n, prompt in enumerate(retries))


async def _confirm_broken_code(session: Session[NoOptions], arm: Arm, listed: Cases) -> None:
    """With no baseline, the control is the same request unstreamed."""

    def again(key: str, stream: bool, number: int) -> Request:
        step = _step(session, arm, f"{key}~{number}", listed[key], SEED_AND_STREAMING, stream)
        return arm.request(step.ask, kind=step.kind, tags=step.tags)

    broken = (
        reply.key for reply in arm.view.replies("prompt/") if reply.key in listed and syntax_error(reply)
    )
    for key in sorted(broken)[:_CODE_SUSPECTS_RETRIED]:
        await send_controlled(arm, key, partial(again, key, True), partial(again, key, False), syntax_error)
