"""The sampler: each parameter that is accepted has its effect at every position, and logprobs are real."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.client.dialects import dialect_named
from assay.probes.framework import ArmView, Check, NoOptions, Observation, Probe, Session, View, tally
from assay.probes.framework.tally import smallest_rate_seen
from assay.probes.framework.thinking import quiet_mode
from assay.probes.sampling import bias, filters, logprobs, penalties, stray
from assay.probes.sampling.experiment import Bench, Experiment
from assay.records import Finding, Server, Status

_NO_VARIETY = "replies were not seen to vary at a high temperature, so agreement shows nothing"


def _experiments(server: Server) -> list[Experiment]:
    dialect = dialect_named(server.dialect)
    known = (*dialect.neutral_sampling, *(("top_k",) if dialect.top_k_off is not None else ()))
    return [
        *filters.extremes(known),
        filters.HOT,
        filters.SEEDED,
        *bias.EXPERIMENTS,
        *penalties.experiments(known),
        stray.EXPERIMENT,
    ]


async def collect(session: Session[NoOptions]) -> None:
    for arm in session.arms:
        bench = Bench(session, arm, await quiet_mode(arm))
        await logprobs.send(bench)
        for experiment in _experiments(arm.server):
            await experiment.run(bench)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    yield tally(view, logprobs.LOGPROBS, logprobs.observe, logprobs.claim(view.candidate))
    for check, rule in ((logprobs.OFFERED, logprobs.offered), (logprobs.HELD_BACK, logprobs.around_stops)):
        if (finding := tally(view, check, rule)).status is not Status.SKIPPED:
            yield finding
    experiments = _experiments(view.candidate.server)
    never_varies = any(seen.problem for seen in filters.HOT.observe(view.candidate))
    varies = not never_varies and filters.HOT.shown(view.candidate) is not None
    for check in dict.fromkeys(experiment.check for experiment in experiments):
        finding = _finding(view, check, [one for one in experiments if one.check is check])
        unearned = not varies and check in filters.MET_BY_ANY_GREEDY_SERVER and finding.status is Status.PASS
        yield replace(finding, status=Status.SKIPPED, summary=_NO_VARIETY) if unearned else finding


def _finding(view: View[NoOptions], check: Check, experiments: list[Experiment]) -> Finding:
    """A pass names the experiments that showed something, and no others."""

    def observe(arm: ArmView) -> list[Observation]:
        return [seen for experiment in experiments for seen in experiment.observe(arm)]

    claim = ", ".join(filter(None, (experiment.shown(view.candidate) for experiment in experiments)))
    return _with_sample(view, tally(view, check, observe, claim), claim, experiments)


def _with_sample(
    view: View[NoOptions], finding: Finding, claim: str, experiments: list[Experiment]
) -> Finding:
    """An experiment tests every token that it draws, so a pass is measured in tokens and not in cases."""
    tokens = sum(experiment.tokens_tested(view.candidate) for experiment in experiments)
    if finding.status is not Status.PASS or not tokens:
        return finding
    figures, sample = (
        finding.figures | {"tokens": tokens, "smallest_rate_seen": None},
        f"over {tokens:,} tokens",
    )
    if finding.check == stray.TOKENS.id:
        rate = figures["smallest_rate_seen"] = smallest_rate_seen(tokens)
        sample += f" (would show one slip in {1 / rate:,.0f})"
    else:
        figures["not_measured"] = "it shows a parameter that is ignored, not one that is slightly off"
    left = [seen.skipped for experiment in experiments if (seen := _untested(experiment, view.candidate))]
    summary = f"{claim}, {sample}" + "".join(f"; skipped {reason}" for reason in left)
    return replace(finding, summary=summary, figures=figures)


def _untested(experiment: Experiment, arm: ArmView) -> Observation | None:
    seen = experiment.observe(arm) or [Observation("", (), skipped=f"{experiment.name}: no token ids")]
    return seen[-1] if all(one.skipped for one in seen) else None


PROBE = Probe(name="sampling", collect=collect, judge=judge, options=NoOptions, order=60, weight=0.5)
