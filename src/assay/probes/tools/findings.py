"""The findings of the tools probe. A pass claims only the cases that this run got to judge."""

from collections.abc import Iterator
from functools import partial

from assay.oracles.checks import right_keys
from assay.oracles.rules.calls import CHOICE, PARSED, SINGLE_CALL, STRICT_TOOL
from assay.probes.framework import ArmView, Blame, Check, View, tally
from assay.probes.framework.refusals import other_reason, refuses_fields
from assay.probes.tools import judging
from assay.probes.tools.sending import Options
from assay.records import Finding, Status

_CHOICES = {"choice/required/": "required", "choice/named/": "a named tool", "none": "none"}

STREAMED = Check(
    "tools.streamed",
    "a streamed call equals the whole one",
    "The incremental tool parser mishandles an optional or array argument, or an empty object.",
    speculation_cause="It may mishandle a step that holds several tokens: retry with speculation off.",
)
VALUES = Check(
    "tools.values",
    "arguments arrive exactly as the model wrote them",
    "The tool parser trims, unescapes or converts values, which corrupts code and diffs.",
)
RESULT = Check(
    "tools.result",
    "a tool's result reaches the model",
    "The chat template, or the server before it, drops or refuses tool messages.",
)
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


def judge(view: View[Options]) -> Iterator[Finding]:
    candidate = view.candidate
    if view.options.tools:
        yield tally(view, OWN, judging.own, _own_claim(candidate))
    if not any(map(judging.supported, view.arms)):
        yield from _unsupported(candidate)
        return
    yield tally(view, PARSED, judging.parsed, _parsed_claim(candidate))
    yield tally(view, STREAMED, judging.streamed)
    yield tally(view, VALUES, judging.values, _values_claim(candidate))
    yield tally(view, CHOICE, judging.choice, _choice_claim(candidate))
    yield tally(view, STRICT_TOOL, judging.strict)
    yield tally(view, RESULT, judging.result)
    yield tally(view, SINGLE_CALL, judging.single_call)
    if view.baseline:
        yield tally(view, DICTATED, partial(judging.dictated, view.arms))


def _unsupported(arm: ArmView) -> Iterator[Finding]:
    """`tools.choice` is skipped too, or its rule would judge the very replies that showed this."""
    reply, bare = arm.reply("auto/simple"), arm.reply("bare")
    if reply and refuses_fields(reply) and not other_reason(arm):
        why = f"the server takes no tools: {reply.failure}"
    elif reply and not reply.ok:
        why = f"a request with tools was not served: {reply.failure}"
    elif reply and bare and reply.usage.prompt_tokens and bare.usage.prompt_tokens:
        why = "the server accepts tools, but they add nothing to its prompt and no call could be forced"
    else:
        why = "the server accepts tools, but no call came, forced or not"
    for check in (PARSED, CHOICE):
        yield Finding(check.id, arm.name, Status.SKIPPED, why, exchanges=(reply.id,) if reply else ())


def _parsed_claim(arm: ArmView) -> str | None:
    by_choice = any(key.startswith("auto/") for key in right_keys(judging.parsed(arm)))
    return None if by_choice else "a forced call is parsed (the model made no call by choice)"


def _values_claim(arm: ArmView) -> str:
    kinds = dict.fromkeys(map(judging.case_name, right_keys(judging.values(arm))))
    return f"{', '.join(kinds)} arguments arrive exactly as the model wrote them"


def _choice_claim(arm: ArmView) -> str:
    keys = right_keys(judging.choice(arm))
    obeyed = [name for prefix, name in _CHOICES.items() if any(key.startswith(prefix) for key in keys)]
    return f"tool_choice is obeyed ({', '.join(obeyed)})"


def _own_claim(arm: ArmView) -> str | None:
    together = arm.reply("own-all")
    called, given = len(right_keys(judging.own(arm))), len(together.ask.tools) if together else 0
    return None if called == given else f"{called} of your {given} tools could be called"
