"""The paired verdict on two sets of another harness's samples."""

from collections.abc import Iterator
from dataclasses import replace as changed
from statistics import fmean

from msgspec.structs import replace

from assay.errors import InputError
from assay.records import CANDIDATE, Finding, Status
from assay.suites import rates
from assay.suites.between import SCORE
from assay.suites.harness_files import Problem, Sample, Samples
from assay.suites.lm_eval_gsm8k import FLEXIBLE

_NAMED_FLIPS = 5  # in a summary; the figures name them all
_RATE = changed(
    rates.SCORE,
    floor_advice="Use an easier task, or let the harness generate more tokens.",
    cause="The candidate solves fewer problems. Read its replies to the lost ones in its sample file.",
)

Side = dict[Problem, list[Sample]]


def findings(
    baseline: Samples, candidate: Samples, alpha: float, margin: float | None, shared_only: bool
) -> Iterator[Finding]:
    """Every measure is gated, and with several tasks each can also fail by itself."""
    if baseline.harness != candidate.harness:
        raise InputError(
            f"The baseline is {baseline.harness}'s and the candidate {candidate.harness}'s. They ask "
            "and score in different ways, so run one harness on both servers."
        )
    if odd := baseline.measures.keys() ^ candidate.measures.keys():
        raise InputError(f"Only one side has scores under {min(odd)}. Run the same task on both servers.")
    measures = sorted(baseline.measures, key=lambda name: (name != FLEXIBLE, name))
    for measure in measures:
        sides = baseline.measures[measure], candidate.measures[measure]
        problems = _shared(*sides, shared_only)
        check = SCORE if measure == measures[0] else f"{SCORE}_{measure}"
        tasks = sorted({problem.task for problem in problems})
        share = alpha / len(measures) / (2 if len(tasks) > 1 else 1)
        whole = _gate(check, measure, problems, *sides, share, margin)
        yield whole if check == SCORE else rates.optional(whole)
        for task in tasks if len(tasks) > 1 else ():
            own = [problem for problem in problems if problem.task == task]
            part = _gate(f"{check}_{task}", measure, own, *sides, share / len(tasks), margin)
            yield (
                replace(part, status=Status.INFO, cause=None) if part.status is Status.INCONCLUSIVE else part
            )
    if others := sorted(baseline.other_metrics | candidate.other_metrics):
        summary = f"{', '.join(others)} is no share from 0 to 1, so it was not compared"
        yield Finding("tasks.other_metrics", CANDIDATE, Status.SKIPPED, summary)


def _shared(baseline: Side, candidate: Side, shared_only: bool) -> list[Problem]:
    shared = sorted(baseline.keys() & candidate.keys(), key=lambda p: (p.task, len(p.id), p.id))
    if not shared:
        raise InputError("The two sides have no problem in common. Run the same task on both servers.")
    if (odd := baseline.keys() ^ candidate.keys()) and not shared_only:
        raise InputError(
            f"The baseline has {len(baseline)} problems and the candidate {len(candidate)}; only one has "
            f"problem {min(odd)}. If one run was shorter on purpose, add --shared-prompts."
        )
    for problem in shared:
        if len({sample.content for sample in baseline[problem] + candidate[problem]} - {""}) > 1:
            raise InputError(
                f"Problem {problem} is not the same on both sides. Run the same task on both servers."
            )
    return shared


def _gate(
    check: str,
    measure: str,
    problems: list[Problem],
    baseline: Side,
    candidate: Side,
    alpha: float,
    margin: float | None,
) -> Finding:
    asked = [sample for problem in problems for sample in baseline[problem]]
    unserved = sum(not sample.served for sample in asked)
    if unserved > rates.MAX_LEFT_OUT * len(asked):
        summary = f"the baseline has no reply in {unserved} of {len(asked)} samples, so it is no yardstick"
        return Finding(check, CANDIDATE, Status.INCONCLUSIVE, summary, cause="Run the baseline again.")
    # A request that the baseline lost would count as a gain, and could hide a real loss.
    kept = [problem for problem in problems if any(sample.served for sample in baseline[problem])]
    before = [fmean(sample.score for sample in baseline[problem] if sample.served) for problem in kept]
    after = [fmean(sample.score for sample in candidate[problem]) for problem in kept]
    finding = rates.gate_rates(check, changed(_RATE, name=f"{measure} score"), before, after, alpha, margin)
    lost = [str(problem) for problem, b, a in zip(kept, before, after, strict=True) if a < b]
    gained = [str(problem) for problem, b, a in zip(kept, before, after, strict=True) if a > b]
    needed = finding.figures["problems_needed"]
    more = max(1, needed - len(kept)) if needed else None
    reworded = sum(len({baseline[p][0].prompt, candidate[p][0].prompt} - {""}) > 1 for p in kept)
    notes = {
        "left_out": (unserved, "baseline samples without a reply are left out"),
        "unpaired": (len(baseline.keys() ^ candidate.keys()), "problems on one side only are left out"),
        "other_prompts": (reworded, "problems had different prompts"),
    }
    phrases = [finding.summary, f"lost {_named(lost)}, gained {_named(gained)}"]
    phrases += [f"{count} {note}" for count, note in notes.values() if count]
    figures = finding.figures | {name: count for name, (count, _) in notes.items()}
    figures |= {"measure": measure, "lost": len(lost), "gained": len(gained), "more_problems_needed": more}
    figures |= {"lost_problems": lost, "gained_problems": gained}
    cause = f"Run about {more} more problems on both servers." if more else finding.cause
    if cause == rates.MORE_DATA:
        cause = "The change lies at the margin itself. Choose another --margin."
    return replace(finding, summary="; ".join(phrases), figures=figures, cause=cause)


def _named(problems: list[str]) -> str:
    shown = ", ".join(problems[:_NAMED_FLIPS]) + (", ..." if len(problems) > _NAMED_FLIPS else "")
    return f"{len(problems)} ({shown})" if problems else "0"
