"""What `run` and `curve collect` share: the flags for running cells, and their progress lines."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import click

from assay.audit.plans.cells import Cell
from assay.audit.plans.schedule import Listener
from assay.audit.reporting import render, write_page
from assay.cli.flags import Command
from assay.cli.output import StatusLine, add_step_summary
from assay.evidence.matrix import Row


def cell_flags(command: Command) -> Command:
    flags = (
        click.option(
            "--out", metavar="DIR", help="Folder for the results. Default: a new one under assay-runs/."
        ),
        click.option(
            "--resume", is_flag=True, help="Carry on in --out: keep finished cells, and run the rest."
        ),
        click.option(
            "--dry-run", is_flag=True, help="Print the cells and their commands, and start nothing."
        ),
        click.option(
            "--executor", type=click.Choice(["local", "ray"]), default="local", help="Where cells run."
        ),
        click.option(
            "--ray-address", metavar="HOST:PORT", help="Default: RAY_ADDRESS, or this machine's cluster."
        ),
    )
    for add in reversed(flags):
        command = add(command)
    return command


def publish(out: Path) -> Path:
    """Writes the folder's HTML page, and in GitHub Actions its summary."""
    add_step_summary(lambda: render(out, "markdown"))
    return write_page(out)


class CellStatus(StatusLine):
    """Shows a cell's probes only on a terminal: a log of 200 cells needs no line for each."""

    def probe(self, name: str, number: int, total: int) -> None:
        if self._live:
            super().probe(name, number, total)

    def say(self, message: str) -> None:
        if "--resume" not in message:  # That advice would name one cell's run, not the whole folder.
            super().say(message)


class CellLines(Listener):
    def __init__(self) -> None:
        self.status = CellStatus()
        self._started: dict[str, float] = {}

    @contextlib.contextmanager
    def advising(self, out: Path) -> Iterator[None]:
        try:
            with self.status:
                yield
        except KeyboardInterrupt:
            click.echo(f"Finished work is kept. Carry on with: --resume --out {out}", err=True)
            raise

    def started(self, cell: Cell, number: int, total: int) -> None:
        self._started[cell.id] = time.monotonic()
        self.status.say(f"[{number}/{total}] {cell.id}: starting")

    def finished(self, row: Row, number: int, total: int, reused: bool) -> None:
        took = "kept" if reused else f"{time.monotonic() - self._started.pop(row.id):.0f} s"
        said = f"{row.outcome}, {row.reason}"
        StatusLine.say(self.status, f"[{number}/{total}] {row.id}: {said} ({took})")
