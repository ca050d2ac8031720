"""Writes a run's own page."""

from assay.evidence.run import PAGE, Run, write_whole
from assay.records import Result
from assay.report import html


def write_run_page(run: Run, result: Result) -> None:
    write_whole(run.folder / PAGE, html.run_html(run, result).encode())
