"""The finding on the replies of a load: how many were wrong, or else what rate of faults is ruled out."""

from collections.abc import Mapping
from dataclasses import asdict

from msgspec.structs import replace

from assay.oracles.checks import Check, Observation
from assay.oracles.departure import SLIP_CHANCE
from assay.probes.framework import ArmView, tally
from assay.probes.framework.tally import smallest_rate_seen
from assay.probes.load.circumstances import in_common
from assay.probes.load.examination import Found
from assay.probes.load.ledger import Fate, Row
from assay.probes.load.survey import Case, Survey
from assay.records import CANDIDATE, Finding, Status, share_text
from assay.stats.proportions import Effect, anytime_interval

ANSWERS = Check(
    "load.answers",
    "a reply under load is as right as the same request's alone",
    "State is shared wrongly between requests: a batch, a chunked prefill, or a cache entry that is freed or "
    "read too early. Replay the saved scenario with each of those turned off.",
    share=0.2,
)
_RATE_SHARE = 0.1  # of the probe's alpha


def _convicted(survey: Survey) -> tuple[list[Case], str]:
    """The wrong replies, and why they count if no one of them is proof."""
    if survey.proven or not survey.doubtful:
        return survey.proven, ""
    departing, confidence = survey.found(Found.DEPARTS), 1 - survey.view.alpha * _RATE_SHARE
    # Equal replies are not independent, so each counts once.
    distinct = survey.fates[Fate.RIGHT] + len(survey.cases) - len(survey.found(Found.UNKNOWN))
    if anytime_interval(len(departing), distinct, confidence)[0] > SLIP_CHANCE:
        return departing, "more than rounding explains"
    if survey.tried_afresh.confirmed:
        return survey.doubtful, survey.tried_afresh.confirmed
    return [], ""


def judge(surveys: Mapping[str, Survey]) -> Finding:
    survey = surveys[CANDIDATE]
    convicted = {name: _convicted(one) for name, one in surveys.items()}
    numbers = {case.row.number for cases, _ in convicted.values() for case in cases}

    def observe(arm: ArmView) -> list[Observation]:
        """Only the requests that went wrong on some arm, which are all that a comparison counts."""
        own = {case.row.number: case.examined for case in convicted[arm.name][0]}
        wrong = [Observation(str(number), seen.exchanges, seen.problem) for number, seen in own.items()]
        right = map(str, numbers - own.keys() or ["all"]) if surveys[arm.name].judged else ()
        return [*wrong, *(Observation(key, ()) for key in right)]

    finding = tally(survey.view, ANSWERS, observe)
    counts = {"cases": survey.judged, "served": survey.served, "unconfirmed": 0}
    counts["is_soak"] = survey.view.options.is_soak
    if baseline := next((one for name, one in surveys.items() if name != CANDIDATE), None):
        counts["baseline_cases"] = baseline.judged
    finding = replace(finding, figures=finding.figures | counts)
    return (
        _wrong(finding, survey, *convicted[CANDIDATE]) if convicted[CANDIDATE][0] else _right(finding, survey)
    )


def _wrong(finding: Finding, survey: Survey, cases: list[Case], why: str) -> Finding:
    wrong = survey.replies_in(cases)
    judged = max(survey.served, wrong)
    unknown = survey.judged < survey.served
    count = f"{'at least ' * unknown}{wrong:,} of {judged:,} replies under load were wrong"
    baseline = finding.figures.get("baseline_failed")
    remarks = [why, "" if baseline is None else f"the baseline had {baseline:,}"]
    summary = f"{count}{''.join(f'; {one}' for one in remarks if one)}. In one, {cases[0].examined.problem}."
    finding = with_circumstances(replace(finding, summary=summary), survey, [case.row for case in cases])
    effect = Effect.counted("replies under load are wrong", wrong, judged, 0.0)
    figures = finding.figures | {"failed": wrong} | ({} if unknown else {"effect": asdict(effect)})
    opening = "pre-existing: " if figures.get("pre_existing") else ""
    return replace(finding, summary=opening + finding.summary, figures=figures)


def with_circumstances(finding: Finding, survey: Survey, wrong: list[Row]) -> Finding:
    shared = in_common(survey.arm, wrong, survey.served)
    said = f"{'Each' if len(wrong) > 1 else 'It'} {', and '.join(shared)}." if shared else ""
    summary = f"{finding.summary.rstrip('.')}. {said or 'No circumstance sets them apart from the others.'}"
    return replace(finding, summary=summary, figures=finding.figures | {"in_common": shared})


def _right(finding: Finding, survey: Survey) -> Finding:
    fates, judged = survey.fates, survey.judged
    figures = {name: value for name, value in finding.figures.items() if name != "smallest_rate_seen"}
    unexplained = survey.replies_in(survey.unexplained)
    figures["unconfirmed"] = doubts = min(survey.replies_in(survey.doubtful), judged) + unexplained
    finding = replace(finding, figures=figures)
    if undecided := _undecided(finding, survey):
        return undecided
    if not judged:
        status = Status.INCONCLUSIVE if survey.view.options.is_soak else Status.SKIPPED
        return replace(finding, status=status, summary=_why_unjudged(survey))
    rate = anytime_interval(doubts, judged + unexplained, 0.9)[1] if doubts else smallest_rate_seen(judged)
    remarks = {
        f"{fates[Fate.RIGHT]:,} had their known answer": fates[Fate.RIGHT],
        f"{survey.replies_in(survey.explained_suspects):,} matched their controls": survey.explained_suspects,
        f"{doubts:,} differed, short of proof": doubts,
        f"{fates[Fate.SAMPLED]:,} sampled ones met only the rules": fates[Fate.SAMPLED],
        f"{fates[Fate.REFUSED]:,} more were refused, also alone": fates[Fate.REFUSED],
    }
    found = "no reply was shown to be wrong" if doubts else "no wrong reply"
    summary = f"{found} among {survey.served:,} under load, which rules out a rate of {_rate(rate)}"
    summary += f" ({'; '.join(remark for remark, applies in remarks.items() if applies)})"
    figures |= {"smallest_rate_seen": rate}
    return replace(finding, status=Status.PASS, summary=summary, figures=figures)


def _undecided(finding: Finding, survey: Survey) -> Finding | None:
    """Where replies may well be wrong, and nothing has cleared them."""
    cases = survey.doubtful if survey.tried_afresh.is_open else survey.unsettled
    how = "were wrong under load and right alone"
    if not cases and survey.view.options.is_soak and not survey.fates[Fate.RIGHT]:
        cases, how = survey.unexplained, "differ from their controls, with no logprobs to say why"
    if not cases:
        return None
    count = f"{survey.replies_in(cases):,} of {survey.served:,} replies"
    return replace(
        finding,
        status=Status.INCONCLUSIVE,
        summary=f"{count} {how}, which is short of proof. In one, {cases[0].examined.problem}",
        cause="Send more --requests, or give a --reference that can rescore them.",
        exchanges=tuple(name for case in cases[:5] for name in case.examined.exchanges),
    )


def _rate(rate: float) -> str:
    return share_text(rate) if rate >= 0.01 else f"{10_000 * rate:.2g} in 10,000"


def _why_unjudged(survey: Survey) -> str:
    fates = survey.fates
    if fates[Fate.SUSPECT]:
        return "no reply that lacked a known answer could be held to a control or rescored"
    if fates[Fate.SAMPLED]:
        return "every request was sampled, so none has a control; add --temperature 0"
    counts = ", ".join(f"{count:,} {fate.name.lower()}" for fate, count in fates.most_common())
    return f"no request of the load was served ({counts or 'none was sent'})"
