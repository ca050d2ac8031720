from typing import Any

import click

from assay.audit.fuzzing import fuzz
from assay.cli.flags import given_settings, run_flags
from assay.cli.help import LIMITS, RESULTS, SERVER, GroupedHelp
from assay.cli.output import StatusLine, finish

_WHAT = {"What to send": ("fuzz_cases", "seeds", "reference")}


@click.command("fuzz", cls=GroupedHelp, common={**_WHAT, **LIMITS, **SERVER, **RESULTS})
@click.argument("url")
@click.argument("candidate", required=False)
@run_flags
def command(url: str, candidate: str | None, as_json: bool, show_all: bool, **values: Any) -> None:
    """Send generated requests to URL, to find the faults that nobody listed.

    With CANDIDATE, URL is the baseline, and only the candidate's own faults fail. It runs for --minutes, five
    by default. Other --seeds give other requests. Each failure is shrunk into the run's folder.

    \b
    Example:
      assay fuzz http://127.0.0.1:8000 --minutes 10 --out runs/fuzz

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    how = {name: values.pop(name) for name in ("out", "resume")}
    with StatusLine() as progress:
        result = fuzz(url, candidate, progress=progress, **how, **given_settings(values))
    finish(result, as_json, show_all)
