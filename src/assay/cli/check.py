from typing import Any

import click

from assay.audit.runner import check
from assay.cli.flags import given_settings, run_flags
from assay.cli.help import LIMITS, RESULTS, SERVER, GroupedHelp
from assay.cli.output import StatusLine, finish

_WHAT = {"What to test": ("probes", "skip", "prompts", "thorough", "reference")}


@click.command("check", cls=GroupedHelp, common={**_WHAT, **LIMITS, **SERVER, **RESULTS})
@click.argument("url")
@run_flags
def command(url: str, out: str | None, resume: bool, as_json: bool, show_all: bool, **values: Any) -> None:
    """Audit the server at URL: is it right?

    \b
    Example:
      assay check http://127.0.0.1:8000 --probes completion,speed --out runs/plain

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    with StatusLine() as progress:
        result = check(url, out=out, resume=resume, progress=progress, **given_settings(values))
    finish(result, as_json, show_all)
