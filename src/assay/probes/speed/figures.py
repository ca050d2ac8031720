"""One arm's speed at one concurrency. These findings inform; only the speed-up gates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from assay.probes.framework import ArmView
from assay.probes.speed.measure import THROTTLED, Measured, Rate
from assay.records import Finding, Status
from assay.stats.intervals import Ratio, geometric_mean, percentile


def withheld(rounds: list[Measured]) -> str | None:
    """Why these rounds give no figure, if they give none."""
    # One request at a time is timed alike between waits. Of several, only the luckier rounds would be left.
    throttled = [measured for measured in rounds if measured.throttled]
    if throttled and (len(throttled) == len(rounds) or throttled[0].round.concurrency > 1):
        return (
            f"{THROTTLED} in {len(throttled)} of {len(rounds)} rounds; raise its rate limit to time this load"
        )
    if not any(measured.samples for measured in rounds):
        reasons = sum((measured.left_out for measured in rounds), Counter[str]())
        return f"no valid reply: {reasons.most_common(1)[0][0]}" if reasons else "nothing was measured"
    saturated = [how for measured in rounds if not measured.throttled and (how := measured.saturation)]
    if 2 * len(saturated) >= len(rounds) - len(throttled):
        return f"the client was saturated ({saturated[0]}); give it a free core or lower --concurrency"
    return None


def trusted(rounds: list[Measured]) -> list[Measured]:
    if withheld(rounds):
        return []
    return [measured for measured in rounds if not measured.saturation and not measured.throttled]


def by_workload(rounds: list[Measured], rate: Rate) -> dict[str, list[float]]:
    rates = defaultdict(list)
    for measured in rounds:
        if value := rate(measured):
            rates[measured.round.workload].append(value)
    return rates


def bounds(ratio: Ratio | None) -> dict[str, float | None]:
    low, high = (ratio and ratio.interval()) or (None, None)
    return {"low": low, "high": high}


def _spread(name: str, seconds: Sequence[float]) -> dict[str, float | None]:
    shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
    return {
        f"{name}_{p}_ms": percentile(seconds, share) * 1000 if seconds else None
        for p, share in shares.items()
    }


def arm_findings(arm: ArmView, concurrency: int, rounds: list[Measured]) -> Iterator[Finding]:
    usable = trusted(rounds)
    sent = sum(measured.round.requests for measured in rounds)
    valid = sum(len(measured.samples) for measured in usable)
    common = {"concurrency": concurrency, "requests": sent, "valid_requests": valid}
    where = _circumstances(arm, concurrency, rounds, sent, valid)
    cited = tuple(sample.id for measured in usable[:4] for sample in measured.samples[:1])
    cited = cited or tuple(exchange for measured in rounds[:4] for exchange in measured.failed[:1])
    parts: tuple[tuple[str, Rate, Any, str], ...] = (
        ("decode", lambda m: m.decode_rate, _decode, "each reply came in one piece"),
        ("prefill", lambda m: m.prefill_rate, _prefill, _why_no_prefill(usable)),
        ("throughput", lambda m: m.throughput, _throughput, "nothing was measured"),
    )
    for name, rate, describe, otherwise in parts:
        rates = by_workload(usable, rate)
        ratio = geometric_mean(rates.values())
        figures, detail = describe(usable, ratio)
        figures = {"tokens_per_s": ratio and ratio.value, **bounds(ratio), **figures, **common}
        if ratio is None:
            figures["not_measured"] = reason = withheld(rounds) or otherwise
            yield Finding(f"speed.{name}", arm.name, Status.SKIPPED, reason + where, figures, cited)
            continue
        figures["by_workload"] = {
            kind: m.value for kind, values in rates.items() if (m := geometric_mean([values]))
        }
        interval = f" ({figures['low']:,.1f} to {figures['high']:,.1f})" if figures["low"] else ""
        summary = f"{ratio.value:,.1f} tokens/s{interval}{detail}{where}"
        yield Finding(f"speed.{name}", arm.name, Status.INFO, summary, figures, cited)


def _circumstances(arm: ArmView, concurrency: int, rounds: list[Measured], sent: int, valid: int) -> str:
    where = f" at concurrency {concurrency}" if concurrency > 1 else ""
    if arm.server.slots and arm.server.slots < concurrency:
        where += f", of which the server runs {arm.server.slots:,} at once"
    if 0 < valid < sent:
        where += f"; {sent - valid} of {sent} replies left out"
        throttled = sum(measured.left_out[THROTTLED] for measured in rounds)
        where += f", {throttled} as throttled" if throttled else ""
    return where


def _why_no_prefill(rounds: list[Measured]) -> str:
    if any(sample.hides_reasoning for measured in rounds for sample in measured.samples):
        return "the wait for the first token includes hidden reasoning"
    return "the server gave no count of uncached prompt tokens"


def _decode(rounds: list[Measured], rate: Ratio | None) -> tuple[dict[str, Any], str]:
    samples = [s for measured in rounds for s in measured.samples if s.decode_s > 0 and s.decode_tokens > 0]
    known = all(sample.first_chunk_known for sample in samples)
    figures = {
        "tpot_ms": rate and 1000 / rate.value,
        **_spread("tpot", [sample.decode_s / sample.decode_tokens for sample in samples]),
        "output_tokens": fmean(sample.tokens for sample in samples) if samples else None,
        "first_chunk_known": known,
    }
    caveat = "" if known else "; the first chunk's token count is unknown, and was estimated from its text"
    if any(measured.buffered for measured in rounds):
        caveat += "; replies came in a burst, so something may be buffering the stream"
    return figures, f", TPOT {1000 / rate.value:.2f} ms{caveat}" if rate else ""


def _prefill(rounds: list[Measured], rate: Ratio | None) -> tuple[dict[str, Any], str]:
    samples = [sample for measured in rounds for sample in measured.samples]
    answers = [sample.first_answer_s for sample in samples if sample.first_answer_s is not None]
    lengths = [sample.prompt_tokens for sample in samples if sample.prompt_tokens]
    figures: dict[str, Any] = {
        "ttft_ms": fmean(sample.ttft_s for sample in samples) * 1000 if samples else None,
        **_spread("ttft", [sample.ttft_s for sample in samples]),
        "first_answer_ms": fmean(answers) * 1000 if answers else None,
        "input_tokens": fmean(lengths) if lengths else None,
    }
    if samples and not answers:
        figures["not_measured"] = "first_answer_ms: every reply was still reasoning when it was cut"
    if rate is None:
        return figures, ""
    return figures, f", TTFT {figures['ttft_ms']:,.0f} ms on {figures['input_tokens']:,.0f} tokens"


def _throughput(rounds: list[Measured], rate: Ratio | None) -> tuple[dict[str, Any], str]:
    reached = max((measured.peak_in_flight for measured in rounds), default=None)
    # The rate leaves out rounds with no valid reply. Goodput counts the time that they took.
    fruitful_s = sum(measured.round.wall_s for measured in rounds if measured.samples)
    goodput = rate and rate.value * fruitful_s / sum(measured.round.wall_s for measured in rounds)
    return {"concurrency_reached": reached, "goodput_tokens_per_s": goodput}, " in all, prefill included"


def capacity(arm: ArmView, rounds: list[Measured]) -> Finding:
    tokens = arm.server.kv_capacity_tokens
    sizes = [(s.prompt_tokens or 0) + s.tokens for measured in rounds for s in measured.samples]
    if not tokens or not sizes:
        reason = "no reply was timed" if tokens else "the server does not report its KV capacity"
        figures: dict[str, Any] = {
            "kv_capacity_tokens": tokens,
            "max_concurrency": None,
            "not_measured": reason,
        }
        return Finding("speed.capacity", arm.name, Status.SKIPPED, reason, figures)
    fits = int(tokens / fmean(sizes))
    slots = arm.server.slots
    summary = (
        f"the KV cache holds {tokens:,} tokens: room for {fits:,} requests of {fmean(sizes):,.0f} tokens"
    )
    if slots and slots < fits:
        summary += f", but the server runs at most {slots:,} at once"
    figures = {"kv_capacity_tokens": tokens, "slots": slots, "max_concurrency": min(fits, slots or fits)}
    return Finding("speed.capacity", arm.name, Status.INFO, summary, figures)
