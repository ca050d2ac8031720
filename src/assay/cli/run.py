import json
from typing import Any

import click

from assay.audit.folders import output_folder
from assay.audit.plans.executors import open_executor
from assay.audit.plans.matrix import run_plan
from assay.audit.plans.read import read_plan
from assay.audit.plans.schema import plan_schema
from assay.cli.cells import CellLines, cell_flags, publish
from assay.cli.tables import print_cells, print_matrix
from assay.cli.values import assignments
from assay.evidence.run import pretty_json


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(json.dumps(plan_schema(), indent=2))
        context.exit()


@click.command("run")
@click.argument("plan_file", metavar="PLAN.yaml", type=click.Path())
@cell_flags
@click.option(
    "--only",
    multiple=True,
    metavar="CELL",
    help="Run these cells and their baselines: ARM, AXIS=VALUE, or both.",
)
@click.option(
    "--set",
    "sets",
    multiple=True,
    metavar="AXIS=VALUE",
    help="Replace an axis, as in model=PATH or 'k=[2, 4]'.",
)
@click.option("--json", "as_json", is_flag=True, help="Print matrix.json alone on standard output.")
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a plan.",
)
def command(plan_file: str, only: tuple[str, ...], sets: tuple[str, ...], as_json: bool, **how: Any) -> None:
    """Launch, audit and compare the servers of a plan, each on a clean process.

    \b
    Examples:
      assay run examples/engine.yaml --dry-run
      assay run examples/engine.yaml --out runs/engine
      assay run examples/engine.yaml --out runs/engine --resume --only ngram,k=4

    Exit codes: 0 pass, 1 a cell failed, 2 could not run or a cell crashed, 3 inconclusive.
    """
    plan = read_plan(plan_file, assignments("--set", sets))
    cells = plan.select(list(only))
    if how["dry_run"]:
        print_cells(cells, as_json)
        return
    out, lines = output_folder(how["out"], how["resume"], "plan"), CellLines()
    with lines.advising(out), open_executor(how["executor"], how["ray_address"], lines.status) as executor:
        matrix = run_plan(plan, out, only=only, resume=how["resume"], executor=executor, listener=lines)
    page = publish(out)
    if as_json:
        click.echo(pretty_json(matrix), nl=False)
    else:
        print_matrix(matrix, page)
    raise click.exceptions.Exit(matrix.exit_code)
