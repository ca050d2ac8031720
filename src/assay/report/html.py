"""One HTML file that works offline. It has no script, and its policy forbids every request."""

import json
import shlex
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from assay.curves.summary import CurveSummary
from assay.evidence.matrix import Matrix
from assay.evidence.run import Run
from assay.records import Finding, Result, Status, printable
from assay.report import content
from assay.report.canvas import Plot, themed
from assay.report.curve_plot import curve_svg
from assay.report.curve_table import curve_rows
from assay.report.effect import effect_plots
from assay.report.examples import SAMPLED
from assay.report.exchanges import clip, pairs
from assay.report.plots import matrix_plots, run_plots
from assay.report.summary import of_run


def _figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value if isinstance(value, str) else clip(json.dumps(value, ensure_ascii=False), 600)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("assay.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters |= {"figure": _figure, "label": content.label, "svg": lambda svg: Markup(themed(svg))}
    environment.filters["cause_title"] = content.cause_title
    environment.filters["effect_plots"] = effect_plots
    environment.filters["shell_word"] = lambda word: shlex.quote(str(word))
    return environment


def run_html(run: Run, result: Result) -> str:
    groups: dict[str, list[Any]] = {}
    for finding in result.findings:
        if finding.status not in (Status.FAIL, Status.INCONCLUSIVE):
            groups.setdefault(finding.check.partition(".")[0], []).append(finding)
    return (
        _templates()
        .get_template("run.html")
        .render(
            result=result,
            summary=of_run(run.manifest, result, run),
            sampled=SAMPLED,
            plots=run_plots(result),
            groups=groups,
            pairs=lambda finding: pairs(run, finding),
        )
    )


def matrix_html(matrix: Matrix, cells: list[content.Cell]) -> str:
    return (
        _templates()
        .get_template("matrix.html")
        .render(matrix=matrix, cells=cells, plots=list(matrix_plots(cells)))
    )


def curve_html(summary: CurveSummary, review: list[Finding]) -> str:
    plot = Plot(
        "Acceptance and speed by draft length",
        "Bars are 95% intervals.",
        curve_svg(summary, standalone=False),
    )
    return (
        _templates()
        .get_template("curve.html")
        .render(summary=summary, rows=curve_rows(summary), plots=[plot], problems=content.gating(review))
    )
