"""Oracles that hold a reply to those of related asks. They need no skill from the model."""

import re
from dataclasses import replace

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Skipped, Wrong
from assay.oracles.equivalence import same_text, shared_length, trimmed, whole_text
from assay.oracles.near_ties import difference, diverges_clearly
from assay.probes.fuzz.playing import Oracle, Playing
from assay.records import Ask, Ending, Reply, excerpt
from assay.traffic.generator.abilities import has_control
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.dimensions import OPEN, RAW, without_neutral

SAME = Check(
    "fuzz.same",
    "forms that mean the same, behave the same",
    "One of the values that the failure needs takes another path through the server.",
)
VARIETY = Check(
    "fuzz.variety",
    "samples that share no seed differ",
    "The server gives such requests, or the choices of one, a constant seed.",
)
PROMPT_LENGTH = Check(
    "fuzz.prompt_length",
    "no length of prompt makes a reply collapse",
    "A kernel or a graph is chosen by the prompt's shape, and is the wrong one for a prompt.",
    speculation_cause="A prompt one token longer than a draft may be taken for a verification step.",
)
_TELLING_TOKENS = 12  # Shorter samples are often equal by chance.
_STUCK = re.compile(r"(.{1,12}?)\1{7,}", re.DOTALL)


def _same_tokens_differ(choice: Reply, control: Reply) -> Wrong | None:
    """What differs although the model wrote the same, so that no near tie explains it."""
    if choice.ending is Ending.LIMIT and (choice.ask.tools or control.ending is not Ending.LIMIT):
        return RIGHT  # Servers rightly differ on what to give of a call that is cut short.
    got, wanted = trimmed(whole_text(choice)), trimmed(whole_text(control))
    same_ids = bool(choice.token_ids) and choice.token_ids == control.token_ids
    as_many = choice.usage.completion_tokens == (control.usage.completion_tokens or 0) * choice.choices
    lost_tail = as_many and got != wanted and wanted.startswith(got) and wanted[len(got) :].isascii()
    if not (same_ids or lost_tail):
        return RIGHT
    if control.tool_calls or choice.tool_calls:
        return (
            difference(choice, control)
            if len(choice.tool_calls) == len(control.tool_calls)
            else (Wrong(f"{len(choice.tool_calls)} calls came, not {len(control.tool_calls)}"))
        )
    found = same_text(choice, control)
    return found and Wrong(found.replace("streamed ", "").replace("stream", "reply"), found.symptom)


def _follows_the_unsteered(playing: Playing, choice: Reply) -> bool:
    """Logprobs come before a penalty or a bias, so they cannot tell a near tie where one applies."""
    if "steering" not in without_neutral(playing.case):
        return False

    def unsteered(draft: Draft) -> Ask:
        case = {name: value for name, value in draft.control.case.items() if name != "steering"}
        return replace(draft, case=case).ask

    text, steered, bare = map(whole_text, (choice, playing.control(), playing.other("unsteered", unsteered)))
    return shared_length(text, bare) > shared_length(text, steered)


def _loses_logprobs(playing: Playing) -> bool:
    """Servers differ on whether they give any for calls, grammars and reasoning."""
    reply, ask = playing.reply, playing.reply.ask
    if not ask.logprobs or ask.tools or ask.format or reply.reasoning:
        return False
    lacked = any(choice.answer.strip() and not choice.logprobs for choice in reply.each_choice)
    return lacked and bool(playing.ranked().logprobs)


def behaves_the_same(playing: Playing) -> Outcome:
    reply, case = playing.reply, playing.case
    has_answer = reply.tags["answer"] is not None and not playing.arm.server.canary
    if not playing.is_greedy or without_neutral(case) == case or (has_answer and not has_control(case)):
        return NOT_APPLICABLE
    control = playing.control()
    if not control.ok:
        return Skipped(control.failure)
    if _loses_logprobs(playing):
        return Wrong("it has no logprobs, and the plain request has", "logprobs")
    own, plain, prompts = (
        reply.usage.prompt_tokens,
        control.usage.prompt_tokens,
        reply.ask.extra.get("prompt"),
    )
    # Servers differ on whether usage counts all the prompts of a list.
    if own and plain and not prompts and own not in (plain, plain * reply.choices):
        return Wrong(f"the prompt has {own} tokens, and {plain} in the plain request", "prompt")
    for choice in reply.each_choice[: max(reply.choices // (len(prompts) if prompts else 1), 1)]:
        if certain := _same_tokens_differ(choice, control):
            return Wrong(f"from the tokens of the plain request, {certain}", certain.symptom)
        differs = difference(choice, control)
        if differs and _follows_the_unsteered(playing, choice):
            return Wrong(f"{differs}: it goes on as it does with no penalty or bias", "unsteered")
        if differs and diverges_clearly(playing.ranked(), choice, dictated=False):
            return Wrong(f"{differs} as in the plain request, and at no near tie", "tokens")
        if differs:
            return Skipped("it leaves the plain request at a near tie, or with no logprobs to rule one out")
    return RIGHT


def _plain_requests_differ(playing: Playing) -> bool:
    control, again = playing.control(), playing.ranked()
    if not again.ok:
        return not control.ok
    other_prompt = again.usage.prompt_tokens != control.usage.prompt_tokens
    return other_prompt or diverges_clearly(again, control, dictated=False)


def _are_one_sample(*replies: Reply) -> bool:
    tokens = (replies[0].usage.completion_tokens or 0) // max(replies[0].choices, 1)
    return tokens >= _TELLING_TOKENS and len({reply.text for reply in replies}) == 1


def samples_vary(playing: Playing) -> Outcome:
    reply = playing.reply
    if playing.is_greedy or playing.task not in (OPEN, RAW) or not reply.text.strip():
        return NOT_APPLICABLE
    if reply.choices > 1 and _are_one_sample(*reply.each_choice):
        return Wrong(f"all {reply.choices} sampled choices are {excerpt(reply.text.strip(), 40)}", "choices")
    if reply.ask.seed is not None or playing.case["sampling"] != "unseeded":
        return RIGHT if reply.choices > 1 else NOT_APPLICABLE
    if _are_one_sample(reply, playing.other("again", lambda draft: draft.ask)):
        return Wrong(f"two samples with no seed are both {excerpt(reply.text.strip(), 40)}", "unseeded")
    return RIGHT


def _seeds_do_not_vary(playing: Playing) -> bool:
    return _are_one_sample(playing.control(1), playing.control(2))


def _is_stuck(reply: Reply) -> bool:
    return any(
        _STUCK.fullmatch(choice.text) or _STUCK.fullmatch(f" {choice.text}") for choice in reply.each_choice
    )


def length_is_not_special(playing: Playing) -> Outcome:
    reply = playing.reply
    if "prompt_tokens" not in playing.case or reply.ask.echo or "limit" in playing.case:
        return NOT_APPLICABLE
    if _is_stuck(reply):
        return Wrong(f"a prompt of {playing.case['prompt_tokens']} tokens gets {excerpt(reply.text, 40)}")
    return RIGHT


def _longer_is_stuck(playing: Playing) -> bool:
    longer = playing.other("longer", lambda draft: draft.control.ask.but(prompt=draft.prompt(more_tokens=1)))
    return not longer.ok or _is_stuck(longer)


ORACLES = (
    Oracle(PROMPT_LENGTH, length_is_not_special, _longer_is_stuck),
    Oracle(VARIETY, samples_vary, _seeds_do_not_vary),
    Oracle(SAME, behaves_the_same, _plain_requests_differ),
)
