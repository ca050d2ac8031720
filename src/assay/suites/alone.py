"""What one arm's attempts show with no baseline to pair them with."""

from typing import Any

from msgspec.structs import replace

from assay.records import CANDIDATE, Finding, Status
from assay.suites import rates, table
from assay.suites.attempts import MAX_CITED, Attempt, telling_score
from assay.suites.between import NATURAL_STOP, SCORE
from assay.suites.controls import pre_existing
from assay.suites.tasks import Outcome

CALLS_DELIVERED = "tasks.calls_delivered"


def score(attempts: list[Attempt], margin: float | None) -> Finding:
    """A score depends on the model, so without a baseline it is only reported."""
    suites = list(dict.fromkeys(attempt.item.suite for attempt in attempts))
    problems = len({attempt.item for attempt in attempts})
    figures: dict[str, Any] = {"suites": suites, "problems": problems} | table.measures(attempts)
    base = f" ({figures['base_score']:.1%} on base tests)" if "base_score" in figures else ""
    summary = f"{' + '.join(suites)} score {figures['score']:.1%}{base} on {problems} problems"
    summary += table.parts_text(figures)
    cited = _cited([attempt for attempt in attempts if not attempt.grade.passed])
    finding = Finding(SCORE, CANDIDATE, Status.INFO, summary, figures, cited)
    if telling_score(attempts) <= rates.SCORE.floor:
        where = " where a call was wanted" if figures["score"] > rates.SCORE.floor else ""
        cause = "The suite is too hard, the budget too small, or the server broken. Read the replies."
        return replace(
            finding, status=Status.INCONCLUSIVE, summary=f"{summary}: near zero{where}", cause=cause
        )
    if margin is not None:
        cause = "A margin is a claim about a baseline. Use `assay compare`, or leave --margin out."
        return replace(
            finding, status=Status.INCONCLUSIVE, summary=f"{summary}: no baseline for --margin", cause=cause
        )
    return finding


def natural_stops(attempts: list[Attempt], tolerate: float, *, own_budget: bool) -> Finding:
    """`own_budget` says that the token limit was not the user's choice."""
    unfinished = [attempt for attempt in attempts if attempt.unfinished]
    faults = [attempt for attempt in unfinished if not _may_be_the_models(attempt, own_budget)]
    stopped = len(attempts) - len(unfinished)
    summary = f"{stopped} of {len(attempts)} replies stopped by themselves with an answer"
    doubtful = unfinished
    # A harness's prompt and limit leave some replies of any model empty or cut, and its score counts on that.
    usual = [a for a in unfinished if a.item.capped and _may_be_the_models(a, own_budget)]
    if usual and stopped > rates.NATURAL_STOP.floor * len(attempts):
        doubtful = [a for a in unfinished if not (a.item.capped and _may_be_the_models(a, own_budget))]
        summary += f", and {len(usual)} reached the suite's own token limit or stopped at once"
    status = Status.PASS
    if len(faults) > tolerate * len(attempts):
        status = Status.FAIL
    elif len(doubtful) > tolerate * len(attempts):
        status = Status.INCONCLUSIVE
    cited, cause = faults or doubtful, None
    if cited and cited[0].unfinished:
        summary += f"; in {cited[0].item.task_id}, {cited[0].unfinished.reason}"
        cause = "Raise --max-tokens, lower --reasoning-effort, or accept a share with --tolerate."
    figures = {"attempts": len(attempts), "natural_stop": 1 - len(unfinished) / len(attempts)}
    expected = "every reply stops by itself, with a visible answer"
    return Finding(
        NATURAL_STOP, CANDIDATE, status, summary, figures, _cited(cited or attempts[:1]), expected, cause
    )


def _may_be_the_models(attempt: Attempt, own_budget: bool) -> bool:
    """It ran out of a budget that the user did not choose, or ended a harness's examples with nothing."""
    outcome = attempt.unfinished.outcome if attempt.unfinished else None
    if outcome is Outcome.OUT_OF_BUDGET:
        return own_budget
    return outcome is Outcome.WRONG and attempt.item.capped


def calls_delivered(attempts: list[Attempt], baseline: list[Attempt], tolerate: float) -> Finding:
    """A lost call is the server's fault on any model, so it needs no baseline."""
    calling, lost = _calling(attempts)
    if not calling:
        return Finding(CALLS_DELIVERED, CANDIDATE, Status.SKIPPED, "no reply showed a call, parsed or not")
    summary = f"{len(lost)} of {len(calling)} replies with a call lost it"
    if lost:
        summary += f"; in {lost[0].item.task_id}, {lost[0].lost_call}"
    figures = {"replies_with_calls": len(calling), "lost": len(lost)}
    expected = "a well-formed call that the model wrote reaches the client as a tool call"
    finding = Finding(
        CALLS_DELIVERED, CANDIDATE, Status.PASS, summary, figures, _cited(lost or calling[:1]), expected
    )
    if len(lost) <= tolerate * len(calling):
        return finding
    cause = (
        "The server's tool parser is off, is not the one for this model, or has a fault. Replay the request."
    )
    finding = replace(finding, status=Status.FAIL, cause=cause)
    their_calling, their_lost = _calling(baseline)
    return pre_existing(finding) if len(their_lost) > tolerate * len(their_calling) else finding


def _calling(attempts: list[Attempt]) -> tuple[list[Attempt], list[Attempt]]:
    """The attempts in which the model made a call, and those of them that lost it."""
    calling = [attempt for attempt in attempts if attempt.made_call or attempt.lost_call]
    return calling, [attempt for attempt in calling if attempt.lost_call]


def _cited(attempts: list[Attempt]) -> tuple[str, ...]:
    return tuple(attempt.exchange for attempt in attempts[:MAX_CITED])
