"""Tool calls are parsed, chosen as asked, and carry exactly what the model wrote, streamed or not."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Struct

from assay.probes.framework import ArmView, Blame, Check, Observation, Probe, Session, View, tally
from assay.probes.framework.refusals import refused_for_another_reason, refuses_fields, untested
from assay.probes.tools import claims, judging
from assay.probes.tools.cases import read_tools
from assay.probes.tools.sending import send_all
from assay.records import Finding, Status
from assay.settings import Settings, flag


class Options(Struct, frozen=True):
    tools: Annotated[str | None, flag("Your tools, for the tools probe: JSON or JSONL.", "FILE")] = None


PARSED = Check(
    "tools.parsed",
    "a call that the model writes is parsed, and leaves no markup in the text",
    "The tool parser is off, does not match this model's format, or misses a call when streaming. "
    "Check the parser's flag and the chat template.",
)
_CHECKS = {
    PARSED: judging.parsed,
    Check(
        "tools.streamed",
        "a streamed call equals the whole one",
        "The incremental tool parser mishandles an optional or array argument, or an empty object.",
        speculation_cause="It may mishandle a step that holds several tokens: retry with speculation off.",
    ): judging.streamed,
    Check(
        "tools.values",
        "arguments arrive exactly as the model wrote them",
        "The tool parser trims, unescapes or converts values, which corrupts code and diffs.",
    ): judging.values,
    Check(
        "tools.choice",
        "tool_choice is obeyed",
        "The server accepts this tool_choice and does not hold the model to it.",
    ): judging.choice,
    Check(
        "tools.strict",
        "a forced call to a strict tool obeys its schema",
        "The server accepts a strict tool and does not constrain its arguments.",
    ): judging.strict,
    Check(
        "tools.result",
        "a tool's result reaches the model",
        "The chat template, or the server before it, drops or refuses tool messages.",
    ): judging.result,
    Check(
        "tools.single_call",
        "parallel_tool_calls false gives at most one call",
        "The server accepts the field and ignores it.",
        Blame.EXTENSION,
    ): judging.single,
}
_CLAIMS = {judging.parsed: claims.parsed, judging.values: claims.values, judging.choice: claims.choice}
DICTATED = Check(
    "tools.dictated",
    "the candidate makes the dictated calls that the baseline makes",
    "The candidate's model writes worse calls, or its parser loses them. Read both arms' raw replies.",
    Blame.SAMPLED,
    share=1.0,
)
OWN = Check(
    "tools.own",
    "each of your tools is accepted and can be called",
    "The server refuses this tool, cannot force a call, or does not enforce a keyword of its schema.",
)


async def collect(session: Session[Options]) -> None:
    own = read_tools(session.options.tools) if session.options.tools else []
    for arm in session.arms:
        await send_all(session, arm, own)


def judge(view: View[Options]) -> Iterator[Finding]:
    yield from untested(view)
    if view.options.tools:
        yield tally(view, OWN, judging.own, claims.own(view.candidate))
    if not any(map(judging.supported, view.arms)):
        yield _unsupported(view.candidate)
        return
    for check, observe in _CHECKS.items():
        claim = _CLAIMS[observe](view.candidate) if observe in _CLAIMS else None
        yield tally(view, check, observe, claim)
    if baseline := view.baseline:

        def dictated(arm: ArmView) -> Iterator[Observation]:
            return judging.dictated(arm, view.candidate if arm is baseline else baseline)

        yield tally(view, DICTATED, dictated)


def _unsupported(arm: ArmView) -> Finding:
    reply = arm.reply("auto/simple")
    if reply and refuses_fields(reply) and not refused_for_another_reason(arm):
        why = f"the server takes no tools: {reply.failure}"
    elif reply and not reply.ok:
        why = f"a request with tools was not served: {reply.failure}"
    elif reply and reply.usage.prompt_tokens and (bare := arm.reply("bare")) and bare.usage.prompt_tokens:
        why = "the server accepts tools, but they add nothing to its prompt and no call could be forced"
    else:
        why = "the server accepts tools, but no call came, forced or not"
    return Finding(PARSED.id, arm.name, Status.SKIPPED, why, exchanges=(reply.id,) if reply else ())


def _preflight(settings: Settings, options: Options) -> None:
    if options.tools:
        read_tools(options.tools)


PROBE = Probe(
    name="tools", collect=collect, judge=judge, options=Options, preflight=_preflight, order=41, weight=0.25
)
