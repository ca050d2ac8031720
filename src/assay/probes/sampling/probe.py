"""Runs the experiments, and words what they showed."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.oracles.rules.sampling import HELD_BACK, LOGPROBS, OFFERED
from assay.probes.framework import Arm, ArmView, Check, NoOptions, Observation, Session, View, tally
from assay.probes.framework.tally import smallest_rate_seen
from assay.probes.framework.thinking import quiet_mode
from assay.probes.sampling import bias, filters, logprobs, penalties, stray
from assay.probes.sampling.experiment import Experiment, Sender
from assay.records import Finding, Status

_NO_VARIETY = "replies were not seen to vary at a high temperature, so agreement shows nothing"


def _experiments(arm: ArmView) -> list[Experiment]:
    """The cheapest come first, and `HOT` before those that cannot pass without it."""
    cheap = [*bias.EXPERIMENTS, filters.HOT, *filters.extremes(arm), filters.SEEDED]
    needing_sense = [] if arm.server.canary else [stray.EXPERIMENT]
    return [*cheap, *penalties.experiments(arm), *needing_sense]


async def collect(session: Session[NoOptions]) -> None:
    async def run(arm: Arm) -> None:
        sender = Sender(session, arm, await quiet_mode(arm))
        await logprobs.send(sender)
        for experiment in _experiments(arm.view):
            await experiment.run(sender)

    await session.each_arm(run)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    yield tally(view, LOGPROBS, logprobs.observe, logprobs.claim(view.candidate))
    for check, observe in ((OFFERED, logprobs.offered), (HELD_BACK, logprobs.around_stops)):
        if (finding := tally(view, check, observe)).status is not Status.SKIPPED:
            yield finding
    experiments = _experiments(view.candidate)
    hot = filters.HOT.observe(view.candidate)
    varies = filters.HOT.shown(view.candidate) and not any(seen.problem for seen in hot)
    for check in dict.fromkeys(experiment.check for experiment in experiments):
        finding = _finding(view, check, [one for one in experiments if one.check is check])
        unearned = not varies and check in filters.MET_BY_ANY_GREEDY_SERVER and finding.status is Status.PASS
        yield replace(finding, status=Status.SKIPPED, summary=_NO_VARIETY) if unearned else finding


def _finding(view: View[NoOptions], check: Check, experiments: list[Experiment]) -> Finding:
    """A pass names the experiments that showed something. It is measured in tokens, since each is tested."""

    def observe(arm: ArmView) -> list[Observation]:
        return [seen for experiment in experiments for seen in experiment.observe(arm)]

    arm = view.candidate
    claim = ", ".join(filter(None, (experiment.shown(arm) for experiment in experiments)))
    finding = tally(view, check, observe, claim)
    tokens = sum(experiment.tokens_tested(arm) for experiment in experiments)
    if finding.status is not Status.PASS or not tokens:
        return finding
    figures = finding.figures | {"tokens": tokens, "smallest_rate_seen": None}
    summary = f"{claim}, over {tokens:,} tokens"
    if check is stray.TOKENS:
        rate = figures["smallest_rate_seen"] = smallest_rate_seen(tokens)
        summary += f" (would show one slip in {1 / rate:,.0f})"
    else:
        figures["not_measured"] = "it shows a parameter that is ignored, not one that is slightly off"
    for experiment in experiments:
        if not experiment.shown(arm):
            seen = experiment.observe(arm)
            summary += f"; skipped {seen[-1].skipped}" if seen else f"; skipped {experiment.name}: not sent"
    return replace(finding, summary=summary, figures=figures)
