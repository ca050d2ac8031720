from typing import Any

import click

from assay.audit.soak import soak
from assay.cli.flags import given_settings, run_flags
from assay.cli.help import RESULTS, SERVER, GroupedHelp
from assay.cli.output import StatusLine, finish

_GROUPS = {
    "The load": ("requests", "minutes", "concurrency", "rate", "burstiness", "max_in_flight"),
    "The traffic": ("trace", "time_scale", "length_scale", "prompts"),
    "Figures and scale": ("goodput", "workers", "executor"),
}


@click.command("soak", cls=GroupedHelp, common={**_GROUPS, **SERVER, **RESULTS})
@click.argument("url")
@click.argument("candidate", required=False)
@run_flags
def command(url: str, candidate: str | None, as_json: bool, show_all: bool, **values: Any) -> None:
    """Put the server at URL under load, and judge every reply. With CANDIDATE, URL is the baseline.

    The traffic is that of many agents, unless --trace or --prompts gives another. Without --concurrency or
    --rate, the load rises in stages.

    \b
    Examples:
      assay soak http://127.0.0.1:8000 --requests 10000 --concurrency 64
      assay soak http://127.0.0.1:8000 --minutes 30 --rate 5,10 --goodput ttft:500,tpot:50

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    how = {name: values.pop(name) for name in ("out", "resume")}
    with StatusLine() as progress:
        result = soak(url, candidate, progress=progress, **how, **given_settings(values))
    finish(result, as_json, show_all)
