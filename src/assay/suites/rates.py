"""Gates a success rate, either the score or the natural-stop rate, against the baseline's."""

from dataclasses import asdict, dataclass

from msgspec.structs import replace

from assay.records import CANDIDATE, Finding, Status
from assay.stats.paired import PairedRates, compare_rates
from assay.suites.attempts import Measure, Pair, by_problem, exchanges, lost, solved, stopped, telling_score


@dataclass(frozen=True, slots=True)
class Rate:
    name: str
    measure: Measure
    floor: float  # If neither arm is above this, being no worse proves nothing.
    at_floor: str
    floor_advice: str
    cause: str
    yardstick: str = "the baseline's"


SCORE = Rate(
    "score",
    solved,
    0.1,
    "both arms score near zero, so a drop could not show",
    "Use an easier suite, or raise --max-tokens.",
    "The candidate solves fewer problems. Replay the lost ones. If they ran out of budget, look at "
    "stop tokens and the template; otherwise at quantisation, the KV cache and the draft verifier.",
)
NATURAL_STOP = Rate(
    "natural-stop rate",
    stopped,
    0.5,
    "neither arm finishes most replies",
    "Raise --max-tokens, or lower --reasoning-effort.",
    "The candidate finishes fewer replies. Look for loops, a lost EOS token, or a changed reasoning setting.",
)
MAX_LEFT_OUT = 0.05  # A baseline that fails a larger share of its requests is no yardstick.
MORE_DATA = "Add problems with another --suite or a higher --limit. More --seeds help too, but less."


def gate(
    check: str, rate: Rate, pairs: list[Pair], alpha: float, margin: float | None, *, part: bool = False
) -> Finding:
    """A `part` of a pooled test can fail by itself, but leaves it to the whole to have enough problems."""
    finding = gate_rates(check, rate, *by_problem(pairs, rate.measure), alpha, margin)
    if any(pair.candidate.item.wants_no_call for pair in pairs):
        best = max(telling_score(list(arm), rate.measure) for arm in zip(*pairs, strict=True))
        if finding.status is not Status.FAIL and best <= rate.floor:
            finding = _at_floor(finding, rate, finding.summary.partition(": ")[0])
    if part and finding.status is Status.INCONCLUSIVE and not finding.figures.get("at_floor"):
        finding = replace(finding, status=Status.INFO, cause=None)
    return replace(finding, exchanges=exchanges(lost(pairs, rate.measure) or pairs[:1]))


def gate_rates(
    check: str, rate: Rate, baseline: list[float], candidate: list[float], alpha: float, margin: float | None
) -> Finding:
    """From each problem's rate on the two sides."""
    result = compare_rates(baseline, candidate, alpha, margin)
    status = Status(result.status)
    figures = asdict(result) | {"margin": margin, "alpha": alpha}
    del figures["status"]
    measured = (
        f"{rate.name} {result.candidate:.1%} against {result.baseline:.1%} on {result.problems} problems "
        f"({100 * result.difference:+.1f} points, "
        f"90% interval {100 * result.low:+.1f} to {100 * result.high:+.1f})"
    )
    bound = "is no lower than" if margin is None else f"is less than {100 * margin:g} points below"
    finding = Finding(
        check,
        CANDIDATE,
        status,
        f"{measured}: {_reading(result, margin)}",
        figures,
        expected=f"the {rate.name} {bound} {rate.yardstick}",
        cause={Status.FAIL: rate.cause, Status.INCONCLUSIVE: MORE_DATA}.get(status),
    )
    if status is not Status.FAIL and max(result.baseline, result.candidate) <= max(rate.floor, margin or 0):
        return _at_floor(finding, rate, measured)
    return finding


def _at_floor(finding: Finding, rate: Rate, measured: str) -> Finding:
    return replace(
        finding,
        status=Status.INCONCLUSIVE,
        summary=f"{measured}: {rate.at_floor}",
        figures=finding.figures | {"problems_needed": None, "detectable_drop": None, "at_floor": True},
        cause=rate.floor_advice,
    )


def optional(finding: Finding) -> Finding:
    """A second reading of the same replies, such as a strict filter, may be beyond the model."""
    if finding.figures.get("at_floor"):
        return replace(finding, status=Status.INFO, cause=None)
    return finding


def _reading(result: PairedRates, margin: float | None) -> str:
    if result.status == "fail":
        beyond = "" if margin is None else f", estimated beyond the {100 * margin:g}-point margin"
        return f"a real drop{beyond} (p = {result.p_value:.1g})"
    if result.status == "pass" and margin is not None:
        return f"within the {100 * margin:g}-point margin"
    if result.status == "pass":
        return f"no drop found, though one under {100 * (result.detectable_drop or 1):.0f} points could hide"
    doubt = (
        "too few to show any drop" if margin is None else f"the {100 * margin:g}-point margin is not cleared"
    )
    if result.problems_needed is None:
        return f"{doubt}, and no sample size would decide at these rates"
    return f"{doubt}; about {result.problems_needed} problems would decide"
