"""`assay curve collect`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from assay.audit.curves.collect import collect_curve, curve_cells, read_workload
from assay.audit.curves.order import (
    CURVE,
    GOLDEN_MAX_TOKENS,
    GOLDEN_SAMPLING,
    PLOT,
    THINKING_SWITCHES,
    ModeOrder,
    Order,
)
from assay.audit.curves.review import review_folder
from assay.audit.folders import output_folder
from assay.audit.plans.cells import Cell, Launch
from assay.audit.plans.executors import open_executor
from assay.audit.reporting import PAGE
from assay.cli import tables
from assay.cli.cells import CellLines, cell_flags, publish
from assay.cli.curve_findings import print_findings, result_of
from assay.cli.flags import json_flag
from assay.cli.values import assignments, json_object
from assay.curves.file import MAX_DRAFT_TOKENS, mode_name
from assay.curves.header import SAMPLING_NAMES
from assay.curves.summary import CurveSummary
from assay.errors import InputError, UnknownName
from assay.evidence.matrix import Outcome
from assay.evidence.run import pretty_json
from assay.promptfiles.notes import all_but_messages
from assay.report.curve_plot import curve_svg

_COUNT = click.IntRange(min=1)
_SHARED_SETTINGS = ("model", "seeds", "api_key_env", "stall_timeout")


@click.command("collect")
@click.argument("server", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--thinking", default="on,off", metavar="on,off", help="Thinking modes. Default: both.")
@click.option(
    "--draft-tokens", default="1..8", metavar="K,K", help="Draft lengths, or a range. Default: 1..8."
)
@click.option(
    "--prompts",
    metavar="FILE",
    help="SPEED-Bench (raw or prepared), Spec-Bench, or your own. Default: download SPEED-Bench.",
)
@click.option("--category", metavar="NAME", help="Of a benchmark's rows, or all. Default: coding.")
@click.option("--limit", type=_COUNT, metavar="N", help="Send only this many prompts.")
@click.option("--max-tokens", type=_COUNT, default=GOLDEN_MAX_TOKENS, metavar="N", help="Default: 4096.")
@click.option("--temperature", type=float, help="Default: 1.0.")
@click.option("--top-p", type=float, help="Default: 0.95.")
@click.option("--top-k", type=_COUNT, metavar="K", help="Default: off.")
@click.option(
    "--on-kwargs",
    metavar="JSON",
    help="Template arguments with thinking on. Default: enable_thinking and thinking are true.",
)
@click.option("--off-kwargs", metavar="JSON", help="With thinking off. Default: both are false.")
@click.option("--on-sampling", metavar="JSON", help="Sampling for thinking on alone.")
@click.option("--off-sampling", metavar="JSON", help="Sampling for thinking off alone.")
@click.option("--concurrency", type=_COUNT, default=1, metavar="N", help="Requests in flight. Default: 1.")
@click.option("--seed", "seeds", type=int, help="Each prompt's own seed is derived from it. Default: 1.")
@click.option("--model", metavar="ID", help="Model id to request. Default: ask the server.")
@click.option("--name", help="The model's key in the curve. Default: from its id.")
@click.option(
    "--source",
    metavar="URL",
    help="Where the run is published. Default: this GitHub Actions run, or its own id.",
)
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the server. Repeatable.")
@click.option("--api-key-env", metavar="NAME", help="Variable that holds the server's API key.")
@click.option(
    "--ready-timeout",
    type=_COUNT,
    default=600,
    metavar="SECONDS",
    help="Limit on a server's start. Default: 600.",
)
@click.option("--stall-timeout", type=_COUNT, metavar="SECONDS", help="Limit on silence within a stream.")
@click.option("--cpus", type=click.IntRange(min=0), default=1, metavar="N", help="CPUs to hold on Ray.")
@click.option("--gpus", type=click.IntRange(min=0), default=0, metavar="N", help="GPUs to hold on Ray.")
@cell_flags
@json_flag
def collect(server: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Measure acceptance length for each thinking mode and draft length, on a clean server each.

    COMMAND starts the server. In it, {port} is the port, {k} the draft length, {k+1} one more, and
    {thinking} is on or off.

    \b
    Example:
      assay curve collect --thinking off --prompts prompts.txt --max-tokens 128 --out runs/curve -- \\
        assay serve HuggingFaceTB/SmolLM2-135M-Instruct --port {port} --draft ngram --draft-tokens {k}

    Exit codes: 0 the curve passes `check`, 1 it fails, 2 could not run or a cell crashed, 3 inconclusive.
    """
    order, template = _order(flags), _template(server, flags)
    out, lines = output_folder(flags["out"], flags["resume"], "curve"), CellLines()
    cells = curve_cells(order, template, out)
    if flags["dry_run"]:
        tables.print_cells(cells, as_json)
        return
    workload = read_workload(flags["prompts"], flags["category"], flags["limit"])
    if unsent := all_but_messages(workload.prompts):
        lines.status.say(f"A curve sets its own request fields. Not sent from the prompt file: {unsent}.")
    if workload.not_golden:
        lines.status.say(f"Not the golden workload: {'; '.join(workload.not_golden)}.")
    with (
        lines.advising(out),
        open_executor(flags["executor"], flags["ray_address"], lines.status) as executor,
    ):
        how = {"resume": flags["resume"], "executor": executor, "listener": lines}
        review, rows = collect_curve(order, workload, template, out, **how)
    result = result_of(review_folder(out, review))
    crashed = [row for row in rows if row.outcome is Outcome.CRASHED]
    if (out / CURVE).exists():
        (out / PLOT).write_text(curve_svg(review.summary), encoding="utf-8")
        publish(out)
    if as_json:
        click.echo(pretty_json(result), nl=False)
    else:
        _print_curve(review.summary, out / PLOT)
        for row in crashed[:3]:
            tables.explain(tables.console(), row, out)
        print_findings(result)
    raise click.exceptions.Exit(2 if crashed else result.verdict.exit_code)


