"""Fetches the prompts, and words the findings."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from textwrap import shorten
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from assay.chat.renderings import Expected
from assay.client.reply import ids_sha256, text_sha256
from assay.oracles.checks import right_keys
from assay.oracles.rules.prompts import OPENED, SINGLE_BOS
from assay.probes.framework import Arm, ArmView, Check, Observation, Session, View, tally
from assay.probes.template import bos, controls, conversations, history, turns
from assay.probes.template.shown import (
    COMPARED,
    INSTRUCTED,
    QUESTION,
    PromptFetcher,
    ShownPrompt,
    expected,
    shown_prompt,
)
from assay.records import Finding, Status, excerpt
from assay.settings import Role, Settings, flag

MATCHES = Check(
    "template.reference",
    "the server's prompt equals the reference rendering",
    "The server uses another template or tokenizer, or sets template variables of its own. "
    "`assay template audit ITS_TEMPLATE REFERENCE` shows how two templates differ.",
)


class Options(Struct, frozen=True):
    tokenizer: Annotated[
        str | None,
        flag("Model folder, GGUF or hub name whose template gives the right prompt.", "MODEL", Role.SETS_UP),
    ] = None


def _reference(options: Options) -> Callable[[dict[str, Any]], Expected] | None:
    if not options.tokenizer:
        return None
    from assay.chat.reference import Renderer

    return Renderer(options.tokenizer).expect


def preflight(settings: Settings, options: Options) -> None:
    _reference(options)


async def collect(session: Session[Options]) -> None:
    reference = _reference(session.options)

    async def collect_from(arm: Arm) -> None:
        fetcher = PromptFetcher(arm, reference)
        question = await fetcher.fetch(QUESTION, conversations.question())
        await bos.collect(arm, question)
        await controls.collect(fetcher)
        await history.collect(fetcher, question)
        if question.text:
            await fetcher.fetch(turns.ASKED_TWICE, conversations.asked_twice())
        if reference:
            await fetcher.fetch(INSTRUCTED, conversations.instructed())

    await session.each_arm(collect_from)


def judge(view: View[Options]) -> Iterator[Finding]:
    yield _record(view.candidate, view.baseline)
    yield _finding(view, SINGLE_BOS, bos.observe)
    yield _finding(view, history.KEPT, lambda arm: history.observe(arm, view.baseline))
    if shown_prompt(view.candidate, turns.ASKED_TWICE).exchanges:
        yield _finding(view, OPENED, turns.observe)
    if view.candidate.note(QUESTION) is not None:
        yield _finding(view, MATCHES, _against_reference)
    if controls.asked(view.candidate.settings):
        yield _finding(view, controls.EFFECTIVE, controls.observe)
    yield from bos.completions_differ(view.candidate)


def _against_reference(arm: ArmView) -> Iterator[Observation]:
    for key in COMPARED:
        shown, wanted = shown_prompt(arm, key), expected(arm, key)
        if key == INSTRUCTED and not shown.exchanges:  # Runs of format 1 have none.
            continue
        if key == INSTRUCTED and wanted and conversations.INSTRUCTION not in wanted.renderings[0].text:
            wanted = None  # Its template has no place for one, so servers find a place of their own.
        if wanted and (shown.text or (shown.count and wanted.renderings[0].ids)):
            yield Observation(key, shown.exchanges, wanted.mismatch(shown.text, shown.ids, shown.count))
        else:
            reason = (
                "the server shows nothing to compare" if wanted else "the reference gives no prompt for it"
            )
            yield Observation(key, shown.exchanges, skipped=shown.failure or reason)


def _finding(
    view: View[Options], check: Check, observe: Callable[[ArmView], Iterable[Observation]]
) -> Finding:
    """Rendering is not random, so a pass states what was visible instead of a failure rate."""
    finding, own = tally(view, check, observe), list(observe(view.candidate))
    shown, summary = shown_prompt(view.candidate, QUESTION), finding.summary
    figures = {name: value for name, value in finding.figures.items() if name != "smallest_rate_seen"}
    figures["seen_by"] = "prompt text" if shown.text else "token ids" if shown.ids else "token counts"
    if finding.status is Status.PASS:
        claim = _claim(check, right_keys(own), shown)
        summary = f"{claim}: {figures['cases']} of {figures['cases']}, by {figures['seen_by']}"
        if reasons := [each.skipped for each in own if each.skipped]:
            summary += f"; {len(reasons)} skipped: {shorten(reasons[0], 90, placeholder='…')}"
    elif finding.status is Status.FAIL and check is not MATCHES:
        others = dict.fromkeys(each.problem for each in own if each.problem and each.problem not in summary)
        summary = "; ".join([summary, *islice(others, 2)])
    return msgspec.structs.replace(finding, summary=summary, figures=figures)


def _claim(check: Check, keys: list[str], shown: ShownPrompt) -> str:
    """What the cases under `keys` showed, which may be less than the check expects."""
    if check is history.KEPT:
        return history.claim(keys, as_text=bool(shown.text))
    if check is controls.EFFECTIVE:
        return controls.claim(keys)
    if check is MATCHES and not (shown.text or shown.ids):
        return "the server's prompt is as long as the reference rendering"
    return check.expected


def _record(arm: ArmView, baseline: ArmView | None) -> Finding:
    shown, wanted = shown_prompt(arm, QUESTION), expected(arm, QUESTION)
    figures: dict[str, Any] = {
        "prompt_sha256": text_sha256(shown.text) if shown.text else None,
        "prompt_ids_sha256": ids_sha256(shown.ids) if shown.ids else None,
        "prompt_tokens": shown.count,
    }
    if wanted:
        figures["reference_sha256"] = text_sha256(wanted.renderings[0].text)
    if shown.text:
        summary = f"prompt {figures['prompt_sha256'][:12]} ends {excerpt(shown.text[-40:])}"
    else:
        summary = figures["not_measured"] = shown.failure or "the server does not show its prompt's text"
        if "reference_sha256" in figures:
            summary += f"; the reference's is {figures['reference_sha256'][:12]}"
    other = shown_prompt(baseline, QUESTION) if baseline else ShownPrompt()
    if other.count and shown.count:
        views = zip((shown.text, shown.ids, shown.count), (other.text, other.ids, other.count), strict=True)
        same = figures["same_as_baseline"] = all(ours == theirs for ours, theirs in views if ours and theirs)
        verb = "no difference from" if same else "differs from"
        summary += f"; {verb} the baseline's ({shown.count} tokens against {other.count})"
    return Finding("template.prompt", arm.name, Status.INFO, summary, figures, shown.exchanges)
