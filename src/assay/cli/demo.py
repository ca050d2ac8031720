from pathlib import Path

import click

from assay.audit.demo import MODEL, demo
from assay.audit.folders import output_folder
from assay.cli.output import StatusLine
from assay.engine.requirements import for_serving, require_extra
from assay.records import Verdict
from assay.report.terminal import print_result


@click.command("demo")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: a new folder under assay-runs/."
)
@click.option("--model", default=MODEL, show_default=True, help="A hub name or a folder.")
def command(out: Path | None, model: str) -> None:
    """Compare plain decoding with honest speculation, then with a lenient verifier, on the embedded engine.

    \b
    Example:
      assay demo

    Exits with 0 if the honest arm passed and the lenient one failed, and otherwise with 1.
    """
    require_extra("engine", "The demo", for_serving(model))
    verdicts = []
    with StatusLine() as progress:
        for result in demo(output_folder(out, False, "demo"), progress, model):
            progress.clear()
            print_result(result)
            verdicts.append(result.verdict)
    if verdicts != [Verdict.PASS, Verdict.FAIL]:
        click.echo(
            "\nThe demo expects a pass and then a failure. Other work on this machine can blur speeds.",
            err=True,
        )
        raise click.exceptions.Exit(1)
    click.echo("\nNext, audit a server of your own: assay check http://127.0.0.1:8000")
