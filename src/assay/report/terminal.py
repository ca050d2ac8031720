"""The summary that fits one screen: verdict, figures, what failed, and what to do next."""

import shlex
import sys
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from assay.records import Finding, Result, Status, printable
from assay.report import content
from assay.report.examples import SAMPLED
from assay.report.summary import Summary, summary_of
from assay.report.table import Trend

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim", "info": "cyan"}
_TRENDS = {Trend.BETTER: "bold green", Trend.WORSE: "bold red"}
_QUOTED = 45  # characters of a reply on each side of its first difference
_DETAILED = 3
_LISTED = 6


def print_result(
    result: Result, *, show_all: bool = False, console: Console | None = None, summary: Summary | None = None
) -> None:
    console = console or Console(highlight=False, width=None if sys.stdout.isatty() else 110)
    summary = summary or summary_of(result)
    counts = Counter(finding.status for finding in result.findings)
    tallies = ", ".join(f"{counts[s]} {s}" for s in Status if counts[s] and s is not Status.INFO)
    verdict = Text(f" {result.verdict.upper()} ", f"bold reverse {_STYLES[result.verdict]}")
    console.print(Text.assemble(verdict, " ", _line(result.reason, 300), (f"  ({tallies})", "dim")))
    console.print(_line(summary.sentence), style="bold")
    _print_figures(console, summary)

    table, problems = _grid(), summary.problems
    for name, description in summary.configuration.items():
        if name in summary.names:
            table.add_row(Text(name, "bold"), _line(description, 260))
    if differing := [f"{d.name} from {d.baseline} to {d.candidate}" for d in summary.differences]:
        table.add_row(Text("differences", "bold"), _line("; ".join(differing), 2000 if show_all else 260))
    for finding in result.findings if show_all else summary.remarks + summary.known:
        if finding not in problems:
            table.add_row(_label(finding), _summary(finding, show_all))
    _print_table(console, table)

    for number, finding in enumerate(problems if show_all else problems[: _DETAILED + _LISTED]):
        _print_problem(console, finding, detailed=show_all or number < _DETAILED)
    if not show_all and (hidden := len(problems) - _DETAILED - _LISTED) > 0:
        console.print(f"...and {hidden} more.")
    _print_examples(console, summary, show_all)
    _print_footer(console, result, summary, show_all)


def _print_figures(console: Console, summary: Summary) -> None:
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(overflow="fold")
    if measured := [row for row in summary.rows if row.measured]:
        console.print()
        table.add_row("", *(_line(name, 40) for name in summary.names.values()), style="bold")
    for row in measured:
        change = _line(f"{row.trend}: {row.change}" if row.trend else row.change)
        change.stylize(_TRENDS.get(row.trend, ""))
        cells = [_line(row.baseline), _line(row.candidate), change]
        table.add_row(_line(row.name), *(cells if summary.is_comparison else cells[1:2]))
    _print_table(console, table)
    if absent := [row.name.partition(":")[0] for row in summary.rows if not row.measured]:
        console.print(_line(f"Not measured: {'; '.join(absent)}."), style="dim")
    if summary.notes:
        console.print(_line(" ".join(summary.notes)), style="dim")
    console.print()


def _print_examples(console: Console, summary: Summary, show_all: bool) -> None:
    """One, which is all that fits a screen."""
    for example in summary.examples.shown[: None if show_all else 1] if summary.examples else ():
        table = _grid()
        prompt = f"{example.prompt} ({SAMPLED})" if example.sampled else example.prompt
        table.add_row(Text("prompt", "dim"), _line(prompt))
        sides = [side for side in (example.baseline, example.candidate) if side]
        for name, side in zip(summary.names.values(), sides, strict=True):
            before = side.before if len(side.before) <= _QUOTED else "…" + side.before[-_QUOTED:]
            shown = (before + side.difference + side.after) if side.difference else side.before
            table.add_row(_line(name, 30), _line(shown, 2 * _QUOTED))
        console.print()
        _print_table(console, table)


def _print_table(console: Console, table: Table) -> None:
    """Without the padding that would trail each line when it is pasted."""
    for segments in console.render_lines(table, pad=False) if table.row_count else ():
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _grid() -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table


def _line(text: str, limit: int = 2000) -> Text:
    """Model output may be quoted here, so it is never read as markup or as an escape sequence."""
    flat = " ".join(printable(text).expandtabs(1).splitlines())
    return Text(flat if len(flat) <= limit else flat[: limit - 1] + "…")


def _label(finding: Finding) -> Text:
    return Text(printable(content.label(finding)), _STYLES[finding.status])


def _summary(finding: Finding, show_all: bool) -> Text:
    status = f"waived ({finding.waived}): " if finding.waived else f"{finding.status}: " if show_all else ""
    return _line(status + finding.summary, 2000 if show_all else 260)


def _print_problem(console: Console, finding: Finding, *, detailed: bool) -> None:
    status = Text(finding.status.upper(), f"bold {_STYLES[finding.status]}")
    if detailed:
        console.print()
    summary = _line(finding.summary, 600 if detailed else 120)
    console.print(Text.assemble(status, " ", _label(finding), ": ", summary))
    if not detailed:
        return
    table = _grid()
    for name, value in (("expected", finding.expected), ("cause", finding.cause)):
        if value:
            table.add_row(Text(f"  {name:<9}", "dim"), _line(value))
    _print_table(console, table)
    if finding.reproduce:  # Not wrapped, so that it can be copied.
        console.print(Text.assemble(("  reproduce  ", "dim"), printable(finding.reproduce)), soft_wrap=True)


def _print_footer(console: Console, result: Result, summary: Summary, show_all: bool) -> None:
    console.print()
    for line in content.areas_not_covered(result):
        console.print(_line(line, 220), style="yellow")
    single = dict.fromkeys(finding.check for finding in content.skipped_alone(result))
    if single and not show_all:
        console.print(_line(f"Not checked: {', '.join(single)}."), style="dim")
    if summary.next_step:
        console.print(_line(f"To decide it: {summary.next_step}"), style="yellow")
    for number, command in enumerate(summary.commands):  # Not wrapped, so that it can be copied.
        console.print(Text(("Repeat: " if number == 0 else " " * 8) + printable(command)), soft_wrap=True)
    if summary.problems:
        explain = shlex.join(["assay", "explain", summary.problems[0].check])
        console.print(Text(printable(f"What a check means: {explain}")), style="dim", soft_wrap=True)
    if result.run:
        page = Path(result.run) / "report.html"
        rest = "" if show_all else f"   Every finding: assay judge {shlex.quote(result.run)} --all"
        failed = next((f.check for f in result.findings if f.status is Status.FAIL), None)
        if failed and not any(f.check in ("run.complete", "run.intact") for f in result.findings):
            waive = shlex.join(["assay", "judge", result.run, "--waive", f"{failed}=the reason", "--save"])
            console.print(Text(printable(f"To accept a known fault: {waive}")), style="dim", soft_wrap=True)
        console.print(
            Text(printable(f"Evidence: {page if page.exists() else result.run}{rest}")), soft_wrap=True
        )
