"""Prints a plan's cells, and its table."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from assay.audit.plans.cells import Cell
from assay.audit.plans.serving import public_command, public_env
from assay.client.secrets import HIDDEN, public_url
from assay.evidence.matrix import Matrix, Outcome, Row
from assay.records import FORMAT, printable

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "crashed": "magenta"}
_EXPLAINED = 8
_TAIL_LINES = 8


def console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def say(out: Console, text: str, style: str = "") -> None:
    """Logs and model output pass through here, so nothing is read as markup."""
    out.print(Text(printable(text), style), soft_wrap=True)


def banner(out: Console, verdict: str, reason: str) -> None:
    badge = Text(f" {verdict.upper()} ", f"bold reverse {STYLES[verdict]}")
    out.print(Text.assemble(badge, " ", printable(reason)), soft_wrap=True)


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> Table:
    """The first `names` columns are words, and the rest figures."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, column in enumerate(columns):
        drawn.add_column(
            Text(printable(column)), justify="left" if index < names else "right", overflow="fold"
        )
    for row in rows:
        drawn.add_row(*(Text(printable(cell), STYLES.get(cell, "")) for cell in row))
    return drawn


def _quoted(word: str) -> str:
    return word if word in ("{port}", "{python}") else shlex.quote(word)


def _described(cell: Cell) -> dict[str, Any]:
    settings = {
        name: HIDDEN if name == "header" else public_url(value) if isinstance(value, str) else value
        for name, value in cell.settings.items()
    }
    return {
        "id": cell.id,
        "url": cell.url and public_url(cell.url),
        "command": cell.launch and public_command(cell.launch.command),
        "env": public_env(cell.launch.env) if cell.launch else {},
        "baselines": cell.baselines,
        "settings": settings,
    }


def _listed(settings: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ",".join(map(str, value))
        return json.dumps(value) if isinstance(value, dict) else str(value)

    return "  ".join(f"{name}={text(value)}" for name, value in settings.items())


def print_cells(cells: Sequence[Cell], as_json: bool) -> None:
    described = [_described(cell) for cell in cells]
    if as_json:
        print(json.dumps({"format": FORMAT, "cells": described}, indent=2))
        return
    out = console()
    shared = {
        k: v for k, v in described[0]["settings"].items() if all(d["settings"].get(k) == v for d in described)
    }
    say(out, f"{len(cells)} cell{'s' * (len(cells) > 1)}  {_listed(shared)}".rstrip())
    for cell in described:
        against = f"  (against {' and '.join(cell['baselines'])})" if cell["baselines"] else ""
        say(out, f"\n{cell['id']}{against}", "bold")
        words = [f"{name}={shlex.quote(value)}" for name, value in cell["env"].items()]
        say(out, "  " + (cell["url"] or " ".join([*words, *map(_quoted, cell["command"])])))
        if own := {name: value for name, value in cell["settings"].items() if name not in shared}:
            say(out, f"  {_listed(own)}")


def _cells_of(row: Row, scores: list[str]) -> list[str]:
    figures = row.figures
    speedup = row.comparisons[0].speedup if row.comparisons else None
    return [
        row.id,
        row.outcome.value,
        figure(figures.prefill_tokens_per_s, ",.0f"),
        figure(figures.decode_tokens_per_s, ",.1f"),
        "baseline" if row.is_baseline else figure(speedup, ".2f") + "x" * (speedup is not None),
        "~" * figures.acceptance_estimated + figure(figures.acceptance_length, ".2f"),
        figure(figures.kv_capacity_tokens, ","),
        *(figure(figures.scores.get(name), ".3f") for name in scores),
    ]


def print_matrix(matrix: Matrix, page: Path) -> None:
    out, folder = console(), page.parent
    banner(out, matrix.verdict, f"{matrix.name}: {matrix.reason}\n")
    scores = list(dict.fromkeys(name for row in matrix.rows for name in row.figures.scores))
    columns = [
        "cell",
        "verdict",
        "prefill\ntok/s",
        "decode\ntok/s",
        "speed-up",
        "accept.\nlength",
        "KV\ntokens",
    ]
    out.print(table([*columns, *scores], [_cells_of(row, scores) for row in matrix.rows], names=2))
    if any(row.figures.acceptance_estimated for row in matrix.rows):
        say(out, "~ estimated: the server gives no count of steps.", "dim")
    if fastest := next((row for row in matrix.rows if row.id == matrix.fastest), None):
        hosts = {row.node.partition("/")[0] for row in matrix.rows if row.figures.decode_tokens_per_s}
        caveat = f" Cells ran on {len(hosts)} machines; only pairs share one." if len(hosts) > 1 else ""
        speed = fastest.figures.decode_tokens_per_s
        say(out, f"\nFastest that passed: {fastest.id}, at {speed:,.1f} tokens/s.{caveat}", "bold")
    elif any(row.figures.decode_tokens_per_s for row in matrix.rows):
        say(out, "\nNo cell with a measured speed passed.")
    troubled = [row for row in matrix.rows if row.outcome not in (Outcome.PASS, Outcome.NOT_RUN)]
    for row in troubled[:_EXPLAINED]:
        explain(out, row, folder)
    if len(troubled) > _EXPLAINED:
        say(out, f"\n...and {len(troubled) - _EXPLAINED} more, in matrix.json.")
    say(out, f"\nEvidence: {page}")


def explain(out: Console, row: Row, folder: Path) -> None:
    say(out, f"\n{row.outcome.upper()} {row.id}: {row.reason}", STYLES[row.outcome])
    for line in row.log_tail.splitlines()[-_TAIL_LINES:]:
        say(out, f"  | {line[:200]}", "dim")
    if row.outcome is Outcome.CRASHED and row.log:
        say(out, f"  log: {folder / row.log}")
    runs = [pair.run for pair in row.comparisons if pair.run and pair.verdict.value == row.outcome.value]
    if run := next(iter(runs), row.run):
        say(out, f"  details: {shlex.join(['assay', 'judge', str(folder / run)])}")
