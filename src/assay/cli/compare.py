from typing import Any

import click

from assay.audit.runner import compare
from assay.cli.flags import given_settings, run_flags
from assay.cli.help import RESULTS, GroupedHelp
from assay.cli.output import StatusLine, finish
from assay.settings import Settings

_WHAT = {
    "What to test": ("probes", "prompts", "suite", "thorough"),
    "What to claim": ("min_speedup", "expect", "margin"),
    "The arms": ("label", "baseline_label", "api_key_env"),
}


@click.command("compare", cls=GroupedHelp, common={**_WHAT, "Limits": ("minutes",), **RESULTS})
@click.argument("base", type=click.Path())
@click.argument("candidate", type=click.Path())
@click.option(
    "--vary", multiple=True, metavar="A,B", help="Settings under study, which may differ between runs."
)
@click.option("--shared-prompts", is_flag=True, help="Pair runs on the prompts that both have.")
@run_flags
def command(
    base: str, candidate: str, vary: tuple[str, ...], as_json: bool, show_all: bool, **values: Any
) -> None:
    """Ask whether CANDIDATE is worse than BASE. Each is a URL or a saved run.

    Beside a saved run, settings that you leave out are taken from it. Two sample files or output folders of
    lm-eval or sgl-eval are compared with no server.

    \b
    Examples:
      assay compare http://127.0.0.1:8000 http://127.0.0.1:8001 --min-speedup 1.2
      assay compare runs/plain runs/speculative
      assay compare lm-eval/plain lm-eval/fp8 --margin 2

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    how = {name: values.pop(name) for name in ("out", "resume", "shared_prompts")}
    varied = [name for entry in vary for name in entry.split(",") if name.strip()]
    with StatusLine() as progress:
        result = compare(base, candidate, vary=varied, progress=progress, **how, **given_settings(values))
    labels = Settings(baseline_label=values["baseline_label"] or base, label=values["label"] or candidate)
    finish(result, as_json, show_all, None if result.run else labels)
