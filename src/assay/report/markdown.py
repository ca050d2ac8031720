"""Markdown that fits a pull-request comment."""

import re
from collections.abc import Iterable, Iterator

from assay.curves.summary import CurveSummary
from assay.evidence.manifest import Manifest
from assay.evidence.matrix import Matrix
from assay.records import Finding, Result, Status, printable
from assay.report import content
from assay.report.curve_table import curve_rows

MAX_CHARACTERS = 60_000  # GitHub refuses a comment over 65,536.
_FOLD = "\n<details>"
_SIGNS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️"}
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
    names = list(heads)
    yield f"| {' | '.join(names)} |"
    yield "|---" * len(names) + "|"
    yield from (f"| {' | '.join(map(text, row))} |" for row in rows)
    yield ""


def _problem(finding: Finding, place: str = "") -> str:
    lines = [
        f"**{_SIGNS[finding.status]} {text(place + content.label(finding))}**: {text(finding.summary, 600)}",
        "",
    ]
    lines += [
        f"- {name}: {text(value)}"
        for name, value in (("Expected", finding.expected), ("Likely cause", finding.cause))
        if value
    ]
    if finding.reproduce:
        command = " ".join(printable(finding.reproduce).splitlines())[:2000]
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
        lines += ["", f"{fence}sh", command, fence]
    return "\n".join([*lines, ""])


def _fit(blocks: Iterable[str]) -> str:
    kept: list[str] = []
    size = 0
    for block in blocks:
        size += len(block) + 1
        if size > MAX_CHARACTERS:
            if any(earlier.startswith(_FOLD) for earlier in kept):
                kept.append("\n</details>")
            kept.append("\nThe rest is in the HTML report.")
            break
        kept.append(block)
    return "\n".join(kept).rstrip() + "\n"


def findings_markdown(result: Result) -> str:
    """For a verdict that has no run folder."""
    rows = ((finding.check, finding.status, finding.summary) for finding in result.findings)
    return _fit([f"## {_SIGNS[result.verdict]} Assay: {result.verdict}\n", *_table(("Check", "", ""), rows)])


def run_markdown(manifest: Manifest, result: Result) -> str:
    return _fit(_run_blocks(manifest, result))


def _run_blocks(manifest: Manifest, result: Result) -> Iterator[str]:
    yield f"## {_SIGNS[result.verdict]} Assay: {result.verdict}\n"
    yield f"{text(result.reason)}; {result.skipped} skipped.\n"
    if headlines := list(filter(content.is_headline, result.findings)):
        rows = (
            (content.label(f), f"waived ({f.waived}): {f.summary}" if f.waived else f.summary)
            for f in headlines
        )
        yield from _table(("Result", "With its interval or sample"), rows)
    problems = content.problems(result)
    if problems:
        yield "### Failures and open questions\n"
        yield from map(_problem, problems[:20])
    yield "### Configuration\n"
    yield from _table(("", ""), content.configuration(manifest).items())
    if gaps := content.not_shown(manifest, result):
        yield "### What this run does not show\n"
        yield from (f"- {text(line)}" for line in gaps)
    rest = [
        f for f in result.findings if f.status is not Status.SKIPPED and f not in headlines + problems[:20]
    ]
    yield f"{_FOLD}<summary>{len(rest)} other findings</summary>\n"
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
