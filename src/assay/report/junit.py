"""JUnit XML: a test case for each finding, cell or point. An inconclusive one is an error, so CI shows it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from assay.curves.summary import CurveSummary
from assay.evidence.matrix import Matrix
from assay.records import Finding, Result, Status, Verdict, printable
from assay.report import content

_ELEMENTS = {
    "fail": "failure",
    "inconclusive": "error",
    "crashed": "error",
    "skipped": "skipped",
    "not run": "skipped",
}


class _Case(NamedTuple):
    group: str
    name: str
    outcome: str
    message: str
    detail: str = ""


def _document(name: str, cases: Iterable[_Case]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(name))
    counts: Counter[str | None] = Counter()
    names: Counter[str] = Counter()
    for case in cases:
        names[case.name] += 1
        unique = case.name + (f" #{names[case.name]}" if names[case.name] > 1 else "")
        element = ElementTree.SubElement(
            suite, "testcase", classname=printable(case.group), name=printable(unique)
        )
        counts[tag := _ELEMENTS.get(case.outcome)] += 1
        if tag:
            child = ElementTree.SubElement(element, tag, message=printable(case.message), type=case.outcome)
            child.text = printable(case.detail)
        else:
            ElementTree.SubElement(element, "system-out").text = printable(case.message)
    totals = {"tests": counts.total(), "failures": counts["failure"], "errors": counts["error"]}
    root.attrib |= {name: str(count) for name, count in totals.items()}
    suite.attrib |= root.attrib | {"skipped": str(counts["skipped"])}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _detail(finding: Finding) -> str:
    parts = {
        content.label(finding): finding.summary,
        "Expected": finding.expected,
        "Likely cause": finding.cause,
        "Exchanges": ", ".join(finding.exchanges),
        "Reproduce": finding.reproduce,
    }
    return "\n".join(f"{name}: {value}" for name, value in parts.items() if value)


def run_junit(result: Result) -> str:
    cases = [
        _Case(
            f"assay.{f.check.partition('.')[0]}",
            content.label(f),
            Status.SKIPPED if f.waived else f.status,
            f"waived ({f.waived}): {f.summary}" if f.waived else f.summary,
            _detail(f),
        )
        for f in result.findings
    ]
    if result.verdict is not Verdict.PASS and not content.problems(result):
        cases.append(_Case("assay", "verdict", result.verdict, result.reason))
    return _document("assay", cases)


def matrix_junit(matrix: Matrix, cells: list[content.Cell]) -> str:
    cases = [
        _Case(
            f"assay.{cell.row.arm}",
            cell.row.id,
            # A baseline's own failures do not gate.
            "pass"
            if cell.row.is_baseline and cell.row.outcome in ("fail", "inconclusive")
            else cell.row.outcome,
            cell.row.reason,
            "\n\n".join(f"{place}: {_detail(finding)}" for place, finding in cell.problems)
            or cell.row.log_tail,
        )
        for cell in cells
    ]
    if matrix.verdict is not Verdict.PASS and all(
        _ELEMENTS.get(case.outcome) in (None, "skipped") for case in cases
    ):
        cases.append(_Case("assay", "verdict", matrix.verdict, matrix.reason))
    return _document(matrix.name, cases)


def curve_junit(summary: CurveSummary, review: list[Finding]) -> str:
    points = (
        _Case(
            "assay.curve",
            f"{p.mode} K={p.draft_tokens}",
            "inconclusive" if p.length is None else "pass",
            p.problem or f"{p.length}",
        )
        for p in summary.points
    )
    checks = (_Case("assay.curve", f.check, f.status, f.summary, _detail(f)) for f in review)
    return _document(summary.model, [*points, *checks])