def _template(server: tuple[str, ...], flags: dict[str, Any]) -> Cell:
    try:
        command = tuple(shlex.split(server[0])) if len(server) == 1 else server
    except ValueError as error:
        raise InputError(f"The command cannot be split ({error}). Give its words after `--`.") from error
    if not command or "://" in command[0]:
        raise InputError("Each cell needs a clean server, so give the command that starts one, after `--`.")
    env = assignments("--env", flags["env"])
    return Cell(
        arm="",
        launch=Launch(command=command, env=env, cwd=str(Path.cwd()), ready_timeout_s=flags["ready_timeout"]),
        settings={name: flags[name] for name in _SHARED_SETTINGS if flags[name] is not None},
        cpus=flags["cpus"],
        gpus=flags["gpus"],
    )


def _order(flags: dict[str, Any]) -> Order:
    shared = GOLDEN_SAMPLING | {
        n: flags[n] for n in ("temperature", "top_p", "top_k") if flags[n] is not None
    }
    modes = {}
    for mode in map(mode_name, flags["thinking"].split(",")):
        word = mode.removeprefix("thinking_")
        kwargs, sampling = (
            None if (text := flags[f"{word}_{part}"]) is None else json_object(f"--{word}-{part}", text)
            for part in ("kwargs", "sampling")
        )
        for name, value in (sampling or {}).items():
            if name not in SAMPLING_NAMES:
                raise UnknownName("sampling setting", name, SAMPLING_NAMES)
            if type(value) not in (int, float):
                raise InputError(f"--{word}-sampling needs a number for {name}.")
        modes[mode] = ModeOrder(
            THINKING_SWITCHES[mode] if kwargs is None else kwargs, shared | (sampling or {})
        )
    if flags["name"] and not re.fullmatch(r"\w[\w.+/-]{0,99}", flags["name"]):
        raise InputError("--name is one word, such as glm-5.2-fp8.")
    return Order(
        source=_source(flags["source"]),
        name=flags["name"],
        modes=modes,
        draft_tokens=_draft_lengths(flags["draft_tokens"]),
        max_tokens=flags["max_tokens"],
        concurrency=flags["concurrency"],
    )


def _source(given: str | None) -> str | None:
    if given and not re.fullmatch(r"https?://[^\s/@]+/\S+", given):
        raise InputError("--source needs the URL of the run, without a password.")
    host, repository, run = (
        os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")
    )
    return given or (f"{host}/{repository}/actions/runs/{run}" if host and repository and run else None)


def _draft_lengths(text: str) -> tuple[int, ...]:
    spans = [
        re.fullmatch(r"\s*([0-9]{1,3})\s*(?:(?:\.\.|-)\s*([0-9]{1,3})\s*)?", part) for part in text.split(",")
    ]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    lengths = sorted({k for span in ranges for k in span})
    if not all(ranges) or lengths[0] < 1 or lengths[-1] > MAX_DRAFT_TOKENS:
        raise InputError(f"--draft-tokens needs lengths from 1 to {MAX_DRAFT_TOKENS}, as in 1..8 or 1,3,5.")
    return tuple(lengths)


def _print_curve(summary: CurveSummary, plot: Path) -> None:
    out = tables.console()
    rows = [
        [
            point.mode,
            str(point.draft_tokens),
            tables.figure(point.length, ".2f"),
            "{:.2f} to {:.2f}".format(*point.interval) if point.interval else "-",
            tables.figure(point.decode_tokens_per_s, ",.1f"),
            point.source or "-",
        ]
        for point in summary.points
    ]
    out.print(tables.table(["mode", "K", "AL", "95% interval", "decode tok/s", "counted from"], rows))
    tables.say(out, "")
    for mode, k in summary.fastest.items():
        timed = {
            p.draft_tokens: p.decode_interval for p in summary.points if p.mode == mode and p.decode_interval
        }
        best = timed.get(k)
        close = [str(other) for other, span in timed.items() if best and other != k and span[1] >= best[0]]
        doubt = f" (K={', '.join(close)} within its interval)" if close else ""
        tables.say(out, f"Fastest draft length, {mode}: K={k}{doubt}", "bold")
    if plot.exists():
        tables.say(out, f"Plot: {plot}   Report: {plot.with_name(PAGE)}\n")
