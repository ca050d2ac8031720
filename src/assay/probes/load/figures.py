"""Throughput, latency and cache hits at each load and over time, from the rows in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from assay.probes.load.examination import Found
from assay.probes.load.ledger import Fate, Row, rows
from assay.probes.load.options import TimeLimits, time_limits
from assay.probes.load.playing import LOST_WORKER
from assay.probes.load.setting_up import SETUP, TRACE, Setup, TraceFacts
from assay.probes.load.survey import Survey
from assay.records import Finding, Status

FIGURES = "load.figures"
_BUCKET = math.log(1.005)  # A quantile is right to a quarter of a percent.
_SHORTEST_S = 1e-6
_MOMENTS, _LEAST_ROWS_A_MOMENT = 60, 20
# The client is behind if a hundredth of its requests left so late, and that is a part of the latency.
_LATE_S, _LATE_SHARE_OF_TTFT = 0.02, 0.1


@dataclass(slots=True)
class _Times:
    buckets: Counter[int] = field(default_factory=Counter)
    total_s: float = 0.0

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self.buckets[round(math.log(max(seconds, _SHORTEST_S)) / _BUCKET)] += 1
            self.total_s += seconds

    def quantile_s(self, share: float) -> float:
        wanted = share * self.buckets.total()
        for bucket in sorted(self.buckets):
            wanted -= self.buckets[bucket]
            if wanted <= 0:
                return math.exp(bucket * _BUCKET)
        return 0.0

    def in_ms(self) -> dict[str, float] | None:
        if not self.buckets:
            return None
        quantiles = {f"p{percent}": self.quantile_s(percent / 100) for percent in (50, 90, 99)}
        seconds = {"mean": self.total_s / self.buckets.total()} | quantiles
        return {name: round(1000 * value, 3) for name, value in seconds.items()}


@dataclass(slots=True)
class _Totals:
    began: float = math.inf
    ended: float = -math.inf
    counts: Counter[str] = field(default_factory=Counter)
    busy_s: float = 0.0
    peak: int = 0
    times: dict[str, _Times] = field(default_factory=lambda: defaultdict(_Times))

    def add(self, row: Row, is_good: bool) -> None:
        counts = self.counts
        self.began, self.ended = min(self.began, row.due), max(self.ended, row.end)
        self.busy_s, self.peak = self.busy_s + row.end_s - row.left_s, max(self.peak, row.in_flight + 1)
        counts["requests"] += 1
        counts["wanted"] += row.fate is not Fate.CANCELLED
        counts["overloaded"] += row.fate in (Fate.OVERLOADED, Fate.UNREACHED)
        counts["throttled"] += row.throttled
        self.times["lag"].add(row.lag_s)
        if not row.fate.is_served:
            return
        counts["served"] += 1
        counts["good"] += is_good
        counts["prompt_tokens"] += row.prompt_tokens or 0
        counts["output_tokens"] += row.output_tokens or 0
        counts["cache_reports"] += row.cached_tokens is not None
        counts["cached_tokens"] += row.cached_tokens or 0
        for name, seconds in (("ttft", row.first_token_s), ("tpot", row.tpot_s), ("e2el", row.end_s)):
            self.times[name].add(seconds)

    def figures(self, seconds: float | None = None) -> dict[str, Any]:
        counts, seconds = self.counts, seconds or max(self.ended - self.began, _SHORTEST_S)
        knows_hits = counts["cache_reports"] and counts["prompt_tokens"]
        return {name: counts[name] for name in ("requests", "served", "overloaded", "throttled")} | {
            "seconds": seconds,
            "mean_in_flight": self.busy_s / seconds,
            "requests_per_s": counts["served"] / seconds,
            "goodput_per_s": counts["good"] / seconds,
            "good_share": counts["good"] / max(counts["wanted"], 1),
            "prompt_tokens_per_s": counts["prompt_tokens"] / seconds if counts["prompt_tokens"] else None,
            "output_tokens_per_s": counts["output_tokens"] / seconds if counts["output_tokens"] else None,
            "cache_hit_rate": counts["cached_tokens"] / counts["prompt_tokens"] if knows_hits else None,
            **{f"{name}_ms": self.times[name].in_ms() for name in ("ttft", "tpot", "e2el", "lag")},
        }


def _is_good(row: Row, limits: TimeLimits, cleared: Container[str], wrong: Container[int]) -> bool:
    """An unstreamed reply has its first token when it ends, and no time between tokens."""
    if not row.fate.is_served or row.breaches or row.leaked is not None or row.number in wrong:
        return False
    first_token_s = row.end_s if row.first_token_s is None else row.first_token_s
    on_time = first_token_s <= limits.ttft and (row.tpot_s or 0) <= limits.tpot and row.end_s <= limits.e2el
    return on_time and (row.fate is not Fate.SUSPECT or row.digest in cleared)


def findings(survey: Survey) -> Iterator[Finding]:
    arm, options = survey.arm, survey.view.options
    if not survey.fates:
        return
    stages, limits = msgspec.convert(arm.note(SETUP), Setup).stages, time_limits(options.goodput)
    cleared = {case.row.digest for case in survey.found(Found.EXPLAINED)}
    wrong = [case.row for case in survey.proven]
    wrong_numbers = {row.number for row in wrong}
    moments = min(_MOMENTS, survey.fates.total() // _LEAST_ROWS_A_MOMENT + 1)
    moment_s = max(survey.seconds, _SHORTEST_S) / moments
    by_stage: dict[int, _Totals] = defaultdict(_Totals)
    by_moment = [_Totals() for _ in range(moments if options.is_soak else 0)]
    for row in rows(arm):
        is_good = _is_good(row, limits, cleared, wrong_numbers)
        by_stage[row.stage].add(row, is_good)
        if by_moment:
            by_moment[min(int(row.end / moment_s), moments - 1)].add(row, is_good)
    levels = [
        {"name": stages[place].name, "load": stages[place].concurrency or stages[place].rate}
        | {"began_s": totals.began, "peak_in_flight": None if options.has_workers else totals.peak}
        | totals.figures()
        for place, totals in sorted(by_stage.items())
    ]
    figures = {"levels": levels, "is_soak": options.is_soak, "goodput": options.goodput}
    if by_moment:
        figures["timeline"] = [_moment(totals, at, moment_s) for at, totals in enumerate(by_moment)]
        figures["wrong_at_s"] = [row.end for row in (*wrong, *survey.leaks)]
    yield Finding(FIGURES, arm.name, Status.INFO, _in_words(levels[-1]), figures)
    yield from _of_the_client(survey, levels)
    yield from _of_the_trace(survey, list(by_stage.values()))


def _moment(totals: _Totals, place: int, seconds: float) -> dict[str, float | None]:
    figures = totals.figures(seconds)
    medians = {name: (figures[name] or {}).get("p50") for name in ("ttft_ms", "tpot_ms")}
    rates = {name: figures[name] for name in ("requests_per_s", "goodput_per_s", "cache_hit_rate")}
    return {"at_s": (place + 0.5) * seconds} | medians | rates


def _in_words(level: dict[str, Any]) -> str:
    parts = [f"{level['requests_per_s']:,.1f} replies/s"]
    for name in ("ttft", "tpot"):
        if times := level[f"{name}_ms"]:
            parts.append(f"median {name.upper()} {times['p50']:,.1f} ms")
    if level["overloaded"] or level["throttled"]:
        parts.append(f"{level['overloaded']:,} turned away and {level['throttled']:,} served after a 429")
    return f"at {level['name']}: {', '.join(parts)}"


def _of_the_client(survey: Survey, levels: list[dict[str, Any]]) -> Iterator[Finding]:
    remarks = []
    for level in levels if survey.view.options.is_soak else ():
        late_ms, ttft_ms = level["lag_ms"]["p99"], (level["ttft_ms"] or {}).get("p99", 0)
        if late_ms > max(1000 * _LATE_S, _LATE_SHARE_OF_TTFT * ttft_ms):
            remarks.append(
                f"the client fell behind at {level['name']}: one request in a hundred left {late_ms:,.0f} ms "
                "late or more, which counts in its latency; add --workers"
            )
    if deaths := len(survey.arm.note_keys(LOST_WORKER)):
        remarks.append(f"workers that died: {deaths}; the requests that they had in flight were sent again")
    if remarks:
        yield Finding("load.client", survey.arm.name, Status.INFO, "; ".join(remarks), {"deaths": deaths})


def _of_the_trace(survey: Survey, stages: list[_Totals]) -> Iterator[Finding]:
    if (noted := survey.arm.note(TRACE)) is None:
        return
    facts, counts = msgspec.convert(noted, TraceFacts), sum((one.counts for one in stages), Counter[str]())
    rate = _Totals(counts=counts).figures(1.0)["cache_hit_rate"]
    got = (
        "the server does not count cached tokens"
        if rate is None
        else f"{rate:.1%} of prompt tokens were cached"
    )
    summary = f"{counts['requests']:,} of {facts.requests:,} requests were sent; {got}, "
    summary += f"and the trace allows {facts.hit_rate_allowed:.1%}"
    summary += f". {facts.warning}" if facts.too_long else ""
    figures = msgspec.to_builtins(facts) | {"cache_hit_rate": rate}
    yield Finding("load.trace", survey.arm.name, Status.INFO, summary, figures)
