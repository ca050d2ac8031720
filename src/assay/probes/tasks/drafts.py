"""Gates request-mean acceptance length between arms that draft in the same way."""

from dataclasses import asdict

from assay.probes.framework import ArmView, View
from assay.probes.tasks.options import Options
from assay.records import CANDIDATE, Finding, Status
from assay.stats.paired import PairedMeans, compare_means
from assay.suites.attempts import Attempt, Pair, by_problem, exchanges

CHECK = "tasks.acceptance"
_CAUSES = {
    "fell": "The same drafter is accepted less often. Check its weights and inputs, and the verifier.",
    "rose": "A verifier that accepts too much looks like this. Run the distribution probe with --reference.",
    "undecided": "Add problems or --seeds, or widen --acceptance-margin.",
}


def _length(attempt: Attempt) -> float:
    return attempt.acceptance_length or 0.0


def gate(view: View[Options], pairs: list[Pair], alpha: float) -> Finding | None:
    """None if neither arm drafts."""
    silent = [
        arm.name for side, arm in enumerate(view.arms) if not any(_length(pair[side]) for pair in pairs)
    ]
    told = view.options.drafters
    if len(silent) == 2 and told != "same" and not any(arm.server.speculation.enabled for arm in view.arms):
        return None
    drafted = [pair for pair in pairs if all(map(_length, pair))]
    definitions = {attempt.acceptance_definition for pair in drafted for attempt in pair}
    if len(definitions) != 1:
        reason = (
            f"no reply of the {' or the '.join(silent)} reports drafts"
            if silent
            else "the arms' counts do not pair"
        )
        return Finding(CHECK, CANDIDATE, Status.INCONCLUSIVE if told == "same" else Status.SKIPPED, reason)
    margin = view.options.acceptance_margin
    result = compare_means(*by_problem(drafted, _length), alpha, margin)
    same = _same_drafter(view, drafted) if told == "auto" else told == "same"
    status, reading = _status(result, margin, same)
    interval = "" if result.low is None else f", 90% interval {result.low:+.3f} to {result.high:+.3f}"
    summary = (
        f"acceptance length {result.candidate:.2f} against {result.baseline:.2f} "
        f"on {result.problems} problems ({result.difference:+.3f}{interval}): {reading}"
    )
    figures = asdict(result) | {"margin": margin, "same_drafter": same, "definition": str(*definitions)}
    figures["pairs_left_out"] = len(pairs) - len(drafted)
    drafted.sort(key=lambda pair: -abs(_length(pair.candidate) - _length(pair.baseline)))
    expected = f"the same drafter's acceptance length stays within {margin:g} of the baseline's"
    cause = _CAUSES[result.reading] if status in (Status.FAIL, Status.INCONCLUSIVE) else None
    return Finding(CHECK, CANDIDATE, status, summary, figures, exchanges(drafted[:3]), expected, cause)


def _status(result: PairedMeans, margin: float, same: bool | None) -> tuple[Status, str]:
    if same is False:
        return Status.INFO, "not gated, since the arms draft differently"
    if result.reading == "held":
        return Status.PASS, f"within the margin of {margin:g}"
    moved = "a clear fall" if result.reading == "fell" else "a clear rise, which is how leniency looks"
    if same is None:
        advice = "the servers do not say if they draft alike: add --drafters same or different"
        if result.reading == "undecided":
            return Status.INFO, f"not gated, since {advice}"
        return Status.INCONCLUSIVE, f"{moved}, but {advice}"
    if result.reading == "undecided":
        needed = f"; about {result.problems_needed} problems would decide" if result.problems_needed else ""
        return Status.INCONCLUSIVE, f"the margin of {margin:g} is not cleared{needed}"
    return Status.FAIL if result.reading == "fell" else Status.INCONCLUSIVE, moved


def _same_drafter(view: View[Options], pairs: list[Pair]) -> bool | None:
    """None unless the servers show either a difference, or both method and draft length."""
    one, other = (_drafter(arm, [pair[side] for pair in pairs]) for side, arm in enumerate(view.arms))
    if any(a and b and a != b for a, b in zip(one, other, strict=True)):
        return False
    return True if all((*one[:2], *other[:2])) else None


def _drafter(arm: ArmView, attempts: list[Attempt]) -> tuple[object, ...]:
    """Its method, draft length and model, each None if unknown."""
    declared = arm.server.speculation
    positions = max(attempt.draft_positions for attempt in attempts)
    # A built-in head goes by the target's name, and one model may lie at different paths.
    model = arm.draft_model
    name = model.rstrip("/").rpartition("/")[2] if model and model != arm.server.model else None
    return declared.method, declared.draft_tokens or positions or None, name
