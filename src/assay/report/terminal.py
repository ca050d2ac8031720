"""The summary that fits one screen: verdict, speed, what failed, and what to do next."""

import shlex
import sys
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from assay.evidence.run import is_run, read_manifest
from assay.records import Finding, Result, Status, printable
from assay.report import content

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim", "info": "cyan"}
_DETAILED = 3
_LISTED = 6


def print_result(result: Result, *, show_all: bool = False, console: Console | None = None) -> None:
    console = console or Console(highlight=False, width=None if sys.stdout.isatty() else 110)
    counts = Counter(finding.status for finding in result.findings)
    tallies = ", ".join(f"{counts[s]} {s}" for s in Status if counts[s] and s is not Status.INFO)
    verdict = Text(f" {result.verdict.upper()} ", f"bold reverse {_STYLES[result.verdict]}")
    console.print(Text.assemble(verdict, " ", _line(result.reason, 300), (f"  ({tallies})", "dim")))

    table = _grid()
    arms = content.arms(read_manifest(Path(result.run))) if result.run and is_run(result.run) else {}
    for name, description in arms.items():
        table.add_row(Text(name, "bold"), _line(description))
    problems = content.problems(result)
    for finding in result.findings:
        if finding not in problems and (show_all or content.is_headline(finding)):
            table.add_row(_label(finding), _summary(finding, show_all))
    _print_table(console, table)

    for number, finding in enumerate(problems if show_all else problems[: _DETAILED + _LISTED]):
        _print_problem(console, finding, detailed=show_all or number < _DETAILED)
    if not show_all and (hidden := len(problems) - _DETAILED - _LISTED) > 0:
        console.print(f"...and {hidden} more.")
    _print_footer(console, result, show_all)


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


def _print_footer(console: Console, result: Result, show_all: bool) -> None:
    console.print()
    for line in content.areas_not_covered(result):
        console.print(_line(line, 220), style="yellow")
    skipped = dict.fromkeys(f.check for f in result.findings if f.status is Status.SKIPPED)
    single = [check for check in skipped if check.partition(".")[0] not in result.not_covered]
    if single and not show_all:
        console.print(_line(f"Not checked: {', '.join(single)}."), style="dim")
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
