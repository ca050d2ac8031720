"""The speed probe's findings, and the second look that an unsure speed-up gets."""

from collections.abc import Iterator

from assay.probes.framework import Session, View
from assay.probes.framework.causes import guess
from assay.probes.speed.collect import send_rounds
from assay.probes.speed.figures import arm_findings, capacity, trusted
from assay.probes.speed.measure import EMPTY, Measured, measure
from assay.probes.speed.options import Options, rounds_of
from assay.probes.speed.speedup import speedup
from assay.records import Finding, Status

_SECOND_LOOK = 3  # times as many rounds


async def measure_until_sure(session: Session[Options]) -> None:
    options = session.options
    repeats = rounds_of(session.settings, options)
    await send_rounds(session, repeats, session.settings.concurrency or (1,))
    if session.baseline and session.candidate and not (options.repeats or options.min_speedup):
        findings = (f for f in judge(session.view) if f.check == "speed.speedup")
        if unsure := [f.figures["concurrency"] for f in findings if f.status is Status.INCONCLUSIVE]:
            await send_rounds(session, _SECOND_LOOK * repeats, unsure)


def judge(view: View[Options]) -> Iterator[Finding]:
    measured = [measure(arm) for arm in view.arms]
    levels = sorted({m.round.concurrency for rounds in measured for m in rounds})
    for level in levels:
        at_level = [[m for m in rounds if m.round.concurrency == level] for rounds in measured]
        if view.baseline:
            # Each of the two looks spends half.
            yield speedup(view, level, at_level[0], at_level[1], view.alpha / len(levels) / 2)
        for arm, rounds in zip(view.arms, at_level, strict=True):
            yield from arm_findings(arm, level, rounds) if rounds else ()
    for arm, rounds in zip(view.arms, measured, strict=True):
        # With no speed at all, a capacity must not make the probe look as if it had been run.
        timed = any(trusted([m for m in rounds if m.round.concurrency == level]) for level in levels)
        yield capacity(arm, rounds if timed else [])
    yield from _refusals(view, measured[-1])
    yield from _blanks(view, measured)
    if view.options.min_speedup and not view.baseline:
        summary = "--min-speedup needs a baseline: use `assay compare`"
        yield Finding("speed.speedup", view.candidate.name, Status.INCONCLUSIVE, summary)


def _refusals(view: View[Options], rounds: list[Measured]) -> Iterator[Finding]:
    """The checks on every exchange let a refusal pass, since a prompt may simply not fit."""
    replies = (
        view.candidate.reply(f"{m.round.prefix}{slot}")
        for m in rounds
        if m.failed
        for slot in range(m.round.requests)
    )
    if refused := next((reply for reply in replies if reply and reply.refused), None):
        yield Finding(
            "speed.accepted",
            view.candidate.name,
            Status.INCONCLUSIVE,
            f"the server refused speed requests ({refused.failure})",
            exchanges=(refused.id,),
            cause="Lower --input-tokens, --output-tokens or --concurrency to what the server allows.",
        )


def _blanks(view: View[Options], measured: list[list[Measured]]) -> Iterator[Finding]:
    """A capped reply may be blank, but a server that is mostly so on long prompts must not pass."""

    def mostly_blank(rounds: list[Measured], workload: str) -> list[Measured]:
        own = [m for m in rounds if m.round.workload == workload]
        return own if 2 * sum(m.left_out[EMPTY] for m in own) > sum(m.round.requests for m in own) else []

    for workload in view.options.workloads:
        blank = mostly_blank(measured[-1], workload)
        if blank and not (view.baseline and mostly_blank(measured[0], workload)):
            replies = (view.candidate.reply(f"{m.round.prefix}0") for m in blank[:3])
            yield Finding(
                "speed.answered",
                view.candidate.name,
                Status.INCONCLUSIVE,
                f"most speed replies on {workload} were blank, so they have no speed",
                exchanges=tuple(reply.id for reply in replies if reply),
                cause=guess("Output breaks on prompts of this length. Run the context probe."),
            )
            return
