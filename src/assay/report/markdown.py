"""Markdown that fits a pull-request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from assay.curves.summary import CurveSummary
from assay.evidence.manifest import Manifest
from assay.evidence.matrix import Matrix
from assay.evidence.run import Run
from assay.records import Finding, Result, Status, Verdict, printable
from assay.report import content
from assay.report.curve_table import curve_rows
from assay.report.examples import SAMPLED
from assay.report.exchanges import Marked
from assay.report.summary import Summary, of_run, summary_of
from assay.report.table import Row, Trend

MAX_CHARACTERS = 60_000  # GitHub refuses a comment over 65,536.
_FOLD = "\n<details>"
_SIGNS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️"}
_TRENDS = {Trend.BETTER: "🟢", Trend.WORSE: "🔴"}
_DETAILED = 20  # failures; the others are folded away
_SPARE = 200  # characters, for the line that says that the rest was cut
_LONGEST_COMMAND = 4000
_HOW_TO_REPEAT = {
    True: "Assay sends two running servers the same requests, and compares their replies and their speed:",
    False: "Assay sends a running server requests whose right replies are known in form or in content:",
}
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})
_MARKUP = re.compile(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
# GitHub finds mentions, references, links and emoji after it has undone escapes, so a joiner breaks them.
_LINKS = re.compile(r"@|#|:(?=//|[a-z]\w*:)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def text(value: object, limit: int = 400) -> str:
    flat = " ".join(printable(str(value)).expandtabs(1).splitlines()).strip().replace("  ", " \u00a0")
    flat = flat if len(flat) <= limit else flat[: limit - 1] + "…"
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], _LINKS.sub(lambda match: match[0] + "\u2060", flat))
    return escaped.translate(_ENTITIES)


def _table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    return _escaped_table(list(heads), (map(text, row) for row in rows))


def _escaped_table(heads: Sequence[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    yield f"| {' | '.join(heads)} |"
    yield "|---" * len(heads) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


def _code(commands: Sequence[str]) -> str:
    lines = "\n".join(" ".join(printable(command).splitlines())[:_LONGEST_COMMAND] for command in commands)
    return fenced(lines, "sh")


def fenced(code: str, language: str) -> str:
    """A code block that nothing in `code` can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{printable(code)}\n{fence}"


def _problem(finding: Finding, place: str = "") -> str:
    lines = [
        f"**{_SIGNS[finding.status]} {text(place + content.label(finding))}**: {text(finding.summary, 600)}",
        "",
    ]
    lines += [
        f"- {name}: {text(value)}"
        for name, value in (("Expected", finding.expected), (content.cause_title(finding), finding.cause))
        if value
    ]
    if finding.reproduce:
        lines += ["", _code([finding.reproduce])]
    return "\n".join([*lines, ""])


def _fit(blocks: Iterable[str], limit: int = MAX_CHARACTERS) -> str:
    kept: list[str] = []
    size = 0
    for block in blocks:
        size += len(block) + 1
        if size > limit:
            if any(earlier.startswith(_FOLD) for earlier in kept):
                kept.append("\n</details>")
            kept.append("\nThe rest is in the HTML report.")
            break
        kept.append(block)
    return "\n".join(kept).rstrip() + "\n"


def findings_markdown(result: Result) -> str:
    """For a verdict that has no run folder."""
    return summary_markdown(summary_of(result), result)


def run_markdown(manifest: Manifest, result: Result, run: Run | None = None) -> str:
    return summary_markdown(of_run(manifest, result, run), result)


def summary_markdown(summary: Summary, result: Result) -> str:
    """However long the rest, room is kept for the command."""
    top = [
        f"## {_SIGNS[result.verdict]} Assay: {result.verdict}\n",
        f"{text(summary.sentence, 2000)}\n",
        *_figures(summary),
        *_problems(summary, result),
        *_examples(summary),
        *_list("Not covered", summary.not_covered),
    ]
    end = "\n".join(_commands(summary))
    return _fit([_fit(top, MAX_CHARACTERS - len(end) - _SPARE), end, *_other_findings(summary, result)])


