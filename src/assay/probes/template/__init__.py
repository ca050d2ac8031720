"""The prompt that the model really gets: its start, its history, and the reasoning controls asked for."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from textwrap import shorten
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from assay.client.reply import ids_sha256, text_sha256
from assay.probes.framework import Arm, ArmView, Check, Observation, Probe, Session, View, tally
from assay.probes.framework.refusals import untested
from assay.probes.framework.symptoms import right_keys
from assay.probes.template import bos, controls, conversations, history, reference
from assay.probes.template.conversations import Messages
from assay.probes.template.sight import QUESTION, Sight, look, one_token, seen
from assay.records import Finding, Status, excerpt
from assay.settings import Role, Settings, flag


class Options(Struct, frozen=True):
    tokenizer: Annotated[
        str | None,
        flag("Model folder, GGUF or hub name whose template gives the right prompt.", "MODEL", Role.SETS_UP),
    ] = None


Expect = Callable[[dict[str, Any]], Any]


def _expectation(options: Options) -> Expect | None:
    if not options.tokenizer:
        return None
    from assay.probes.template.renderer import Renderer

    return Renderer(options.tokenizer).expect


def preflight(settings: Settings, options: Options) -> None:
    if expect := _expectation(options):
        expect({"messages": conversations.question()})


async def collect(session: Session[Options]) -> None:
    expect = _expectation(session.options)
    for arm in session.arms:
        await _collect_from(arm, expect)


async def _collect_from(arm: Arm, expect: Expect | None) -> None:
    async def show(key: str, messages: Messages, fields: dict[str, Any]) -> Sight:
        request = one_token(arm, messages, **fields)
        if expect and arm.view.note(key) is None:
            arm.note(key, expect(request.body or {}))
        return await look(arm, key, request, count=key in reference.COMPARED)

    question, tools = await show(QUESTION, conversations.question(), {}), {"tools": conversations.TOOLS}
    await bos.collect(arm, question)
    await history.collect(arm, lambda key, chat, offer: show(key, chat, tools if offer else {}), question)
    await controls.collect(arm.settings, show)


def judge(view: View[Options]) -> Iterator[Finding]:
    yield from untested(view)
    yield _record(view.candidate, view.baseline)
    yield _finding(view, bos.SINGLE, bos.observe)
    yield _finding(view, history.KEPT, lambda arm: history.observe(arm, view.baseline))
    if view.candidate.note(QUESTION) is not None:
        yield _finding(view, reference.MATCHES, reference.observe)
    if controls.asked(view.candidate.settings):
        yield _finding(view, controls.EFFECTIVE, controls.observe)
    yield from bos.completions_differ(view.candidate)


def _finding(
    view: View[Options], check: Check, observe: Callable[[ArmView], Iterable[Observation]]
) -> Finding:
    """Rendering is not random, so a pass states what was visible instead of a failure rate."""
    finding, own = tally(view, check, observe), list(observe(view.candidate))
    sight, summary = seen(view.candidate, QUESTION), finding.summary
    figures = {name: value for name, value in finding.figures.items() if name != "smallest_rate_seen"}
    figures["seen_by"] = "prompt text" if sight.text else "token ids" if sight.ids else "token counts"
    if finding.status is Status.PASS:
        claim = _claim(check, right_keys(own), sight)
        summary = f"{claim}: {figures['cases']} of {figures['cases']}, by {figures['seen_by']}"
        if reasons := [each.skipped for each in own if each.skipped]:
            summary += f"; {len(reasons)} skipped: {shorten(reasons[0], 90, placeholder='…')}"
    elif finding.status is Status.FAIL and check is not reference.MATCHES:
        others = dict.fromkeys(each.problem for each in own if each.problem and each.problem not in summary)
        summary = "; ".join([summary, *islice(others, 2)])
    return msgspec.structs.replace(finding, summary=summary, figures=figures)


def _claim(check: Check, keys: list[str], sight: Sight) -> str:
    """What the cases under `keys` showed, which may be less than the check expects."""
    if check is history.KEPT:
        return history.claim(keys, as_text=bool(sight.text))
    if check is controls.EFFECTIVE:
        return controls.claim(keys)
    if check is reference.MATCHES and not (sight.text or sight.ids):
        return "the server's prompt is as long as the reference rendering"
    return check.expected


def _record(arm: ArmView, baseline: ArmView | None) -> Finding:
    sight, wanted = seen(arm, QUESTION), reference.expected(arm, QUESTION)
    figures: dict[str, Any] = {
        "prompt_sha256": text_sha256(sight.text) if sight.text else None,
        "prompt_ids_sha256": ids_sha256(sight.ids) if sight.ids else None,
        "prompt_tokens": sight.count,
    }
    if wanted and wanted.renderings:
        figures["reference_sha256"] = text_sha256(wanted.renderings[0].text)
    if sight.text:
        summary = f"prompt {figures['prompt_sha256'][:12]} ends {excerpt(sight.text[-40:])}"
    else:
        summary = figures["not_measured"] = sight.failure or "the server does not show its prompt's text"
        if "reference_sha256" in figures:
            summary += f"; the reference's is {figures['reference_sha256'][:12]}"
    if baseline and (other := seen(baseline, QUESTION)).count and sight.count:
        views = zip((sight.text, sight.ids, sight.count), (other.text, other.ids, other.count), strict=True)
        same = figures["same_as_baseline"] = all(ours == theirs for ours, theirs in views if ours and theirs)
        verb = "no difference from" if same else "differs from"
        summary += f"; {verb} the baseline's ({sight.count} tokens against {other.count})"
    return Finding("template.prompt", arm.name, Status.INFO, summary, figures, sight.exchanges)


PROBE = Probe(
    name="template", collect=collect, judge=judge, options=Options, preflight=preflight, order=15, weight=0.1
)
