from typing import Any

import click

from assay.audit.shrinking.result import Shrunk
from assay.audit.shrinking.shrink import shrink
from assay.cli.flags import connection_flags, given_settings
from assay.cli.output import StatusLine
from assay.evidence.run import pretty_json
from assay.records import printable


@click.command("shrink")
@click.argument("run", type=click.Path())
@click.argument("check")
@click.argument("server", metavar="[-- COMMAND]", nargs=-1)
@click.option("--out", metavar="DIR", help="Folder for the files. Default: a new one under assay-runs/.")
@click.option("--url", metavar="URL", help="The server with the fault. Default: the one that the run used.")
@click.option("--baseline", metavar="URL", help="A server without the fault, which must pass what is kept.")
@click.option("--minutes", metavar="M", help="End after this long, with the smallest so far. Default: 5.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@connection_flags("proxy", "baseline_api_key_env", "token_budget")
def command(run: str, check: str, server: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Reduce the failure of CHECK in a saved RUN to the smallest scenario that still shows it.

    It writes scenario.jsonl, reproduce.py and issue.md. CHECK may also be the id of one exchange. The server
    must still be running, unless COMMAND starts it. Give that for a failure which ends the server.

    \b
    Examples:
      assay shrink runs/nightly structured.json_object --out json-object
      assay shrink runs/fuzz fuzz-0290 -- llama-server -m model.gguf --port {port}

    Exit codes: 0 written, 2 could not run, 3 the failure did not come again.
    """
    own = {name: values.pop(name) for name in ("out", "url", "baseline")}
    with StatusLine() as progress:
        shrunk = shrink(run, check, command=server, progress=progress, **own, **given_settings(values))
    if as_json:
        click.echo(pretty_json(shrunk), nl=False)
    else:
        show_shrunk(shrunk)
    raise click.exceptions.Exit(shrunk.exit_code)


def show_shrunk(shrunk: Shrunk) -> None:
    click.secho(printable(f"{shrunk.check}: {shrunk.problem}"), bold=True)
    size = f"Shrunk to {shrunk.size}. Hit rate: {shrunk.hits} of {shrunk.tries}." if shrunk.scenario else ""
    for line in filter(None, (size, shrunk.cause, shrunk.note)):
        click.echo(printable(line))
    if shrunk.curl:
        click.echo(f"\n{shrunk.curl}".encode())  # As bytes, so that no locale escapes its text.
    click.echo(
        printable(f"\nWrote {', '.join(shrunk.files)} to {shrunk.folder}. To see the failure, run there:")
    )
    click.echo(printable(shrunk.command))
