"""From stored replies and grades to findings."""

from collections.abc import Iterator

from assay.probes.framework import View
from assay.probes.tasks import drafts
from assay.probes.tasks.options import Options
from assay.probes.tasks.stored import read_attempts, read_plan
from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.suites import alone, between, controls, table
from assay.suites.attempts import Attempt, Pair
from assay.suites.rates import MAX_LEFT_OUT


def judge(view: View[Options]) -> Iterator[Finding]:
    arms: dict[str, list[Attempt]] = {}
    for arm in view.arms:
        plan = read_plan(arm)
        arms[arm.name] = read_attempts(arm, plan) if plan else []
        whole = plan is not None and len(arms[arm.name]) == len(plan.askings())
        if not whole and not view.cut:
            yield _undecided(
                f"some of the {arm.name}'s replies or grades are missing", "Restore the run folder."
            )
            return
    if not all(arms.values()):
        yield Finding(between.SCORE, CANDIDATE, Status.SKIPPED, "no reply was graded")
        return
    candidate, tolerate = arms[CANDIDATE], view.settings.tolerate
    # Where an arm is also held against its own controls, they take half of the false-alarm budget.
    alpha = view.alpha / 2 if view.baseline and controls.of(candidate) else view.alpha
    pairs: list[Pair] = []
    if view.baseline is None:
        yield alone.score(candidate, view.options.margin_fraction)
        yield alone.natural_stops(candidate, tolerate, own_budget=view.candidate.settings.max_tokens is None)
    elif both := _paired(view, arms[BASELINE], candidate):
        # A request that the baseline lost would count as a gain, and could hide a real loss.
        pairs = [pair for pair in both if pair.baseline.served]
        yield from _compare(view, pairs, len(both) - len(pairs), alpha)
    else:
        yield _undecided("the arms were given other problems or seeds", "Run both with the same suite files.")
    yield from controls.judge(arms if pairs else {CANDIDATE: candidate}, alpha)
    if any(attempt.item.has_tools for attempt in candidate):
        yield alone.calls_delivered(candidate, arms.get(BASELINE, []), tolerate)
    for name, attempts in arms.items():
        yield from table.rows(name, attempts, pairs if name == CANDIDATE else [])


def _paired(view: View[Options], baseline: list[Attempt], candidate: list[Attempt]) -> list[Pair]:
    """Only a budget excuses attempts that one arm lacks."""
    by_way = {(attempt.item, attempt.way): attempt for attempt in baseline}
    pairs = [Pair(by_way[a.item, a.way], a) for a in candidate if (a.item, a.way) in by_way]
    return pairs if view.cut or len(pairs) == len(baseline) == len(candidate) else []


def _undecided(summary: str, cause: str) -> Finding:
    return Finding(between.SCORE, CANDIDATE, Status.INCONCLUSIVE, summary, cause=cause)


def _compare(view: View[Options], pairs: list[Pair], left_out: int, alpha: float) -> Iterator[Finding]:
    if left_out > MAX_LEFT_OUT * (len(pairs) + left_out):
        summary = f"the baseline failed {left_out} of {len(pairs) + left_out} requests, so it is no yardstick"
        yield _undecided(
            summary, "Run `assay check` on the baseline, and see that the prompts fit its context."
        )
        return
    # Half of the budget goes to scores, and a quarter to each other gate.
    yield from between.scores(pairs, left_out, alpha / 2, view.options.margin_fraction)
    yield between.natural_stops(pairs, alpha / 4, view.options.margin_fraction)
    if acceptance := drafts.gate(view, pairs, alpha / 4):
        yield acceptance
