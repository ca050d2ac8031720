"""The finding: a screen that the arms are the same, or a claim that they are close."""

import math
from collections.abc import Iterator
from typing import Any

from assay.probes.framework import ArmView, View
from assay.probes.framework.causes import guess
from assay.probes.framework.rerun import with_rerun
from assay.probes.text.options import Options, is_asked_for
from assay.probes.text.prompts import PROMPTS
from assay.probes.text.trial import SAMPLE, Trial, samples_of
from assay.records import BASELINE, CANDIDATE, Finding, Status, excerpt

SAME, CLOSE, SAVED = "text.same", "text.close", "text.saved"
_BLIND_SHIFT = 0.5  # A screen that cannot rule this out would pass another model.
_MORE_ALIKE = 1.25  # a ratio of repeat rates that points to the sampler
_OTHER_MODEL = (
    "The arms differ in weights or their quantisation, in chat template or system prompt, or in a sampling "
    "default that a request does not override. If that is intended, set a margin with --max-text-shift."
)
_SAVE_ONE = "Save a baseline with: assay check URL --probes text"


def judge(view: View[Options]) -> Iterator[Finding]:
    margin = view.options.margin
    check = SAME if margin is None else CLOSE
    if view.baseline is None:
        yield from _saved(view)
    elif all(map(samples_of, view.arms)):
        trial = Trial(view.baseline, view.candidate, view.alpha, margin)
        trial.catch_up(min(map(samples_of, view.arms)))
        yield with_rerun(_untestable(trial, check, view) or _compared(trial, check), view)
    elif is_asked_for(view.settings, view.options) or any(map(samples_of, view.arms)):
        empty = next(arm for arm in view.arms if not samples_of(arm))
        cause = _SAVE_ONE if empty.saved else None
        yield Finding(
            check, CANDIDATE, _undecided(view), f"the {empty.name} has no sampled text", cause=cause
        )


def _undecided(view: View[Options]) -> Status:
    """What the user asked for must not pass for having been skipped."""
    demanded = view.options.margin is not None or is_asked_for(view.settings, view.options)
    return Status.INCONCLUSIVE if demanded else Status.SKIPPED


def _saved(view: View[Options]) -> Iterator[Finding]:
    arm: ArmView = view.candidate
    if view.options.max_text_shift:
        cause = "Use compare, or leave --max-text-shift out."
        yield Finding(CLOSE, CANDIDATE, Status.INCONCLUSIVE, "there is one arm", cause=cause)
    failed = [reply for reply in arm.replies(SAMPLE) if not reply.ok]
    kept = len(arm.keys(SAMPLE)) - len(failed)
    if kept > len(failed):
        summary = f"kept {kept:,} short replies; give this run to `assay compare` as the baseline"
        yield Finding(SAVED, CANDIDATE, Status.INFO, summary, {"replies": kept})
    else:
        summary = f"too few replies to keep{f': {failed[0].failure}' if failed else ''}"
        yield Finding(
            SAVED, CANDIDATE, Status.INCONCLUSIVE, summary, exchanges=tuple(r.id for r in failed[:3])
        )


def _untestable(trial: Trial, check: str, view: View[Options]) -> Finding | None:
    if trial.is_broken:
        first = trial.lost[0]
        summary = f"{len(trial.lost)} of {trial.turns} pairs lack a reply; the {first.arm}: {first.failure}"
        status = _undecided(view) if first.refused else Status.INCONCLUSIVE
        cause = "The replies that are left are no fair sample. Mend the failures, and run again."
        return Finding(check, CANDIDATE, status, summary, exchanges=(first.id,), cause=cause)
    if all(trial.never_vary):
        summary = "neither arm's replies to a prompt vary, and equal or unequal greedy text shows nothing"
        cause = "Both ignore the temperature, or answer from a cache of replies. Turn that off."
        return Finding(check, CANDIDATE, _undecided(view), summary, cause=cause)
    is_blind = not trial.test.pairs or trial.test.interval()[1] > _BLIND_SHIFT
    if not trial.test.pairs or (is_blind and trial.margin is None and not trial.test.flagged):
        summary = f"{trial.test.pairs} pairs of replies are too few to tell even another model apart"
        return Finding(
            check, CANDIDATE, _undecided(view), summary, cause="Raise --text-replies, or the budget."
        )
    return None


def _compared(trial: Trial, check: str) -> Finding:
    test, margin, (low, high) = trial.test, trial.margin, trial.test.interval()
    figures, sample = _figures(trial), f"{test.pairs:,} pairs of replies"
    shift = f"a word's share moves by about {figures['shift']:.2f} ({low:.2f} to {high:.2f})"
    if margin is None:
        expected = "both arms draw their replies from one distribution"
        if not test.flagged:
            summary = f"no difference in {sample}; a shift of over {high:.2f} in a word's share is ruled out"
            return Finding(check, CANDIDATE, Status.PASS, summary, figures, expected=expected)
        summary = f"the arms' text differs (p < {math.exp(-test.log_evidence):.0e}, {sample})"
    else:
        expected = f"no word's share moves by more than {margin:g}, on average over the prompts"
        summary = f"{shift} in {sample}; the margin is {margin:g}"
        if high <= margin:
            return Finding(check, CANDIDATE, Status.PASS, summary, figures, expected=expected)
        if low <= margin:
            cause = "The interval spans the margin. Four times the replies (--text-replies) about halve it."
            return Finding(check, CANDIDATE, Status.INCONCLUSIVE, summary, figures, (), expected, cause)
    gap = test.places[test.widest_place].starkest()
    summary += (
        f": asked {excerpt(PROMPTS[gap.prompt], 40)} {gap.pairs} times, word {test.widest_place + 1} was "
        f"{excerpt(gap.word, 20)} {gap.candidate} times on the candidate and {gap.baseline} on the baseline"
    )
    summary += f"; {shift}" if margin is None else ""
    cited = (
        trial.examples.get((gap.prompt, arm, test.widest_place, gap.word)) for arm in (CANDIDATE, BASELINE)
    )
    exchanges = tuple(filter(None, cited))
    return Finding(check, CANDIDATE, Status.FAIL, summary, figures, exchanges, expected, guess(_cause(trial)))


def _figures(trial: Trial) -> dict[str, Any]:
    test, (low, high) = trial.test, trial.test.interval()
    theirs, ours = test.places[0].repeat_rates() or (None, None)
    return {
        "pairs": test.pairs,
        "lost_pairs": len(trial.lost),
        "log10_evidence": test.log_evidence / math.log(10),
        "log10_threshold": -math.log10(test.alpha),
        "shift": test.places[test.widest_place].estimate,
        "low": low,
        "high": high,
        "margin": trial.margin,
        "repeat_rate": ours,
        "baseline_repeat_rate": theirs,
        "pairs_by_prompt": {PROMPTS[prompt]: pairs for prompt, pairs in test.asked.most_common()},
    }


def _cause(trial: Trial) -> str:
    if any(trial.never_vary):
        arm = BASELINE if trial.never_vary[0] else CANDIDATE
        return (
            f"The {arm}'s replies never vary: it ignores the temperature, or answers from a cache of replies."
        )
    theirs, ours = trial.test.places[0].repeat_rates() or (0, 0)
    if max(theirs, ours) <= _MORE_ALIKE * min(theirs, ours):
        return _OTHER_MODEL
    arm = CANDIDATE if ours > theirs else BASELINE
    return (
        f"Two replies begin alike {ours:.0%} of the time on the candidate and {theirs:.0%} on the baseline, "
        f"so the {arm} may sample at a lower temperature, or with a filter. If not: {_OTHER_MODEL}"
    )
