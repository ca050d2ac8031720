"""Holds an arm's attempts against its own in a plainer circumstance: less load, or no streaming."""

from collections.abc import Callable, Iterator
from dataclasses import replace as changed

from msgspec.structs import replace

from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.suites import rates
from assay.suites.attempts import Attempt, Pair, Way

_UNDER_LOAD = changed(
    rates.SCORE,
    yardstick="the score at the lowest --concurrency",
    cause="This is a guess: requests in one batch disturb each other, through the KV cache, preemption or "
    "a kernel that only large batches use. Replay the lost problems alone, and read the server's log.",
)
_STREAMED = changed(
    rates.SCORE,
    yardstick="the score without streaming",
    cause="This is a guess: the tool parser loses or alters calls in a stream. Replay a lost problem "
    "both ways.",
)
_UNSTREAMED = changed(
    rates.SCORE,
    yardstick="the score with streaming",
    cause="This is a guess: the tool parser loses or alters calls in a whole reply. Replay a lost problem "
    "both ways.",
)

Control = Callable[[list[Attempt], float], Finding]


def of(attempts: list[Attempt]) -> list[Control]:
    """The controls that these attempts allow. Each takes an arm's attempts and its false-alarm rate."""
    levels = sorted({attempt.way.concurrency for attempt in attempts if attempt.way.concurrency})
    controls = [_load(levels[0], level) for level in levels[1:]]
    if any(attempt.way.unstreamed for attempt in attempts):
        controls += [_streaming(unstreamed=False), _streaming(unstreamed=True)]
    return controls


def judge(arms: dict[str, list[Attempt]], alpha: float) -> Iterator[Finding]:
    controls = of(arms[CANDIDATE])
    for control in controls:
        finding = control(arms[CANDIDATE], alpha / len(controls))
        failed = finding.status is Status.FAIL
        if (
            failed
            and BASELINE in arms
            and control(arms[BASELINE], alpha / len(controls)).status is Status.FAIL
        ):
            finding = pre_existing(finding)
        yield finding


def pre_existing(finding: Finding) -> Finding:
    """The baseline fails in the same way. If the candidate is worse still, its score shows that."""
    figures = finding.figures | {"pre_existing": True}
    return replace(finding, status=Status.INFO, summary=f"pre-existing: {finding.summary}", figures=figures)


def _load(lowest: int, level: int) -> Control:
    def control(attempts: list[Attempt], alpha: float) -> Finding:
        loaded = [attempt for attempt in attempts if attempt.way.concurrency == level]
        pairs = _paired(loaded, attempts, lambda way: way._replace(concurrency=lowest))
        finding = _gate(
            f"tasks.load_{level}", _UNDER_LOAD, pairs, alpha, f"at {level} in flight against {lowest}"
        )
        reached = max((attempt.in_flight for attempt in loaded), default=0)
        if finding.status is Status.PASS and reached < level:
            summary = f"the load reached {reached} requests, so {level} were never in flight"
            return replace(finding, status=Status.INCONCLUSIVE, summary=summary, cause=rates.MORE_DATA)
        return finding

    return control


def _streaming(unstreamed: bool) -> Control:
    def control(attempts: list[Attempt], alpha: float) -> Finding:
        suspects = [a for a in attempts if a.item.has_tools and a.way.unstreamed == unstreamed]
        pairs = _paired(suspects, attempts, lambda way: way._replace(unstreamed=not unstreamed))
        if unstreamed:
            finding = _gate("tasks.unstreamed", _UNSTREAMED, pairs, alpha, "unstreamed against streamed")
        else:
            finding = _gate("tasks.streamed", _STREAMED, pairs, alpha, "streamed against unstreamed")
        # Unlike a level of load, nobody asked for this, so too few problems leave the verdict alone.
        if finding.status is Status.INCONCLUSIVE:
            return replace(finding, status=Status.SKIPPED, cause=None)
        return finding

    return control


def _paired(suspects: list[Attempt], attempts: list[Attempt], plainer: Callable[[Way], Way]) -> list[Pair]:
    """A control that was not served would count as a gain, so its pair is left out."""
    by_way = {(attempt.item, attempt.way): attempt for attempt in attempts}
    found = ((by_way.get((suspect.item, plainer(suspect.way))), suspect) for suspect in suspects)
    return [Pair(control, suspect) for control, suspect in found if control and control.served]


def _gate(check: str, rate: rates.Rate, pairs: list[Pair], alpha: float, label: str) -> Finding:
    if not pairs:
        summary = f"{label}: no request of the control was served"
        return Finding(check, CANDIDATE, Status.INCONCLUSIVE, summary, cause="Read the server's log.")
    # A reply that loses its calls gains every problem that wants none, which would hide the loss.
    telling = [pair for pair in pairs if not pair.candidate.item.wants_no_call] or pairs
    finding = rates.gate(check, rate, telling, alpha, None)
    return replace(finding, summary=f"{label}: {finding.summary}")
