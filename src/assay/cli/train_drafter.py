"""`assay train-drafter`: distils a drafter from a model's own replies."""

import math
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from assay.cli.values import above_zero
from assay.engine.drafters.trained.spec import Method
from assay.engine.requirements import FOR_WEIGHTS, require_extra
from assay.engine.training.job import Job, Report
from assay.engine.training.prompts import builtin_prompts
from assay.probes.framework.prompts import read_prompts
from assay.promptfiles.notes import all_but_messages
from assay.records import printable

_DEFAULT = {field.name: field.default for field in fields(Job)}
_FOLDER = click.Path(file_okay=False, path_type=Path)
_LOG_EVERY_S = 20
_Command = Callable[..., None]


def _count(name: str, least: int, help: str) -> Callable[[_Command], _Command]:
    default = _DEFAULT[name.replace("-", "_")]
    return click.option(
        f"--{name}", type=click.IntRange(least, 2**31), default=default, metavar="N", help=help
    )


@click.command("train-drafter", context_settings={"show_default": True})
@click.argument("model")
@click.option("--method", type=click.Choice(get_args(Method), case_sensitive=False), default="dflash2")
@click.option("--out", type=_FOLDER, help="The drafter's folder. Default: drafters/MODEL-METHOD.")
@click.option(
    "--prompts", metavar="FILE", help="Prompts like those you serve. Default: built-in, mostly Python."
)
@click.option(
    "--minutes",
    default=_DEFAULT["minutes"],
    callback=above_zero,
    help="The time budget, over all resumptions. At most half goes to the corpus.",
)
@_count("steps", 1, "Stop after this many training steps, if time is left.")
@click.option(
    "--corpus", type=_FOLDER, help="Where the replies are kept; methods can share it. Default: OUT/corpus."
)
@_count("corpus-tokens", 1, "How much the model writes, if time allows.")
@_count("max-tokens", 2, "The longest reply.")
@_count("draft-vocab", 16, "The drafter proposes only this many of the commonest tokens.")
@_count("seed", 0, "Seeds the starting weights and the order of examples.")
@click.option("--device", type=click.Choice(("auto", "cpu", "cuda"), case_sensitive=False), default="auto")
@_count("threads", 1, "CPU threads. Default: one a core.")
def command(
    model: str, method: Method, out: Path | None, corpus: Path | None, prompts: str | None, **rest: Any
) -> None:
    """Distil a small drafter from MODEL's own replies, for `assay serve --draft`.

    Run the same command again to resume after an interruption, or with more --minutes to go on.

    \b
    Example:
      assay train-drafter HuggingFaceTB/SmolLM2-135M-Instruct --method dflash2 --out drafters/dflash2
    """
    own = read_prompts(prompts) if prompts else []
    if unused := all_but_messages(own):
        click.echo(
            f"Training takes only the messages. Not used from the file: {printable(unused)}.", err=True
        )
    conversations = [prompt.messages for prompt in own] or builtin_prompts()
    out = (out or Path("drafters", f"{Path(model).name}-{method}")).expanduser()
    job = Job(model, method, out, (corpus or out / "corpus").expanduser(), conversations, **rest)
    require_extra("engine", "assay train-drafter", FOR_WEIGHTS)
    from assay.engine.training.trainer import train

    with _progress() as report:
        outcome = train(job, report)
    click.echo(
        f"{'Resumed and trained' if outcome.resumed else 'Trained'} {method} for {outcome.steps:,} steps on "
        f"{outcome.corpus_tokens:,} tokens, in {outcome.minutes:.1f} minutes altogether.\n"
        f"On replies kept out of training, its first draft is the model's best token "
        f"{outcome.first_draft_rate:.0%} of the time.\n"
        f"Serve it with: {shlex.join(['assay', 'serve', model, '--draft', str(out.absolute())])}"
    )


@contextmanager
def _progress() -> Iterator[Report]:
    """A bar for each phase on a terminal, and a line now and then in a log."""
    console, tasks, logged = Console(stderr=True), {}, {}
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, TextColumn("{task.fields[detail]}"), console=console, disable=not console.is_terminal
    ) as bars:

        def report(phase: str, done: float, detail: str) -> None:
            if phase not in tasks:
                tasks[phase], logged[phase] = bars.add_task(phase, total=1, detail=detail), -math.inf
            bars.update(tasks[phase], completed=done, detail=detail)
            if not console.is_terminal and time.monotonic() > logged[phase] + _LOG_EVERY_S:
                click.echo(f"{phase}: {done:.0%}, {detail}", err=True)
                logged[phase] = time.monotonic()

        yield report
