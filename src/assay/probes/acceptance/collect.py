"""Sends replies that are easy to draft, one at a time, with the server's counters read between them."""

from functools import partial

from assay.oracles.schemas import closed_object, one_of
from assay.probes.framework import Arm, NoOptions, Session
from assay.probes.framework.thinking import quiet_mode
from assay.records import Ask, Format, Kind, Reply
from assay.traffic.corpus import passage

TYPICAL, SCHEMA, LONG = "typical/", "schema", "long/"
FORCED_LONG = "forced-long"
EASY_CODE = """def describe_stock(items):
    lines = []
    for name, count in sorted(items.items()):
        if count == 0:
            lines.append(f"{name}: sold out")
        elif count < 5:
            lines.append(f"{name}: only {count} left")
        else:
            lines.append(f"{name}: {count} in stock")
    total = sum(items.values())
    lines.append(f"total: {total}")
    return lines
"""
EASY_SENTENCE = (
    "The ferry leaves the north pier at seven, calls at both islands before noon, waits an hour for the tide "
    "to turn, and is back in the harbour by the time the lamps are lit along the sea wall."
)
_COPY = f"```python\n{EASY_CODE}```\n\nCopy the function above exactly, in one code block."
_DICTATION = f'Reply with exactly this JSON: {{"text": "{EASY_SENTENCE}"}}'
_ONLY_THE_SENTENCE = Format(closed_object(text=one_of(EASY_SENTENCE)))
_PROSE = ("Explain how bread rises, at length.", "Write a long letter to a friend about moving house.")
_TOKENS = 96
_SHORT_PROMPT_TOKENS, _LONG_PROMPT_TOKENS = 512, 8192
_COPIED_CHARACTERS = 120
_CHARACTERS_A_TOKEN = 4


def copied(reply: Reply) -> bool:
    text = reply.reasoning + reply.answer
    return any(
        source[start : start + _COPIED_CHARACTERS] in text
        for source in (EASY_CODE, EASY_SENTENCE)
        for start in range(0, len(source) - _COPIED_CHARACTERS, 10)
    )


async def collect(session: Session[NoOptions]) -> None:
    await session.each_arm(partial(_collect, session))


async def _collect(session: Session[NoOptions], arm: Arm) -> None:
    speculation = arm.server.speculation
    if speculation.enabled is False:
        return
    has_counters = (await arm.read_counters("counters/start")).count_drafts
    quiet = await quiet_mode(arm)

    async def send(key: str, ask: Ask, kind: Kind = Kind.TRIAL) -> Reply:
        ask = ask.but(max_tokens=_TOKENS, seed=session.seed(key))
        # The figure is of the user's own settings. Liveness needs copied text, which reasoning would delay.
        ask = ask if key.startswith(TYPICAL) else quiet.fit(arm, ask.but(temperature=0), _TOKENS)
        if not has_counters:
            return await arm.ask(key, ask, kind)
        async with session.uninterrupted():
            await arm.read_counters(f"counters/before/{key}")
            reply = await arm.ask(key, ask, kind)
            await arm.read_counters(f"counters/after/{key}")
        return reply

    for number in range(6 if session.settings.thorough else 2):
        reply = await send(f"{TYPICAL}code/{number}", Ask.chat(_COPY), Kind.CAPPED)
        if not (number or has_counters or speculation.enabled or arm.dialect.drafting(reply)):
            return
        await send(f"{TYPICAL}prose/{number}", Ask.chat(_PROSE[number % len(_PROSE)]), Kind.CAPPED)
    await send("short", Ask.chat(_COPY), Kind.CAPPED)
    await send(SCHEMA, Ask.chat(_DICTATION, format=_ONLY_THE_SENTENCE))

    window = min(one.server.context_tokens or 2 * _LONG_PROMPT_TOKENS for one in session.view.arms)
    reach = session.settings.options.get("context_tokens") or window
    tokens = min(_LONG_PROMPT_TOKENS, window - _SHORT_PROMPT_TOKENS, reach)
    while tokens >= _SHORT_PROMPT_TOKENS:
        filler = passage("prose", 0, _CHARACTERS_A_TOKEN * tokens)
        reply = await send(f"{LONG}{tokens}", Ask.chat(f"{filler}\n\n{_COPY}"))
        # A schema makes a weak model copy. Only a drafter that looks text up is sure to follow it.
        if reply.ok and not copied(reply) and arm.dialect.looks_up_drafts(speculation):
            await send(FORCED_LONG, Ask.chat(f"{filler}\n\n{_DICTATION}", format=_ONLY_THE_SENTENCE))
        if not reply.refused:
            return
        tokens //= 2  # The window is unknown, or this tokenizer makes more tokens of the text.
