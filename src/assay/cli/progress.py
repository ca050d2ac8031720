"""How far an audit has come and how long it has to go, on standard error."""

import sys
import time
from typing import Self

import click

from assay.probes.framework.pacing import Progress
from assay.records import printable

_REDRAW_S = 0.2
_LOG_EVERY_S = 15
_WIDTH = 78
_SECONDS_SHOWN_UP_TO = 90


class StatusLine(Progress):
    """One line that updates on a terminal. A log gets one for each probe, and more in a long one."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._started = self._shown_at = time.monotonic()
        self._stage, self._exchanges = "", 0
        self._left_s: float | None = None

    def probe(self, name: str, number: int, total: int) -> None:
        self._stage = f"[{number}/{total}] {name}: "
        self._show()

    def exchange(self) -> None:
        self._exchanges += 1
        if time.monotonic() - self._shown_at > (_REDRAW_S if self._live else _LOG_EVERY_S):
            self._show()

    def time_left(self, seconds: float) -> None:
        self._left_s = seconds

    def say(self, message: str) -> None:
        self.clear()
        click.echo(printable(message), err=True)

    def clear(self) -> None:
        if self._live:
            click.echo(f"\r{' ' * _WIDTH}\r", err=True, nl=False)

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        line = f"{self._stage}{self._exchanges} replies in {_duration(self._shown_at - self._started)}"
        if self._left_s is not None:
            line += f", about {_duration(self._left_s)} left"
        click.echo(f"\r{line:<{_WIDTH}}" if self._live else line, err=True, nl=not self._live)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds <= _SECONDS_SHOWN_UP_TO else f"{seconds / 60:.0f} min"
