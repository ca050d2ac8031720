from typing import Any

import click

from assay.audit.bisecting.bisect import bisect
from assay.cli.flags import connection_flags, given_settings
from assay.cli.output import StatusLine
from assay.evidence.run import pretty_json
from assay.records import printable

_OWN = ("commits", "repo", "build_command", "good", "bad", "ready_timeout", "out", "resume")


@click.command("bisect")
@click.argument("scenario", type=click.Path())
@click.argument("server", metavar="[-- COMMAND]", nargs=-1)
@click.option(
    "--builds", metavar="A,B", multiple=True, help="Search these, the oldest first. Each is {build}."
)
@click.option("--commits", metavar="OLD..NEW", help="Search these commits, in a clone of --repo.")
@click.option("--repo", metavar="DIR", type=click.Path(), default=".", help="Default: the current folder.")
@click.option("--build-command", metavar="SHELL", help="Builds or installs a build or a commit.")
@click.option(
    "--good", metavar="COMMAND", default="", help="Starts a server that passes. It may begin with NAME=value."
)
@click.option(
    "--bad", metavar="COMMAND", default="", help="Starts one that fails. The fewest differences are found."
)
@click.option(
    "--ready-timeout",
    metavar="S",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=600.0,
    help="Skip a server that is not ready by then. Default: 600.",
)
@click.option(
    "--out", metavar="DIR", help="Folder for outcomes and logs. Default: a new one under assay-runs/."
)
@click.option("--resume", is_flag=True, help="Carry on the search in --out.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@connection_flags()
def command(
    scenario: str, server: tuple[str, ...], builds: tuple[str, ...], as_json: bool, **values: Any
) -> None:
    """Find the build, the commit or the flags that bring the failure of SCENARIO, or mend it.

    Each server is launched in turn, with a free port in place of {port}. `assay shrink` writes a scenario.

    \b
    Examples:
      assay bisect scenario.jsonl --builds 8224,8606,9222 -- b{build}/llama-server -m m.gguf --port {port}
      assay bisect scenario.jsonl --commits v1..main --build-command make -- ./server --port {port}
      assay bisect scenario.jsonl --good 'server --port {port}' --bad 'FAST=1 server --port {port} -fa on'

    Exit codes: 0 found, 2 could not run, 3 both ends are alike, or skips leave it open.
    """
    own = {name: values.pop(name) for name in _OWN}
    names = [name.strip() for listed in builds for name in listed.split(",") if name.strip()]
    with StatusLine() as progress:
        found = bisect(scenario, server, builds=names, progress=progress, **own, **given_settings(values))
    if as_json:
        click.echo(pretty_json(found), nl=False)
    else:
        click.secho(printable(found.summary), bold=True)
        click.echo(printable(f"Servers tried: {len(found.trials)}. Their logs are in {found.folder}."))
    raise click.exceptions.Exit(found.exit_code)
