"""Judges the lengths of replies and the code in them. The rules for every exchange judge the rest."""

from collections.abc import Iterator
from statistics import median

from assay.probes.completion.agreement import greedy_agreement
from assay.probes.completion.code import code_blocks, syntax_error
from assay.probes.completion.selection import cases
from assay.probes.framework import ArmView, Blame, Check, NoOptions, Observation, View, controlled, tally
from assay.records import Finding, Status

CODE_PARSES = Check(
    "completion.code",
    "code in a reply parses",
    "Wrong tokens are being sampled or lost. Run the distribution and stream probes.",
    Blame.SAMPLED,
)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    keys = [key for key, _ in cases(view.prompts, view.settings)]
    for arm in view.arms:
        yield _lengths(arm, keys)
    # A baseline that wrote no code is no control for a model that may simply be bad at it.
    paired = view.baseline is not None and any(_code(view.baseline, keys, paired=True))
    yield tally(view, CODE_PARSES, lambda arm: _code(arm, keys, paired))
    if finding := greedy_agreement(view, keys):
        yield finding


def _lengths(arm: ArmView, keys: list[str]) -> Finding:
    lengths, closures, stopped, cut, own_budget = [], [], 0, [], False
    for reply in filter(None, map(arm.reply, keys)):
        lengths.append(len(reply.answer.strip()))
        closures.append(reply.reasoning_closed)
        stopped += reply.ok and reply.finish_reason != "length"
        cut += [reply.id] if reply.ok and reply.finish_reason == "length" else []
        own_budget = reply.request.own_budget
    figures = {
        "replies": len(lengths),
        "natural_stops": stopped,
        "reasoning_closed": closures.count(True),
        "reasoning_unclosed": closures.count(False),
        "answer_characters_median": median(lengths) if lengths else None,
        "answer_characters_min": min(lengths, default=None),
    }
    summary = f"{stopped} of {len(lengths)} stopped by themselves"
    summary += f"; the median answer has {median(lengths):.0f} characters" if lengths else ""
    if cut and not stopped and own_budget and arm.name == "candidate":
        cause = (
            "Assay's own budget may be too small for this model, or EOS is never sampled. Set --max-tokens."
        )
        return Finding(
            "completion.lengths", arm.name, Status.INCONCLUSIVE, summary, figures, tuple(cut[:5]), cause=cause
        )
    return Finding("completion.lengths", arm.name, Status.INFO, summary, figures)


def _code(arm: ArmView, keys: list[str], paired: bool) -> Iterator[Observation]:
    for key in keys + arm.keys("confirm/"):
        reply = arm.reply(key)
        if reply is None or not reply.ok or not code_blocks(reply):
            continue
        if paired or not syntax_error(reply):
            yield Observation(key, (reply.id,), syntax_error(reply))
        elif arm.exchange(f"{key}~control1"):
            yield controlled(arm, key, syntax_error)
        else:
            yield Observation(key, (reply.id,), skipped=f"{syntax_error(reply)}, and no control was sent")
