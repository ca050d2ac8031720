"""Progress on standard error, the verdict on standard output, and the exit code."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from assay.evidence.run import pretty_json, read_manifest
from assay.probes.framework.session import Progress
from assay.records import Result, printable
from assay.report.markdown import findings_markdown, run_markdown

_REDRAW_S = 0.2


class StatusLine(Progress):
    """One line that updates on a terminal; one line a probe in a log."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._started = time.monotonic()
        self._drawn = 0.0
        self._stage, self._exchanges = "pilot", 0

    def probe(self, name: str, number: int, total: int) -> None:
        self._stage = f"[{number}/{total}] {name}"
        if self._live:
            self._draw()
        else:
            click.echo(f"{self._stage} ({time.monotonic() - self._started:.0f} s)", err=True)

    def exchange(self) -> None:
        self._exchanges += 1
        if self._live and time.monotonic() - self._drawn > _REDRAW_S:
            self._draw()

    def say(self, message: str) -> None:
        self.clear()
        click.echo(printable(message), err=True)

    def clear(self) -> None:
        if self._live:
            click.echo(f"\r{' ' * 60}\r", err=True, nl=False)

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        line = f"{self._stage}: {self._exchanges} replies, {self._drawn - self._started:.0f} s"
        click.echo(f"\r{line:<60}", err=True, nl=False)

    def __enter__(self) -> "StatusLine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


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
