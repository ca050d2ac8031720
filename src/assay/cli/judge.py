from pathlib import Path
from typing import Any

import click

from assay.audit.gates import with_gates
from assay.audit.runner import judge
from assay.cli.flags import all_flag, given_settings, json_flag, setting_flags
from assay.cli.output import finish
from assay.evidence.run import read_manifest
from assay.settings import Role


@click.command("judge")
@click.argument("run", type=click.Path())
@click.option("--save", is_flag=True, help="Keep these gates in the run, and rewrite its verdict and page.")
@json_flag
@all_flag
@setting_flags([Role.JUDGES])
def command(run: str, save: bool, as_json: bool, show_all: bool, **values: Any) -> None:
    """Judge a saved RUN again, offline, under its own gates or new ones. Only --save changes the run.

    \b
    Example:
      assay judge runs/speculative --min-speedup 1.5

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    gates = given_settings(values)
    result = judge(run, save=save, **gates)
    finish(result, as_json, show_all, with_gates(read_manifest(Path(result.run)), gates))
