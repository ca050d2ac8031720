"""Judges the lengths of replies and the code in them. The rules for every exchange judge the rest."""

from collections.abc import Iterator
from statistics import median

from assay.oracles.confirmation import Decision
from assay.probes.completion import suspects
from assay.probes.completion.agreement import greedy_agreement
from assay.probes.completion.code import CODE_PARSES, code_blocks, syntax_error
from assay.probes.completion.selection import cases
from assay.probes.framework import ArmView, Check, NoOptions, Observation, View, controlled, tally
from assay.probes.framework.causes import guess
from assay.probes.framework.control import decision, outcome_of
from assay.records import CANDIDATE, Ending, Finding, Status


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    keys = [key for key, _ in cases(view.prompts, view.settings)]
    for arm in view.arms:
        yield _lengths(arm, keys)
    # A baseline that wrote no code is no control for a model that may simply be bad at it.
    paired = view.baseline is not None and any(_code(view.baseline, keys, paired=True))
    confirmed = _confirmed(view, keys)
    if CODE_PARSES not in confirmed:
        yield tally(view, CODE_PARSES, lambda arm: _code(arm, keys, paired))
    yield from confirmed.values()
    if finding := greedy_agreement(view, keys):
        yield finding


def _confirmed(view: View[NoOptions], keys: list[str]) -> dict[Check, Finding]:
    """What fresh tries on both arms have proved against the candidate, or nearly."""
    arm, found = view.candidate, dict[Check, Finding]()
    for suspect in suspects.find(view.baseline, arm, keys) if view.baseline else ():
        check, trials = suspect.rule.check, suspects.trials(view.arms[0], arm, suspect)
        decided = decision(arm, suspect.key, trials)
        tolerated = check.tolerable and view.settings.tolerate > 0  # Then the share of all replies decides.
        if decided in (Decision.CONFIRMED, Decision.SUSPICIOUS) and not tolerated:
            summary = f"{outcome_of(decided, suspect.problem, trials)} on the baseline"
            status = Status.FAIL if decided is Decision.CONFIRMED else Status.INCONCLUSIVE
            cited = tuple(reply.id for one in reversed(view.arms) if (reply := one.reply(suspect.key)))
            figures = {"cases": len(trials), "failed": sum(trial.wrong for trial in trials)}
            found[check] = Finding(
                check.id, arm.name, status, summary, figures, cited, check.expected, guess(check.cause)
            )
    return found


def _lengths(arm: ArmView, keys: list[str]) -> Finding:
    lengths, closures, stopped, cut, own_budget = [], [], 0, [], False
    for reply in filter(None, map(arm.reply, keys)):
        lengths.append(len(reply.answer.strip()))
        closures.append(reply.reasoning_closed)
        stopped += reply.ok and reply.ending is not Ending.LIMIT
        cut += [reply.id] if reply.ok and reply.ending is Ending.LIMIT else []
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
    if cut and not stopped and len(lengths) == len(keys) and own_budget and arm.name == CANDIDATE:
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
