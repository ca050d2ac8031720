"""The table of a run: each figure of the baseline beside the candidate's, and whether that is a gain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from assay.evidence.manifest import Manifest
from assay.probes.framework.registry import value_of
from assay.records import BASELINE, CANDIDATE, Finding, Result, Status, share_text
from assay.report import soak

NOT_MEASURED = "not measured"
DIVERGENCE = "distribution.divergence"
_AGREEMENT = "Agreement on the best next token"
_DIVERGENCE = "Divergence of next-token odds (KL)"
_CAPACITY = "KV capacity: room for context"
_MEMORY = "KV cache: memory used"
# Restarting a server moves its speed by about this much, so a smaller change is neither gain nor loss.
_LEAST_CHANGE = 0.02
_SCALE = (
    "Divergence is how far the odds of the next token lie from the {against}'s, on the same "
    "{tokens:,} tokens of text. Its unit is the nat, and 0 means identical. For scale, rounding gives about "
    "0.001; on a small model, 8-bit weights give 0.003 and 4-bit weights 0.14."
)
_GOODPUT = "Goodput is the tokens of complete, ungarbled replies over all the time taken, prefill included."
_RANGES = "Ranges are 95% intervals (90% for scores); a change is unclear if its range includes zero."


class Trend(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"  # noise could explain it
    NEUTRAL = ""


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    baseline: str = NOT_MEASURED
    candidate: str = NOT_MEASURED
    change: str = ""
    trend: Trend = Trend.NEUTRAL
    phrase: str = ""  # the change as the opening sentence gives it
    checks: tuple[str, ...] = ()  # the findings that it repeats

    @property
    def is_speed(self) -> bool:
        return any(check.startswith("speed.") for check in self.checks)

    @property
    def measured(self) -> bool:
        return (self.baseline, self.candidate) != (NOT_MEASURED, NOT_MEASURED)


class _Speed(NamedTuple):
    name: str
    noun: str
    check: str
    figure: str
    paired: str | None  # where the speed-up's figures hold its interval; None is among its own


_SPEEDS = (
    _Speed("Decode: writing the reply", "decode speed", "speed.decode", "tokens_per_s", None),
    _Speed("Prefill: reading the prompt", "prefill speed", "speed.prefill", "tokens_per_s", "prefill"),
    _Speed("Goodput: usable output", "goodput", "speed.throughput", "goodput_tokens_per_s", "goodput"),
)


def rows(manifest: Manifest | None, result: Result) -> list[Row]:
    """A comparison of servers has every main row, measured or not. Anything else has what was measured."""
    scores = list(_scores(result))
    if manifest is None:
        return scores
    if manifest.probes == ("load",):
        return list(_loads(result))
    found = [*(scores or [Row("Task scores")]), *_perplexity(result), *_closeness(manifest, result)]
    found += [*_speeds(result), *_loads(result), *_acceptance(result)]
    found += [_capacity(manifest), *_memory(manifest)]
    return found if BASELINE in manifest.arms else [row for row in found if row.measured]


def notes(table: list[Row], result: Result) -> list[str]:
    """What a newcomer needs in order to read these rows."""
    shown = {check for row in table for check in row.checks}
    lines = []
    if DIVERGENCE in shown:
        lines.append(_SCALE.format_map(_figures(result, DIVERGENCE)))
    if "speed.throughput" in shown:
        lines.append(_GOODPUT)
    if soak.FIGURES in shown:
        lines.append(soak.note(result))
    if any(" to " in row.change for row in table):
        lines.append(_RANGES)
    return lines


def _figures(
    result: Result, check: str, arm: str = CANDIDATE, concurrency: int | None = None
) -> dict[str, Any]:
    found = (f.figures for f in result.findings if (f.check, f.arm) == (check, arm))
    return next((figures for figures in found if concurrency in (None, figures.get("concurrency"))), {})


def _cell(value: float | None, style: str, unit: str = "") -> str:
    return NOT_MEASURED if value is None else f"{value:{style}}{unit}"


def _trend(low: float, high: float) -> Trend:
    """From the interval of a change in something of which more is better."""
    if low > 0:
        return Trend.BETTER
    return Trend.WORSE if high < 0 else Trend.UNCLEAR


def _status(finding: Finding) -> Status:
    """A waiver changes the verdict, and not what was measured."""
    return Status(finding.figures.get("waived_status", finding.status))


def _scores(result: Result) -> Iterator[Row]:
    for finding in result.findings:
        figures = finding.figures
        if not finding.check.startswith("tasks.score") or "problems" not in figures:
            continue
        part = finding.check.removeprefix("tasks.score").lstrip("_")
        subject = part or " + ".join(figures.get("suites", ())) or figures.get("measure", "tasks")
        name = f"Score: {subject} ({figures['problems']:,} problems)"
        if "baseline" not in figures:
            yield Row(name, candidate=f"{figures['score']:.1%}", checks=(finding.check,))
            continue
        points, low, high = (100 * figures[key] for key in ("difference", "low", "high"))
        yield Row(
            name,
            f"{figures['baseline']:.1%}",
            f"{figures['candidate']:.1%}",
            f"{points:+.1f} points ({low:+.1f} to {high:+.1f})",
            Trend.WORSE if _status(finding) is Status.FAIL else _trend(low, high),
            f"{points:+.1f} points on {subject}" if points and (not part or high < 0) else "",
            (finding.check,),
        )


def _perplexity(result: Result) -> Iterator[Row]:
    finding = result.find("perplexity.paired") or result.find("perplexity.value")
    if finding is None or not finding.figures.get("perplexity"):
        return
    ours, theirs = finding.figures["perplexity"], finding.figures.get("baseline_perplexity")
    row = Row("Perplexity: lower is better", _cell(theirs, ".3f"), f"{ours:.3f}")
    if theirs:
        change = f"{ours / theirs - 1:+.1%}"
        # A fall fails too, since a broken attention mask lowers it.
        trend = Trend.WORSE if _status(finding) is Status.FAIL else Trend.NEUTRAL
        row = replace(row, change=change, trend=trend, phrase=f"{change} in perplexity")
    yield row


def _closeness(manifest: Manifest, result: Result) -> list[Row]:
    finding = result.find(DIVERGENCE)
    if finding is None or finding.figures.get("kl_nats") is None:
        return [Row(_AGREEMENT), Row(_DIVERGENCE)]
    figures, status = finding.figures, _status(finding)
    agreement, against_baseline = figures["best_token_agreement"], figures["against"] == BASELINE
    yardstick = "(reference)" if against_baseline else NOT_MEASURED
    suffix = "" if against_baseline else ", against the reference model"
    # Within a margin that the user chose, other tokens are still a cost. Within rounding they are not.
    by_margin = value_of(manifest.settings, "expect") == "close"
    costs = agreement < 1 and (status is Status.FAIL or by_margin)
    place, trend = {
        Status.FAIL: ("over", Trend.WORSE),
        Status.PASS: ("within", Trend.NEUTRAL),
    }.get(status, ("too near", Trend.UNCLEAR))
    differing = round((1 - agreement) * figures["tokens"])
    return [
        Row(
            _AGREEMENT + suffix,
            yardstick,
            f"{agreement:.1%}",
            f"{differing:,} of {figures['tokens']:,} differ",
            Trend.WORSE if costs else Trend.NEUTRAL,
            f"{share_text(1 - agreement)} of the best-token choices",
        ),
        Row(
            _DIVERGENCE + suffix,
            yardstick,
            f"{figures['kl_nats']:.4f} nats",
            f"{place} the limit of {figures['limit']:.3g}",
            trend,
            checks=(DIVERGENCE,),
        ),
    ]


def _speeds(result: Result) -> Iterator[Row]:
    levels = {f.figures["concurrency"] for f in result.findings if f.check == "speed.decode" and f.figures}
    for level in sorted(levels) or [1]:
        for speed in _SPEEDS:
            yield _speed(result, speed, level)


def _speed(result: Result, speed: _Speed, level: int) -> Row:
    load = f" at {level:,} requests at once" if level > 1 else ""
    theirs, ours = (
        _figures(result, speed.check, arm, level).get(speed.figure) for arm in (BASELINE, CANDIDATE)
    )
    row = Row(speed.name + load, _cell(theirs, ",.1f", " tokens/s"), _cell(ours, ",.1f", " tokens/s"))
    if row.measured:
        row = replace(row, checks=(speed.check,))
    if not (theirs and ours):
        return row
    ratio, speedup = ours / theirs, _figures(result, "speed.speedup", concurrency=level)
    paired = speedup.get(speed.paired, {}) if speed.paired else speedup
    change, trend = f"{ratio - 1:+.0%}", Trend.UNCLEAR
    phrase = f"{change} in {speed.noun}{load}"
    if paired.get("low"):
        # Rounds that only one arm finished count in the ratio. Its spread comes from those that both did.
        low, high = (ratio * paired[bound] / paired["speedup"] - 1 for bound in ("low", "high"))
        change, trend = f"{change} ({low:+.0%} to {high:+.0%})", _trend(low, high)
    if abs(ratio - 1) < _LEAST_CHANGE and trend is not Trend.UNCLEAR:
        trend = Trend.NEUTRAL
    return replace(row, change=change, trend=trend, phrase=phrase if abs(ratio - 1) >= _LEAST_CHANGE else "")


def _loads(result: Result) -> Iterator[Row]:
    for name, cells in soak.lines(result):
        theirs, ours = (cells.get(arm, NOT_MEASURED) for arm in (BASELINE, CANDIDATE))
        yield Row(name, theirs, ours, checks=(soak.FIGURES,))


def _acceptance(result: Result) -> Iterator[Row]:
    cells = []
    for arm in (BASELINE, CANDIDATE):
        figures = _figures(result, "acceptance.length", arm)
        cells.append("about " * bool(figures.get("estimated")) + _cell(figures.get("length"), ".2f"))
    row = Row("Tokens a step, with speculative decoding", cells[0], cells[1])
    if row.measured:
        yield row


def _capacity(manifest: Manifest) -> Row:
    records = (manifest.arms.get(arm) for arm in (BASELINE, CANDIDATE))
    theirs, ours = (record.server.kv_capacity_tokens if record else None for record in records)
    row = Row(_CAPACITY, _cell(theirs, ",", " tokens"), _cell(ours, ",", " tokens"))
    if not (theirs and ours):
        return row
    change = ours / theirs - 1
    if abs(change) < _LEAST_CHANGE:
        return replace(row, change="the same" if ours == theirs else f"{change:+.1%}")
    trend = _trend(change, change)
    return replace(row, change=f"{change:+.0%}", trend=trend, phrase=f"{change:+.0%} in KV capacity")


def _memory(manifest: Manifest) -> Iterator[Row]:
    """A server that is given a number of tokens, and not of bytes, shows a smaller cache only here."""
    records = (manifest.arms.get(arm) for arm in (BASELINE, CANDIDATE))
    theirs, ours = (record.server.kv_cache_mib if record else None for record in records)
    row = Row(_MEMORY, _cell(theirs, ",.1f", " MiB"), _cell(ours, ",.1f", " MiB"))
    if theirs and ours:
        change = ours / theirs - 1
        row = replace(row, change="the same" if ours == theirs else f"{change:+.0%}")
        if abs(change) >= _LEAST_CHANGE:
            phrase = f"{abs(theirs - ours):,.0f} MiB of free memory"
            row = replace(row, trend=_trend(-change, -change), phrase=phrase)
    if row.measured:
        yield row
