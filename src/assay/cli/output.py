"""The verdict on standard output, and the exit code."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from assay.cli.progress import StatusLine as StatusLine
from assay.evidence.run import pretty_json, read_manifest
from assay.records import Result
from assay.report.markdown import findings_markdown, run_markdown


def add_step_summary(markdown: Callable[[], str]) -> None:
    """In GitHub Actions, the job's page shows the Markdown report."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(markdown() + "\n")
        except OSError as error:
            click.echo(f"Cannot write the step summary: {error}", err=True)


def finish(result: Result, as_json: bool, show_all: bool) -> NoReturn:
    if result.run:
        add_step_summary(lambda: run_markdown(read_manifest(Path(result.run)), result))
    else:
        add_step_summary(lambda: findings_markdown(result))
    if as_json:
        click.echo(pretty_json(result), nl=False)
    else:
        from assay.report.terminal import print_result

        print_result(result, show_all=show_all)
    raise click.exceptions.Exit(result.verdict.exit_code)