def _list(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"### {title}\n"
        yield from (f"- {text(line, 600)}" for line in lines)
        yield ""


def _figures(summary: Summary) -> Iterator[str]:
    heads = ["", *(text(name, 80) for name in summary.names.values())]
    if summary.rows:
        cells = (_cells(row, summary.is_comparison) for row in summary.rows)
        yield from _escaped_table([*heads, "Change"] if summary.is_comparison else heads, cells)
    if summary.notes:
        yield f"{text(' '.join(summary.notes), 1000)}\n"
    if summary.differences:
        listed = (
            f"{text(d.name)} from {text(d.baseline)} to {text(d.candidate)}" for d in summary.differences
        )
        yield f"**Settings that differ:** {'; '.join(listed)}.\n"
    if summary.differences_remark:
        yield f"{text(summary.differences_remark)}\n"


def _cells(row: Row, is_comparison: bool) -> list[str]:
    if not is_comparison:
        return [text(row.name), text(row.candidate)]
    change = text(f"{row.trend}: {row.change}" if row.trend else row.change)
    if row.trend in _TRENDS:
        change = f"{_TRENDS[row.trend]} **{change}**"
    return [text(row.name), text(row.baseline), text(row.candidate), change]


def _problems(summary: Summary, result: Result) -> Iterator[str]:
    if summary.problems or summary.next_step:
        yield "### Why it fails\n" if result.verdict is Verdict.FAIL else "### What would decide it\n"
    if summary.next_step:
        yield f"{text(summary.next_step)}\n"
    # A finding's own command needs the run's folder, which the reader of a comment lacks.
    yield from (_problem(replace(finding, reproduce=None)) for finding in summary.problems[:_DETAILED])
    if summary.problems:
        yield "`assay explain CHECK` says what a check asks, and how.\n"
    known = [f"{content.label(finding)}: {content.with_waiver(finding)}" for finding in summary.known]
    yield from _list("Known faults, which do not change the verdict", known)


def _examples(summary: Summary) -> Iterator[str]:
    if summary.examples is None:
        return
    yield f"### {summary.examples.title}\n"
    if summary.examples.remark:
        yield f"{text(summary.examples.remark)}\n"
    rows = (
        [
            _lines(example.prompt) + f"<br>*{SAMPLED}*" * example.sampled,
            *(_marked(side) for side in (example.baseline, example.candidate) if side),
        ]
        for example in summary.examples.shown
    )
    if summary.examples.shown:
        yield from _escaped_table(["Prompt", *(text(name, 80) for name in summary.names.values())], rows)


def _lines(value: str) -> str:
    """For a table's cell, with its line breaks, its indents and the spaces at its ends."""
    lines = re.sub(r"\n{3,}", "\n\n", value).expandtabs(4).split("\n")
    shown = []
    for line in lines:
        indent = len(line) - len(line.lstrip(" "))
        lead = "\u00a0" * indent if indent > 1 else " " * indent
        shown.append(lead + text(line) + " " * (line.endswith(" ") and bool(line.strip())))
    return "<br>".join(shown)


def _marked(side: Marked) -> str:
    # Escaping sees no link or mention that the mark splits, and the tag keeps its halves apart.
    difference = f"<b>{_lines(side.difference)}</b>" if side.difference else ""
    return _lines(side.before) + difference + _lines(side.after)


def _commands(summary: Summary) -> Iterator[str]:
    if summary.commands:
        yield "### Repeat it\n"
        yield f"{_HOW_TO_REPEAT[summary.is_comparison]}\n"
        yield _code(summary.commands)


def _other_findings(summary: Summary, result: Result) -> Iterator[str]:
    told = summary.problems[:_DETAILED] + summary.known
    rest = [f for f in result.findings if f.status is not Status.SKIPPED and f not in told]
    rest.sort(key=lambda finding: finding not in summary.problems + summary.remarks)
    yield f"{_FOLD}<summary>{len(rest)} other findings, and the configuration</summary>\n"
    yield from _table(("", ""), summary.configuration.items()) if summary.configuration else ()
    yield from _table(("Check", "Status", "Summary"), ((content.label(f), f.status, f.summary) for f in rest))
    yield "</details>"


def matrix_markdown(matrix: Matrix, cells: list[content.Cell]) -> str:
    blocks = [
        f"## {_SIGNS[matrix.verdict]} Assay: {text(matrix.name)}: {matrix.verdict}\n",
        f"{text(matrix.reason)}\n",
    ]
    if matrix.fastest:
        blocks.append(f"Fastest cell that passed: **{text(matrix.fastest)}**\n")
    heads = ("Cell", "Outcome", *(cells[0].columns if cells else ()))
    blocks += _table(heads, ((cell.row.id, cell.row.outcome, *cell.columns.values()) for cell in cells))
    for cell in cells:
        blocks += [_problem(finding, f"{place}: ") for place, finding in cell.problems]
        if not cell.problems and cell.row.outcome != "pass":
            blocks.append(f"**{text(cell.row.id)}**: {cell.row.outcome}: {text(cell.row.reason)}\n")
    return _fit(blocks)


def curve_markdown(summary: CurveSummary, review: list[Finding]) -> str:
    rows = curve_rows(summary)
    golden = (
        f"Not the golden workload: {'; '.join(summary.not_golden)}"
        if summary.not_golden
        else "The golden workload"
    )
    title = f"## Acceptance length of {text(summary.model)} on {text(summary.server)}\n"
    table = _table(rows[0] if rows else (), (row.values() for row in rows))
    return _fit([title, f"{text(golden)}.\n", *map(_problem, content.gating(review)), *table])
