from pathlib import Path

import click

from assay.audit.reporting import FORMATS, Format, render
from assay.errors import InputError
from assay.evidence.run import is_run

_BY_SUFFIX: dict[str, Format] = {".html": "html", ".htm": "html", ".md": "markdown", ".xml": "junit"}


@click.command("report")
@click.argument("run", type=click.Path())
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: by the output's suffix, or else markdown.",
)
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), metavar="FILE", help="Default: standard output."
)
@click.option("--label", metavar="NAME", help="What to call the candidate. Default: as in the run.")
@click.option("--baseline-label", metavar="NAME", help="What to call the baseline.")
def command(run: str, format: Format | None, output: Path | None, **labels: str | None) -> None:
    """Render a saved RUN, matrix or curve. The exit code is 0 whatever the verdict.

    \b
    Example:
      assay report runs/speculative --format markdown --output comment.md
    """
    if output and is_run(output.parent) and output.suffix in (".json", ".jsonl"):
        raise InputError(f"{output} could overwrite the run's evidence. Choose another --output.")
    text = render(
        run, format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "markdown"), **labels
    )
    if output is None or str(output) == "-":
        click.echo(text.encode(), nl=False)
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, "utf-8")
        click.echo(f"Wrote {output}", err=True)
