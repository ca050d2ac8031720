"""The plots of a run and of a matrix. Each is drawn from findings' figures, and only if it has data."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

from assay.evidence.matrix import Row
from assay.records import BASELINE, CANDIDATE, Finding, Result
from assay.report import soak
from assay.report.canvas import BAD, MUTED, SERIES, Plot, Point, draw, errors, forest, legend, series, short
from assay.report.content import Cell, task_scores

_COLOURS = {BASELINE: MUTED, CANDIDATE: SERIES[0]}
_OUTCOMES = {"pass": (SERIES[2], "o"), "inconclusive": (SERIES[4], "s"), "fail": (BAD, "X")}
_MAX_LABELS = 12


def run_plots(result: Result) -> list[Plot]:
    def having(prefix: str, figure: str) -> list[Finding]:
        return [
            f for f in result.findings if f.check.startswith(prefix) and f.figures.get(figure) is not None
        ]

    return [
        *_speed(having("speed.decode", "tokens_per_s")),
        *soak.plots(result),
        *_evidence(having("distribution.", "trace")),
        *_acceptance(having("acceptance.length", "by_position")),
        *_scores([f for f in having("tasks.", "difference") if f.check != "tasks.acceptance"]),
        *_perplexity(having("perplexity.", "segments")),
    ]


def _interval(finding: Finding, name: str, at: float = 0, scale: float = 1) -> Point:
    value, low, high = (finding.figures.get(key) for key in (name, "low", "high"))
    return Point(at, (value or 0) * scale, low and low * scale, high and high * scale)


def _speed(findings: list[Finding]) -> Iterator[Plot]:
    levels = sorted({finding.figures["concurrency"] for finding in findings})

    def paint(axes: Any) -> None:
        if len(levels) == 1:
            forest(axes, [(f.arm, _interval(f, "tokens_per_s"), _COLOURS[f.arm]) for f in findings])
            axes.set(
                xlabel=f"decode tokens/s at concurrency {levels[0]}", xlim=(0, axes.get_xlim()[1] * 1.05)
            )
            return
        for arm, colour in _COLOURS.items():
            own = [f for f in findings if f.arm == arm]
            if points := [_interval(f, "tokens_per_s", levels.index(f.figures["concurrency"])) for f in own]:
                series(axes, points, arm, colour)
        axes.set_xticks(range(len(levels)), map(str, levels))
        axes.set(
            xlabel="concurrency", ylabel="decode tokens/s a request", ylim=(0, axes.get_ylim()[1] * 1.05)
        )
        legend(axes)

    if len(findings) > 1:
        yield Plot("Decode speed", "Bars are 95% intervals over rounds.", draw("speed", paint, left=0.19))


def _evidence(findings: list[Finding]) -> Iterator[Plot]:
    def paint(axes: Any) -> None:
        for finding in findings:
            axes.plot(
                *zip(*finding.figures["trace"], strict=True), color=_COLOURS[finding.arm], label=finding.arm
            )
        axes.axhline(findings[0].figures["log10_threshold"], color=BAD, linestyle="--", label="fails above")
        axes.set(xlabel="tokens scored", ylabel="evidence of a fault, log₁₀")
        legend(axes)

    if findings:
        caption = "An exact sampler stays below the line, however long the test runs, bar a chance under 1%."
        yield Plot("Distribution test", caption, draw("evidence", paint))


def _wilson(at: int, rate: float, steps: int) -> Point:
    z2 = 1.96**2 / steps
    half = (z2 * (max(0.0, rate * (1 - rate)) + z2 / 4)) ** 0.5
    return Point(at, rate, (rate + z2 / 2 - half) / (1 + z2), (rate + z2 / 2 + half) / (1 + z2))


def _acceptance(findings: list[Finding]) -> Iterator[Plot]:
    def paint(axes: Any) -> None:
        for f in findings:
            points = [
                _wilson(at, rate, f.figures["steps"]) for at, rate in enumerate(f.figures["by_position"], 1)
            ]
            series(axes, points, f.arm, _COLOURS[f.arm])
        axes.set(xlabel="position in the draft", ylabel="share of steps accepted this far", ylim=(0, 1.02))
        axes.locator_params(axis="x", integer=True)
        legend(axes)

    if findings:
        yield Plot(
            "Acceptance", "Bars are 95% intervals that take steps as independent.", draw("acceptance", paint)
        )


def _scores(findings: list[Finding]) -> Iterator[Plot]:
    def paint(axes: Any) -> None:
        rows = [
            (f.check.removeprefix("tasks."), _interval(f, "difference", scale=100), SERIES[0])
            for f in findings
        ]
        forest(axes, rows)
        axes.axvline(0, color=MUTED)
        if margin := next(filter(None, (f.figures.get("margin") for f in findings)), None):
            axes.axvline(-100 * margin, color=BAD, linestyle="--", label="margin")
            legend(axes)
        axes.set(xlabel="candidate minus baseline, points")

    if findings:
        caption = "Paired by problem. Each end of a bar is a one-sided 95% bound."
        yield Plot("Task scores", caption, draw("scores", paint, left=0.3))


def _perplexity(findings: list[Finding]) -> Iterator[Plot]:
    def paint(axes: Any) -> None:
        for arm, name in ((BASELINE, "baseline_perplexity"), (CANDIDATE, "perplexity")):
            segments = enumerate(findings[-1].figures["segments"], 1)
            if points := [Point(at, segment[name]) for at, segment in segments if segment.get(name)]:
                series(axes, points, arm, _COLOURS[arm])
        axes.set(xlabel="segment", ylabel="perplexity")
        axes.locator_params(axis="x", integer=True)
        legend(axes)

    if findings:
        yield Plot(
            "Perplexity",
            "The same text on each arm. Its finding has the interval.",
            draw("perplexity", paint),
        )


def _quality(timed: list[tuple[Row, Point]], axes: Any) -> None:
    scored = all(task_scores(row) for row, _ in timed)
    unlisted, level = dict(_OUTCOMES), Counter[float]()
    for place, (row, speed) in enumerate(timed):
        scores, (colour, marker) = task_scores(row), _OUTCOMES[row.outcome]
        height = (
            100 * sum(scores) / len(scores)
            if scored
            else 2 - list(_OUTCOMES).index(row.outcome) + 0.14 * (place % 4 - 1.5)
        )
        name = row.outcome.value if unlisted.pop(row.outcome, None) else None
        axes.errorbar([speed.value], [height], xerr=errors([speed]), fmt=marker, color=colour, label=name)
        if len(timed) <= _MAX_LABELS:
            axes.annotate(
                short(row.id),
                (speed.value, height),
                (0, 5 + 9 * level[height]),  # Equal scores are usual, so their labels stack.
                textcoords="offset points",
                ha="center",
                fontsize=7,
                arrowprops={"arrowstyle": "-", "color": MUTED, "lw": 0.4} if level[height] else None,
            )
            level[height] += 1
    axes.margins(0.15)
    if not scored:
        axes.set(yticks=range(3), yticklabels=list(reversed(_OUTCOMES)), ylim=(-0.5, 2.5))
    axes.set(xlabel="decode tokens/s", ylabel="mean task score, %" if scored else "")
    legend(axes)


def matrix_plots(cells: list[Cell]) -> Iterator[Plot]:
    timed = [
        (c.row, _interval(c.speed, "tokens_per_s"))
        for c in cells
        if c.speed and c.speed.figures.get("tokens_per_s")
    ]
    timed = [(row, speed) for row, speed in timed if row.outcome in _OUTCOMES]

    def speeds(axes: Any) -> None:
        forest(axes, [(row.id, speed, _OUTCOMES[row.outcome][0]) for row, speed in fastest])
        axes.set(xlabel="decode tokens/s", xlim=(0, None))

    fastest = sorted(timed, key=lambda item: -item[1].value)[:20]
    if timed:
        yield Plot(
            "Quality against speed",
            "Up and to the right is better.",
            draw("quality", partial(_quality, timed), left=0.22),
        )
        height = max(3.0, 1 + 0.22 * len(fastest))
        yield Plot(
            "Fastest cells", "Bars are 95% intervals.", draw("speeds", speeds, left=0.38, height=height)
        )
    yield from _by_draft_length(cells)


def _by_draft_length(cells: list[Cell]) -> Iterator[Plot]:
    lines: dict[str, list[Point]] = {}
    for row in (cell.row for cell in cells):
        if row.figures.draft_tokens and row.figures.acceptance_length:
            rest = [value for value in row.axes.values() if value != str(row.figures.draft_tokens)]
            point = Point(row.figures.draft_tokens, row.figures.acceptance_length)
            lines.setdefault(" ".join((row.arm, *rest)), []).append(point)

    def paint(axes: Any) -> None:
        for (name, points), colour in zip(lines.items(), cycle(SERIES)):
            series(axes, sorted(points, key=lambda point: point.at), short(name, 14), colour)
        axes.set(xlabel="draft length", ylabel="acceptance length")
        axes.locator_params(axis="x", integer=True)
        legend(axes)

    if any(len(points) > 1 for points in lines.values()):
        yield Plot(
            "Acceptance by draft length", "`assay curve collect` adds intervals.", draw("by-length", paint)
        )
