"""The sentence that opens a report: what changed, whether it is safe, and what it gains and costs."""

from collections.abc import Sequence

from assay.records import Finding, Result, Status, Verdict
from assay.report.content import area_name, is_known
from assay.report.differences import Difference
from assay.report.table import NOT_MEASURED, Row, Trend

_NAMED = 3  # things in one list; the rest are counted
_NOT_OF_ANSWERS = ("speed", "acceptance", "log")
_OF_EVERY_REPLY = "protocol"
_FAILURES = {
    "distribution.divergence": "its predictions are too far from the model's",
    "distribution.sampling": "it does not sample tokens as the model would",
    "distribution.greedy": "it does not pick the model's best token",
    "distribution.settings": "it is set to accept draft tokens lossily",
    "perplexity.paired": "its predictions are too far from the model's",
    "completion.degenerate": "replies loop or are garbled",
    "completion.answer": "replies have no answer",
    "completion.finished": "replies do not finish",
    "load.answers": "replies go wrong under load",
    "load.replicas": "its replicas differ",
    "load.survived": "it crashes or hangs under load",
    "protocol.isolation": "one request's text reaches another",
    "speed.speedup": "it is not fast enough",
    "tasks.score": "it solves fewer problems",
    "tasks.load_": "it solves fewer problems under load",
}


def of_comparison(change: str, result: Result, table: Sequence[Row]) -> str:
    outcome = {
        Verdict.FAIL: f"should not be merged, because {_failures(result)}",
        Verdict.INCONCLUSIVE: f"is not yet shown to be safe, because {_doubts(result)}",
        Verdict.PASS: f"is safe to merge {_scope(result)}",
    }[result.verdict]
    if result.verdict is Verdict.PASS and not _tested_answers(result):
        outcome = "passed, but its answers were not compared, so this does not show that it is safe"
    return f"{change} {outcome}; {_balance(table)}."


def of_check(server: str, result: Result) -> str:
    outcome = {
        Verdict.FAIL: f"has a fault: {_failures(result)}",
        Verdict.INCONCLUSIVE: f"is not yet shown to be right, because {_doubts(result)}",
        Verdict.PASS: f"answers rightly {_scope(result)}",
    }[result.verdict]
    if result.verdict is Verdict.PASS and not _tested_answers(result):
        outcome = "passed, but its answers were not examined"
    return f"{server} {outcome}."


def what_changed(baseline: str, candidate: str, found: Sequence[Difference]) -> str:
    """From the arms' labels, which may be empty, or else from what the servers show."""
    if candidate:
        return f"The change from {baseline} to {candidate}" if baseline else f"The change to {candidate}"
    if not found:
        return f"The change from {baseline}" if baseline else "The change, which the servers do not name,"
    first, others = found[0], len(found) - 1
    more = f" (and {others} more {'setting' if others == 1 else 'settings'})" if others else ""
    return f"The change of {first.name} from {first.baseline} to {first.candidate}{more}"


def _listed(phrases: Sequence[str], limit: int = _NAMED) -> str:
    unique = list(dict.fromkeys(phrases))
    if len(unique) > limit + 1:
        unique = [*unique[:limit], f"{len(unique) - limit} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


def _with_status(result: Result, status: Status) -> list[Finding]:
    return [finding for finding in result.findings if finding.status is status]


def _failures(result: Result) -> str:
    phrases, areas = [], []
    for finding in _with_status(result, Status.FAIL):
        # A part, as tasks.score_gsm8k, has the phrase of its whole.
        phrase = next((said for stem, said in _FAILURES.items() if finding.check.startswith(stem)), None)
        if phrase:
            phrases.append(phrase)
        else:
            areas.append(area_name(finding.check))
    return _listed([*phrases, f"it fails checks of {_listed(areas)}"] if areas else phrases)


def _doubts(result: Result) -> str:
    checks = [finding.check for finding in _with_status(result, Status.INCONCLUSIVE)]
    if any(check.startswith("run.") for check in checks):
        return "the run is incomplete"
    if checks:
        return f"the checks of {_listed([area_name(check) for check in checks])} could not decide"
    if _with_status(result, Status.PASS):
        return "something that was asked for could not be tested"
    return "nothing could be tested"


def _passed(result: Result) -> list[str]:
    """A rule that met another probe's replies does not make its own area a tested one."""
    checks = (finding.check for finding in _with_status(result, Status.PASS))
    untested = (*result.not_covered, _OF_EVERY_REPLY)
    return [check for check in checks if check.partition(".")[0] not in untested]


def _tested_answers(result: Result) -> bool:
    return any(check.partition(".")[0] not in _NOT_OF_ANSWERS for check in _passed(result))


def _scope(result: Result) -> str:
    """A pass is never worded more widely than what it covered."""
    passed = _passed(result)
    areas = list(dict.fromkeys(map(area_name, passed)))
    tested = _listed(areas) if len(areas) <= _NAMED + 1 else f"{len(passed)} checks in {len(areas)} areas"
    untested = len(result.not_covered)
    gaps = f", with {untested} {'area' if untested == 1 else 'areas'} untested" if untested else ""
    known = sum(map(is_known, result.findings))
    apart = f", apart from {known} known {'fault' if known == 1 else 'faults'}" if known else ""
    return f"as far as was tested ({tested}{gaps}){apart}"


def _balance(table: Sequence[Row]) -> str:
    """Every clear loss is named, however many there are, and so is every clear gain."""

    def phrases(trend: Trend) -> list[str]:
        return [row.phrase for row in table if row.trend is trend and row.phrase]

    gains, losses = ([phrase.lstrip("+-") for phrase in phrases(t)] for t in (Trend.BETTER, Trend.WORSE))
    unclear = phrases(Trend.UNCLEAR)
    parts = [
        f"it gains {_listed(gains, len(gains))}" if gains else "it shows no clear gain",
        f"loses {_listed(losses, len(losses))}" if losses else "shows no clear loss",
    ]
    remarks = [f"{_listed(unclear)} could be noise"] if unclear else []
    if not any(row.is_speed and NOT_MEASURED not in (row.baseline, row.candidate) for row in table):
        remarks.append("speed was not compared")
    balance = ", and ".join(parts) if gains or losses else "it shows no clear gain or loss"
    return f"{balance} ({'; '.join(remarks)})" if remarks else balance
