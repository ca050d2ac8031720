"""Renders a saved run, matrix or curve. Runs and curves are judged again, from their evidence."""

from pathlib import Path
from typing import Literal

from assay.audit.curves.review import review_folder, review_run
from assay.audit.judging import judge_run
from assay.audit.pages import write_run_page as write_run_page
from assay.curves.summary import is_curve_run
from assay.errors import UnknownName
from assay.evidence.matrix import is_matrix, read_matrix
from assay.evidence.run import PAGE as PAGE
from assay.evidence.run import Run, write_whole
from assay.report import content, html, junit, markdown

Format = Literal["html", "markdown", "junit"]
FORMATS = ("html", "markdown", "junit")


def render(folder: str | Path, format: Format = "html") -> str:
    path = Path(folder).expanduser()
    if format not in FORMATS:
        raise UnknownName("report format", format, FORMATS)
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
        result = judge_run(run)
        if format == "html":
            return html.run_html(run, result)
        return (
            markdown.run_markdown(run.manifest, result) if format == "markdown" else junit.run_junit(result)
        )


def write_page(folder: str | Path) -> Path:
    """Writes report.html into a matrix or curve folder."""
    page = Path(folder) / PAGE
    write_whole(page, render(folder).encode())
    return page
