"""Renders a saved run, matrix or curve. Runs and curves are judged again, from their evidence."""

from pathlib import Path
from typing import Literal

from assay.audit.curves.review import review_folder, review_run
from assay.audit.judging import judge_run
from assay.audit.pages import write_run_page as write_run_page
from assay.curves.summary import is_curve_run
from assay.errors import InputError, UnknownName
from assay.evidence.matrix import is_matrix, read_matrix
from assay.evidence.run import PAGE as PAGE
from assay.evidence.run import Run, write_whole
from assay.report import content, html, junit, markdown
from assay.settings import Settings

Format = Literal["html", "markdown", "junit"]
FORMATS = ("html", "markdown", "junit")


def render(
    folder: str | Path,
    format: Format = "html",
    *,
    label: str | None = None,
    baseline_label: str | None = None,
) -> str:
    """The labels replace those that a run's arms were given, in this report alone."""
    labels = Settings(label=label, baseline_label=baseline_label).labels
    path = Path(folder).expanduser()
    if format not in FORMATS:
        raise UnknownName("report format", format, FORMATS)
    if labels and (is_matrix(path) or is_curve_run(path)):
        raise InputError(f"Labels name the arms of one run, and {path} is a plan or a curve. Leave them out.")
    if is_matrix(path):
        matrix = read_matrix(path)
        of_matrix = {
            "html": html.matrix_html,
            "markdown": markdown.matrix_markdown,
            "junit": junit.matrix_junit,
        }
        return of_matrix[format](matrix, content.cells(path, matrix))
    if is_curve_run(path):
        of_curve = {"html": html.curve_html, "markdown": markdown.curve_markdown, "junit": junit.curve_junit}
        review = review_run(path)
        return of_curve[format](review.summary, review_folder(path, review))
    with Run.open(path) as run:
        for arm, name in labels.items():
            if arm not in run.manifest.arms:
                raise InputError(f"{path} has no {arm} to name. Leave its label out.")
            run.manifest.arms[arm].label = name
        result = judge_run(run)
        if format == "html":
            return html.run_html(run, result)
        if format == "markdown":
            return markdown.run_markdown(run.manifest, result, run)
        return junit.run_junit(result)


def write_page(folder: str | Path) -> Path:
    """Writes report.html into a matrix or curve folder."""
    page = Path(folder) / PAGE
    write_whole(page, render(folder).encode())
    return page
