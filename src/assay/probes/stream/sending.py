"""Dictated texts, one request at a time: a batch would change the numerics, and with them greedy text."""

from assay.oracles.schemas import closed_object, one_of
from assay.probes.framework import Arm, NoOptions, Session
from assay.probes.framework.stream_pairs import StreamPairs
from assay.probes.framework.thinking import quiet_mode, thinking_mode
from assay.probes.stream.stops import SHORT_TEXT, send_stops, unmet_stop
from assay.records import Ask, Format, Kind, Turn
from assay.scenarios import Step

# Distinct words that stand in the prompt, so that every kind of drafter gets long drafts accepted.
_WORDS = (
    "river stone market winter garden silver window basket candle forest marble island pepper tunnel velvet"
)
_AWKWARD = {
    "tail": "if a < b, then </b> and <tool come before <",
    "unicode": "café  naïve — 你好 🙂🙂 ñ\n\n  two spaces\tand a tab",
}
# A grammar makes even a weak model write characters that span tokens, and a run of possible tags.
_FORCED = Format(closed_object(t=one_of("🙂 界 < < < < < <")))
# A plain continuation needs no template, no reasoning and no obedience.
_PLAIN = Ask(prompt=f"{_WORDS}\n{_WORDS}\nriver", max_tokens=20, seed=1, temperature=0)
_ANSWER_TOKENS, _SHORT_ANSWER_TOKENS, _SMALL_LIMIT = 40, 24, 4


async def collect(session: Session[NoOptions]) -> None:
    await session.each_arm(lambda arm: _collect(arm, offsets=12 if session.settings.thorough else 6))


def _dictation(text: str) -> Ask:
    return Ask.chat(f"Repeat this text exactly, and write nothing else:\n\n{text}", seed=1, temperature=0)


async def _collect(arm: Arm, offsets: int) -> None:
    quiet, pairs = await quiet_mode(arm), StreamPairs(arm)
    continued = await pairs.send("text/plain", _PLAIN)
    await send_stops(arm, "plain", _PLAIN, continued, offsets)
    words = quiet.fit(arm, _dictation(_WORDS), _ANSWER_TOKENS)
    dictated = await pairs.send("text/words", words)
    for limit in range(1, offsets + 2):
        await pairs.send(f"text/cut/{limit}", words.but(max_tokens=limit))
    # No other prompt comes between a reply and its stops: another state of the cache may flip a near tie.
    await send_stops(arm, "chat", words, dictated, 2 if quiet.thinks and continued.ok else offsets)
    for name, text in _AWKWARD.items():
        await pairs.send(f"text/{name}", quiet.fit(arm, _dictation(text), _ANSWER_TOKENS))
    forced = Ask.chat("Reply in JSON.", seed=1, format=_FORCED, temperature=0)
    await pairs.send("text/forced", quiet.fit(arm, forced, _ANSWER_TOKENS))
    if continued.ok:
        await arm.tokenize("count", continued.content)
    if continued.ok and continued.answer.strip():
        await pairs.send("text/held", _PLAIN.but(stop=unmet_stop(continued)))
    await _send_extensions(arm, words)
    thinking = await thinking_mode(arm)
    if thinking and not quiet.thinks:
        await pairs.send("text/thought", thinking.fit(arm, _dictation(_AWKWARD["tail"]), _ANSWER_TOKENS))
    # The same turn stands in the history, so a drafter proposes the EOS and what followed it.
    short = _dictation(SHORT_TEXT)
    turns = (*short.turns, Turn("assistant", SHORT_TEXT), *short.turns)
    await arm.ask(
        "eos", quiet.fit(arm, short.but(turns=turns, keep_special_tokens=True), _SHORT_ANSWER_TOKENS)
    )


async def _send_extensions(arm: Arm, words: Ask) -> None:
    await arm.ask("choices", words.but(choices=2, max_tokens=_SMALL_LIMIT, temperature=1))
    # Assay hangs up on a server that ignores the limit, and that is no failure to finish.
    ask = words.but(max_tokens=None, max_completion_tokens=_SMALL_LIMIT)
    await arm.play([Step("new-limit", ask, Kind.CONTROL, cancel_after_tokens=8 * _SMALL_LIMIT)])
