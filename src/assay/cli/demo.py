from itertools import chain
from pathlib import Path

import click

from assay.audit.demo import MODEL, demo, under_load
from assay.audit.folders import output_folder
from assay.audit.shrinking.result import Shrunk
from assay.cli.output import StatusLine
from assay.cli.shrink import show_shrunk
from assay.engine.requirements import for_serving, require_extra
from assay.records import Verdict
from assay.report.terminal import print_result

_SHRUNK = "shrunk"
_EXPECTED = [Verdict.PASS, Verdict.FAIL, Verdict.FAIL, _SHRUNK]


@click.command("demo")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: a new folder under assay-runs/."
)
@click.option("--model", default=MODEL, show_default=True, help="A hub name or a folder.")
def command(out: Path | None, model: str) -> None:
    """See honest speculation pass, a lenient verifier fail, and a fault under load caught and shrunk.

    \b
    Example:
      assay demo

    Exits with 0 if each of these came about, and otherwise with 1.
    """
    require_extra("engine", "The demo", for_serving(model))
    folder, outcomes = output_folder(out, False, "demo"), list[Verdict | str]()
    with StatusLine() as progress:
        for result in chain(demo(folder, progress, model), under_load(folder, progress)):
            progress.clear()
            if isinstance(result, Shrunk):
                show_shrunk(result)
                outcomes.append(_SHRUNK if result.scenario else "not shrunk")
            else:
                print_result(result)
                outcomes.append(result.verdict)
    if outcomes != _EXPECTED:
        click.echo(
            f"\nThe demo expects: {', '.join(_EXPECTED)}. It got: {', '.join(outcomes)}. "
            "Other work on this machine can blur speeds, and use up the time for shrinking.",
            err=True,
        )
        raise click.exceptions.Exit(1)
    click.echo("\nNext, audit a server of your own: assay check http://127.0.0.1:8000")
