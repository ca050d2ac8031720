"""Streamed text equals whole text, and stops and length limits hold at every offset in a draft."""

from collections.abc import Iterator
from functools import partial

from assay.probes.framework import Arm, ArmView, Check, NoOptions, Observation, Probe, Session, View, tally
from assay.probes.framework.refusals import untested
from assay.probes.framework.schemas import closed_object, one_of, response_format
from assay.probes.framework.symptoms import text_symptom
from assay.probes.framework.thinking import quiet_mode, thinking_mode
from assay.probes.framework.twins import Twins, observe_twins, pairs
from assay.probes.stream import fields, stops, texts
from assay.records import Finding

TEXT = Check(
    "stream.text",
    "streamed text equals the whole reply",
    "The streaming path loses or repeats text: at a tag, or in a tail that was held back and never "
    "released. Check the parsers and any proxy.",
    speculation_cause="It may also mishandle a step that holds several tokens.",
)


async def collect(session: Session[NoOptions]) -> None:
    for arm in session.arms:
        await _collect(arm, offsets=12 if session.settings.thorough else 6)


async def _collect(arm: Arm, offsets: int) -> None:
    """One request at a time: a batch would change the numerics, and with them greedy text."""
    quiet, thinking, twins = await quiet_mode(arm), await thinking_mode(arm), Twins(arm)
    words, plain = texts.chat(arm, quiet, texts.dictate(texts.WORDS)), texts.continuation(arm)
    spoken, continued = await twins.send("text/words", words), await twins.send("text/plain", plain)
    for name, text in texts.AWKWARD.items():
        await twins.send(f"text/{name}", texts.chat(arm, quiet, texts.dictate(text)))
    # A grammar makes even a weak model write characters that span tokens, and a run of possible tags.
    forced = response_format(closed_object(t=one_of("🙂 界 < < < < < <")))
    await twins.send("text/forced", partial(texts.chat(arm, quiet, "Reply in JSON."), response_format=forced))
    if continued.ok and continued.answer.strip():
        await twins.send("text/held", partial(plain, stop=[continued.answer.rstrip()[-3:] + "§"]))
    if thinking and not quiet.thinks:
        await twins.send("text/thought", texts.chat(arm, thinking, texts.dictate(texts.AWKWARD["tail"])))
    for limit in range(1, offsets + 2):
        await twins.send(f"text/cut/{limit}", partial(words, max_tokens=limit))
    await stops.send_stops(arm, "plain", plain, continued, offsets)
    await stops.send_stops(arm, "chat", words, spoken, 2 if quiet.thinks and continued.ok else offsets)
    await stops.send_end_of_turn(arm, quiet)
    await fields.send_fields(arm, words, continued)


def _text(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, "text/"):
        seen = observe_twins(arm, streamed, whole)
        if seen.problem or seen.skipped or whole.reasoning_field or whole.content:
            yield seen._replace(symptom=text_symptom(streamed, whole))


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    yield from untested(view)
    yield tally(view, TEXT, _text)
    yield tally(view, stops.STOP, stops.observe_stops)
    yield tally(view, fields.LIMIT, fields.observe_limits, fields.limit_claim(view.candidate))
    yield tally(view, fields.USAGE, fields.observe_usage, fields.usage_claim(view.candidate))
    yield tally(view, fields.CHOICES, fields.observe_choices)
    yield tally(view, fields.NEW_LIMIT, fields.observe_new_limit)
    yield tally(view, fields.ENVELOPE, fields.observe_envelope)


PROBE = Probe(name="stream", collect=collect, judge=judge, options=NoOptions, order=43, weight=0.25)
