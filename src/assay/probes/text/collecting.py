"""Puts the same prompts to both arms, round by round, until the test is decided or its replies run out."""

import itertools
from collections.abc import Iterator

from assay.probes.framework import Arm, ArmView, Session, Step
from assay.probes.framework.refusals import refuses_fields
from assay.probes.framework.session import each
from assay.probes.framework.thinking import quiet_mode
from assay.probes.text.options import Options, most_replies
from assay.probes.text.prompts import PROMPTS, REPLY_TOKENS
from assay.probes.text.standing_in import are_scored_alike, is_only_standing_in, try_scoring
from assay.probes.text.trial import Trial, key_of, prompt_of, samples_of
from assay.records import Ask
from assay.stats.text_test import ROUND_PAIRS

_LEAST_TEMPERATURE = 0.5  # Under this, rounding decides more and more of a reply.
_TOKENS_AFTER_A_SWITCH = 32  # With reasoning switched off, a model may still write an empty block.
_THINKING_TOKENS, _LEAST_THOUGHTFUL_REPLIES = 100_000, 128  # what an arm may spend on reasoning, by default


async def collect(session: Session[Options]) -> None:
    view = session.view
    saved = next((arm for arm in view.arms if arm.saved), None)
    if not session.arms or (saved and not samples_of(saved)):
        return
    standing_in = is_only_standing_in(view)
    if standing_in and not await _is_needed(session):
        return
    limit = _token_limit(session, saved)
    forms = {arm.name: await _form(session, arm, limit) for arm in session.arms}
    most = _most_replies(session, saved, forms)
    if standing_in:
        session.say(f"These arms can be compared only by their text: up to {most:,} short replies from each.")
    trial = (
        Trial(view.baseline, view.candidate, view.alpha, session.options.margin) if view.baseline else None
    )
    sent = 0
    for prompts in _rounds(trial, saved, most):
        await _play(session, forms, list(enumerate(prompts[: most - sent], sent)))
        sent += len(prompts)
        if trial:
            trial.catch_up(sent)
        if sent >= most or (trial.is_decided if trial else _refuses_all(view.candidate, sent)):
            return


async def _is_needed(session: Session[Options]) -> bool:
    manifest = session.view.manifest
    if not (session.baseline and session.candidate) or manifest.varied:
        return False  # Arms that are asked in different ways are meant to differ.
    if session.options.margin is not None and "distribution" not in manifest.probes:
        return True
    await session.each_arm(try_scoring)
    return not are_scored_alike(session.baseline.view, session.candidate.view)


def _token_limit(session: Session[Options], saved: ArmView | None) -> int:
    """The same on both arms, so that their replies are cut alike."""
    servers = [arm.server for arm in session.view.arms]
    usual = _TOKENS_AFTER_A_SWITCH if any(server.thinking_tokens for server in servers) else REPLY_TOKENS
    first = saved.reply(key_of(0)) if saved else None
    theirs = min(first.ask.token_limit or 0, _TOKENS_AFTER_A_SWITCH) if first else 0
    return max(usual, theirs, *(server.least_output_tokens for server in servers))


async def _form(session: Session[Options], arm: Arm, limit: int) -> Ask:
    """All of an ask but its prompt and seed. Not every API has the filters, so only the user's are kept."""
    settings, ask = arm.settings, Ask.chat(PROMPTS[0], stream=False)
    temperature = settings.sampling.get("temperature")
    is_fixed = any(other.server.fixed_temperature for other in session.view.arms)
    if temperature is not None and (temperature < _LEAST_TEMPERATURE or is_fixed):
        ask = ask.but(temperature=1.0)
    if settings.profile != "model":
        ask = ask.but(top_p=settings.top_p or 1.0, top_k=settings.top_k or 0)
    ask = (await quiet_mode(arm)).fit(arm, ask, limit)
    # A server may take top-k, and yet not the number that turns it off elsewhere.
    if ask.top_k == 0 and refuses_fields(await arm.ask("form", ask, tags={"may_repeat": True})):
        return ask.but(extra={"top_k": None})
    return ask


def _most_replies(session: Session[Options], saved: ArmView | None, forms: dict[str, Ask]) -> int:
    options = session.options
    if saved:
        return min(samples_of(saved), options.text_replies or samples_of(saved))
    thinking = [arm.server.thinking_tokens for arm in session.arms if forms[arm.name].thinking is not False]
    most = most_replies(session.settings, options)
    if options.text_replies or not any(thinking):
        return most
    return min(most, max(_THINKING_TOKENS // max(thinking), _LEAST_THOUGHTFUL_REPLIES))


def _rounds(trial: Trial | None, saved: ArmView | None, most: int) -> Iterator[list[int]]:
    """A margin is about all the prompts, so it takes them evenly. A saved arm has already had its own."""
    if trial and not saved:
        return trial.test.rounds(evenly=trial.margin is not None)
    prompts: Iterator[int] = itertools.cycle(range(len(PROMPTS)))
    if saved:
        prompts = map(prompt_of, filter(None, (saved.reply(key_of(turn)) for turn in range(most))))
    return iter(lambda: list(itertools.islice(prompts, ROUND_PAIRS)), [])


async def _play(session: Session[Options], forms: dict[str, Ask], turns: list[tuple[int, int]]) -> None:
    """No two requests share a seed, on either arm or in any run: the test needs independent replies."""

    def step(arm: Arm, turn: int, prompt: int) -> Step:
        seed = session.fresh(arm.name, turn) % (2**31 - 1)
        ask = forms[arm.name].but(turns=Ask.chat(PROMPTS[prompt]).turns, seed=seed)
        return Step(key_of(turn), ask, tags={"prompt": prompt, "may_repeat": True}, evidence=False)

    await each(session.arms, lambda arm: arm.play(step(arm, *turn) for turn in turns), len(session.arms))


def _refuses_all(arm: ArmView, sent: int) -> bool:
    replies = (arm.reply(key_of(turn)) for turn in range(sent - ROUND_PAIRS, sent))
    return not any(reply and reply.ok for reply in replies)
