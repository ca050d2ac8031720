"""Cuts the text into segments and has each arm score them, with `echo` and `logprobs`."""

from assay.probes.framework import Arm, ArmView, Session
from assay.probes.perplexity.options import Options, own_file
from assay.settings import Settings
from assay.suites import wikitext

ECHO, PLAIN, SEGMENT, REPEAT = "echo", "plain", "segment/", "repeat/"
_PILOT_TEXT = "The kettle boiled twice before anyone remembered the tea."
REPEATED_SEGMENTS = 2
_CHARACTERS_A_TOKEN = (2, 8)  # a low guess and a high one


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    return (options.segments + REPEATED_SEGMENTS) * options.segment_tokens, options.segments


def prompts(arm: ArmView) -> list[str | list[int]]:
    replies = (arm.reply(key) for key in sorted(arm.keys(SEGMENT)))
    return [reply.ask.prompt or "" for reply in replies if reply]


async def _cut(arm: Arm, text: str, count: int, length: int) -> list[str | list[int]]:
    """Consecutive segments: of ids, each with the model's start token, or of text without a tokenizer."""
    low, high = _CHARACTERS_A_TOKEN
    ids = await arm.tokenize("text", text[: count * length * high])
    if not ids:
        size = min(length * low, len(text) // count)
        return [text[number * size : (number + 1) * size] for number in range(count)]
    scoring = arm.dialect.scoring
    plain = await arm.tokenize(PLAIN, _PILOT_TEXT) or []
    marked = scoring.tokenized(await arm.send("marked", scoring.tokenize(arm, _PILOT_TEXT))) or []
    start = marked[:1] if marked[1 : len(plain) + 1] == plain else []
    size = max(2, min(length - len(start), len(ids) // count))
    return [start + ids[at : at + size] for at in range(0, min(count * size, len(ids) - 1), size)]


async def collect(session: Session[Options]) -> None:
    options, text = session.options, wikitext.read(own_file(session.settings, session.options))
    windows = (
        arm.server.context_tokens for name, arm in session.view.by_name.items() if "sibling" not in name
    )
    length = min([options.segment_tokens, *(window - 2 for window in windows if window)])
    if length < options.segment_tokens:
        session.say(f"Perplexity segments are cut to {length:,} tokens, to fit the smallest context window.")
    arms = []
    for arm in filter(None, (session.candidate, session.baseline, session.reference)):
        await arm.rescore_prompt(ECHO, _PILOT_TEXT)
        if arm.view.prompt_logprobs(ECHO):
            await arm.tokenize(PLAIN, _PILOT_TEXT)
            arms.append(arm)
    if not arms:
        return
    # All arms score the very same ids: those of a saved run if there is one, else the first arm's.
    saved = (prompts(arm) for arm in session.view.by_name.values() if arm.saved)
    segments = next(filter(None, saved), None) or await _cut(arms[0], text, options.segments, length)
    # One at a time, since a segment's logits fill gigabytes; and arms in step, so that a cut run pairs.
    for number, segment in enumerate(segments):
        for arm in arms:
            await arm.rescore_prompt(f"{SEGMENT}{number:04d}", segment)
            if number < REPEATED_SEGMENTS:
                await arm.rescore_prompt(f"{REPEAT}{number:04d}", segment)
