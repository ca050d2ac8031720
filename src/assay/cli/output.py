"""The verdict on standard output, and the exit code."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NoReturn

import click

from assay.cli.progress import StatusLine as StatusLine
from assay.evidence.run import pretty_json
from assay.records import Result
from assay.report.markdown import summary_markdown
from assay.report.summary import summary_of
from assay.settings import Settings


def add_step_summary(markdown: Callable[[], str]) -> None:
    """In GitHub Actions, the job's page shows the Markdown report."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(markdown() + "\n")
        except OSError as error:
            click.echo(f"Cannot write the step summary: {error}", err=True)


def finish(result: Result, as_json: bool, show_all: bool, settings: Settings | None = None) -> NoReturn:
    """`settings` are given where the result's folder does not hold those that it was judged by."""
    summary = cache(lambda: summary_of(result, settings))
    add_step_summary(lambda: summary_markdown(summary(), result))
    if as_json:
        click.echo(pretty_json(result), nl=False)
    else:
        from assay.report.terminal import print_result

        print_result(result, show_all=show_all, summary=summary())
    raise click.exceptions.Exit(result.verdict.exit_code)
