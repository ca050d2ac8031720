"""The candidate's speed over the baseline's, paired by round."""

import math
from collections import defaultdict
from operator import attrgetter
from typing import Any

from assay.probes.framework import View
from assay.probes.framework.causes import guess, speculates
from assay.probes.framework.rerun import rerun_command
from assay.probes.speed.figures import bounds, trusted, withheld
from assay.probes.speed.measure import Measured, Rate
from assay.probes.speed.options import Options
from assay.records import Finding, Status
from assay.stats.intervals import Ratio, geometric_mean, t_quantile

# "Clearly slower" is below these. Restarting a server moves its speed by more than rounds show.
_LIVE_FLOOR = 0.98
_SAVED_FLOOR = 0.90
_CAUSE = "A fallback kernel, or other load on the candidate's machine. Read the server's log."
_DRAFT_CAUSE = "Or drafts cost more than they save: read acceptance.length, and try a shorter draft."
_NOT_PACED = "no round was timed on both; a reply that comes all at once has no decode speed"


def _ratios(baseline: list[Measured], candidate: list[Measured], rate: Rate) -> dict[str, list[float]]:
    theirs = {
        (measured.round.workload, measured.round.number): rate(measured) for measured in trusted(baseline)
    }
    ratios = defaultdict(list)
    for measured in trusted(candidate):
        own, base = rate(measured), theirs.get((measured.round.workload, measured.round.number))
        if own and base:
            ratios[measured.round.workload].append(own / base)
    return ratios


def speedup(
    view: View[Options], concurrency: int, baseline: list[Measured], candidate: list[Measured], alpha: float
) -> Finding:
    wanted = view.options.min_speedup
    ratios = _ratios(baseline, candidate, lambda m: None if m.buffered else m.decode_rate)
    decode = geometric_mean(ratios.values())
    whole = geometric_mean(
        _ratios(baseline, candidate, _throughput_at_full_length(baseline, candidate)).values()
    )
    figures: dict[str, Any] = {
        "speedup": decode and decode.value,
        **bounds(decode),
        "concurrency": concurrency,
    }
    where = f" at concurrency {concurrency}" if concurrency > 1 else ""
    if decode is None:
        reason = figures["not_measured"] = withheld(candidate) or withheld(baseline) or _NOT_PACED
        status = Status.INCONCLUSIVE if wanted else Status.SKIPPED
        if slower := _slower_in_all(whole, min(_SAVED_FLOOR, wanted or 1), alpha):
            status, reason = Status.FAIL, f"{slower}; {reason}"
        return Finding("speed.speedup", view.candidate.name, status, reason + where, figures)

    saved = any(arm.saved for arm in view.arms)
    workloads = {name: mean.value for name, values in ratios.items() if (mean := geometric_mean([values]))}
    figures |= {"by_workload": workloads, "throughput_speedup": whole and whole.value, "min_speedup": wanted}
    figures |= {"rounds": sum(map(len, ratios.values())), "alternated": not saved}
    figures["repeats_needed"] = _repeats_needed(decode, wanted) if wanted and decode.degrees else None
    for name, rate in (("prefill", attrgetter("prefill_rate")), ("goodput", attrgetter("throughput"))):
        paired = geometric_mean(_ratios(baseline, candidate, rate).values())
        figures[name] = {"speedup": paired and paired.value, **bounds(paired)}
    status, outcome = _gate(decode, whole, wanted, _SAVED_FLOOR if saved else _LIVE_FLOOR, alpha)
    drift = "; the interval leaves out drift between restarts" if saved else ""
    return Finding(
        "speed.speedup",
        view.candidate.name,
        status,
        f"{decode.value:.2f}x decode speed{where} ({_spread(figures)}){outcome}{drift}",
        figures,
        tuple(sample.id for rounds in (baseline, candidate) for sample in rounds[0].samples[:1]),
        f"at least {wanted:g} times the baseline's speed"
        if wanted
        else "not clearly slower than the baseline",
        _cause(view) if status is Status.FAIL else None,
        _command(view, concurrency) if status in (Status.FAIL, Status.INCONCLUSIVE) else None,
    )


def _cause(view: View[Options]) -> str:
    return guess(f"{_CAUSE} {_DRAFT_CAUSE}" if speculates(view.candidate) else _CAUSE)


def _spread(figures: dict[str, Any]) -> str:
    low, high, workloads = figures["low"], figures["high"], figures["by_workload"]
    interval = f"95%: {low:.2f} to {high:.2f}" if low else "no interval from one round"
    split = ", ".join(f"{name} {value:.2f}x" for name, value in workloads.items())
    return f"{interval}; {split}" if len(workloads) > 1 else interval


def _command(view: View[Options], concurrency: int) -> str:
    chosen = concurrency > 1 and not view.candidate.saved
    return rerun_command(view, concurrency=concurrency if chosen else None)


def _throughput_at_full_length(baseline: list[Measured], candidate: list[Measured]) -> Rate:
    """A shorter reply spreads its prefill over fewer tokens, so throughputs compare only at one length."""
    lengths = {sample.tokens for measured in (*baseline, *candidate) for sample in measured.samples}
    return lambda measured: measured.throughput if len(lengths) == 1 and not measured.left_out else None


def _clearly_below(ratio: Ratio, limit: float, alpha: float) -> bool:
    interval = ratio.interval(1 - alpha)  # Each of two one-sided tests spends half.
    return interval is not None and interval[1] < limit


def _slower_in_all(whole: Ratio | None, limit: float, alpha: float) -> str | None:
    if whole and _clearly_below(whole, limit, alpha):
        return f"clearly slower with prefill included ({whole.value:.2f}x)"
    return None


def _gate(
    decode: Ratio, whole: Ratio | None, wanted: float | None, floor: float, alpha: float
) -> tuple[Status, str]:
    interval = decode.interval()
    floor = min(floor, wanted or floor)
    if wanted is None and _clearly_below(decode, floor, alpha):
        return Status.FAIL, ": clearly slower"
    if slower := _slower_in_all(whole, min(floor, _SAVED_FLOOR), alpha):
        return Status.FAIL, f": {slower}"
    if interval is None:
        return Status.INCONCLUSIVE if wanted else Status.INFO, ": --repeats 2 or more gives one"
    if wanted is None:
        if interval[1] < floor or (interval[1] < 1 and decode.value < _SAVED_FLOOR):
            return Status.INCONCLUSIVE, ": probably slower; more --repeats would decide"
        return Status.PASS, ""
    if interval[0] >= wanted:
        return Status.PASS, f", which clears {wanted:g}x"
    if interval[1] < wanted:
        return Status.FAIL, f": below the required {wanted:g}x"
    needed = _repeats_needed(decode, wanted)
    return Status.INCONCLUSIVE, f": does not clear {wanted:g}x; about --repeats {needed} would decide"


def _repeats_needed(decode: Ratio, wanted: float) -> int:
    gap = max(abs(math.log(decode.value / wanted)), 1e-3)
    rounds = decode.degrees + 1
    return max(rounds + 1, math.ceil(rounds * ((t_quantile(0.95, 30) + 0.84) * decode.log_error / gap) ** 2))
