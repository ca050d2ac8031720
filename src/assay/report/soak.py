"""A soak's figures: the lines of the run's table, and the plots against load and over time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from assay.records import BASELINE, CANDIDATE, Result
from assay.report.canvas import BAD, MUTED, SERIES, Plot, draw, legend

Figures = dict[str, Any]
FIGURES = "load.figures"
NOTE = (
    "TTFT is the time from when a request was due to its first token, and TPOT the time for each later one. "
    "Goodput counts the replies that were right{limits}."
)
_COLOURS = {BASELINE: MUTED, CANDIDATE: SERIES[0]}
_LABELS = {
    "requests_per_s": "replies/s",
    "ttft_ms": "TTFT, ms",
    "tpot_ms": "TPOT, ms",
    "cache_hit_rate": "cache hit rate",
}
_PANELS = {"throughput": ("requests_per_s", "cache_hit_rate"), "latency": ("ttft_ms", "tpot_ms")}


class Line(NamedTuple):
    name: str
    cells: dict[str, str]  # by arm


def _by_arm(result: Result) -> dict[str, Figures]:
    return {f.arm: f.figures for f in result.findings if f.check == FIGURES and f.figures["is_soak"]}


def note(result: Result) -> str:
    limits = next(iter(_by_arm(result).values()))["goodput"]
    return NOTE.format(limits=f" and within {limits} ms" if limits else "")


def lines(result: Result) -> list[Line]:
    table: dict[str, dict[str, str]] = {}
    for arm, figures in _by_arm(result).items():
        for level in figures["levels"]:
            for name, cell in _cells(level):
                table.setdefault(f"At {level['name']}: {name}", {})[arm] = cell
    return [Line(*item) for item in table.items()]


def _cells(level: Figures) -> Iterator[tuple[str, str]]:
    tokens = f", {level['output_tokens_per_s']:,.0f} tokens/s" if level["output_tokens_per_s"] else ""
    yield "throughput", f"{_number(level['requests_per_s'])} replies/s{tokens}"
    yield "goodput", f"{_number(level['goodput_per_s'])} replies/s, {level['good_share']:.1%} of requests"
    for name in ("ttft", "tpot"):
        if times := level[f"{name}_ms"]:
            yield name.upper(), f"median {_number(times['p50'])} ms, p99 {_number(times['p99'])} ms"
    if level["cache_hit_rate"] is not None:
        yield "cache hits", f"{level['cache_hit_rate']:.1%} of prompt tokens"
    if level["overloaded"] or level["throttled"]:
        yield "overload", f"{level['overloaded']:,} turned away, {level['throttled']:,} served after a 429"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plots(result: Result) -> Iterator[Plot]:
    arms = _by_arm(result)
    for subject, names in _PANELS.items():
        if any(len(figures["levels"]) > 1 for figures in arms.values()):
            for name in _measured(arms, "levels", names):
                caption = "The dashed line is " + ("goodput." if subject == "throughput" else "the p99.")
                svg = draw(f"{name}-by-load", partial(_against_load, arms, name))
                yield Plot(f"{_title(name)} against load", "" if name == "cache_hit_rate" else caption, svg)
    for names in _PANELS.values():
        for name in _measured(arms, "timeline", names):
            caption = "Medians. " * name.endswith("_ms") + "Dotted lines part the stages."
            caption += " Red lines mark wrong replies." * any(one["wrong_at_s"] for one in arms.values())
            yield Plot(f"{_title(name)} over time", caption, draw(name, partial(_over_time, arms, name)))


def _title(name: str) -> str:
    return {"requests_per_s": "Throughput", "cache_hit_rate": "Cache hits"}.get(name, _LABELS[name][:4])


def _measured(arms: dict[str, Figures], part: str, names: tuple[str, ...]) -> list[str]:
    points = [point for figures in arms.values() for point in figures[part]]
    return [name for name in names if sum(point[name] is not None for point in points) > len(arms)]


def _against_load(arms: dict[str, Figures], name: str, axes: Any) -> None:
    for arm, figures in arms.items():
        levels = [level for level in figures["levels"] if level[name] is not None]
        loads, values = [level["load"] for level in levels], [level[name] for level in levels]
        dashed = [level["goodput_per_s"] for level in levels] if name == "requests_per_s" else []
        if name.endswith("_ms"):
            values, dashed = [times["p50"] for times in values], [times["p99"] for times in values]
        axes.plot(loads, values, "o-", color=_COLOURS[arm], label=arm, markersize=4)
        if dashed:
            axes.plot(loads, dashed, "--", color=_COLOURS[arm], linewidth=1)
    levels = max((figures["levels"] for figures in arms.values()), key=len)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks([level["load"] for level in levels], [f"{level['load']:g}" for level in levels])
    unit = levels[0]["name"].partition(" ")[2]
    axes.set(
        xlabel="requests in flight" if unit == "in flight" else unit, ylabel=_LABELS[name], ylim=(0, None)
    )
    legend(axes)


def _over_time(arms: dict[str, Figures], name: str, axes: Any) -> None:
    for arm, figures in arms.items():
        points = [
            (moment["at_s"], moment[name]) for moment in figures["timeline"] if moment[name] is not None
        ]
        axes.plot([at for at, _ in points], [value for _, value in points], color=_COLOURS[arm], label=arm)
        for level in figures["levels"][1:]:
            axes.axvline(level["began_s"], color=_COLOURS[arm], linestyle=":", linewidth=1)
        for at_s in figures["wrong_at_s"]:
            axes.axvline(at_s, color=BAD, linewidth=1)
    axes.set(xlabel="seconds of load", ylabel=_LABELS[name], xlim=(0, None), ylim=(0, None))
    legend(axes)
