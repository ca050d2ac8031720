import math
from pathlib import Path
from typing import NoReturn

import click

from assay.audit.curves.order import CURVE, is_collection
from assay.audit.curves.review import review_curve, review_run
from assay.cli.curve_collect import collect
from assay.cli.curve_findings import finish, waived
from assay.cli.flags import json_flag
from assay.curves.checks import DEFAULT_TOLERANCE, check_file, compare_curves
from assay.curves.export import ENGINES, export_pin
from assay.curves.file import load_curve, mode_name
from assay.errors import InputError
from assay.evidence.run import pretty_json
from assay.records import Finding, excerpt

_thinking_flag = click.option(
    "--thinking", type=click.Choice(["on", "off"], case_sensitive=False), default="on", help="Default: on."
)


@click.group("curve")
def command() -> None:
    """Collect, check, export and lint acceptance-length curves.

    \b
    Example:
      assay curve export glm5.2_mtp.yaml --engine sglang --draft-tokens 3
    """


command.add_command(collect)


@command.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--run", metavar="DIR", help="The folder that `collect` wrote. Default: the file's own, if it is one."
)
@click.option("--golden", metavar="FILE", help="A curve that the values must lie close to.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    help=f"How close. Default: {DEFAULT_TOLERANCE}.",
)
@click.option(
    "--tolerate",
    type=click.FloatRange(0, 0.5, max_open=True),
    default=0.0,
    metavar="RATE",
    help="Share of a cell's replies that may be empty or degenerate.",
)
@click.option("--waive", multiple=True, metavar="CHECK=REASON", help="Accept logs, thinking or provenance.")
@json_flag
def check(
    files: tuple[str, ...],
    run: str | None,
    golden: str | None,
    tolerance: float | None,
    tolerate: float,
    waive: tuple[str, ...],
    as_json: bool,
) -> NoReturn:
    """Check curve files: bounds, provenance and, given the run, the reviewer's checklist.

    \b
    Examples:
      assay curve check curves/*.yaml
      assay curve check measured.yaml --run runs/curve --golden glm5.2_mtp.yaml

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    if tolerance is not None and not (golden and tolerance >= 0):
        raise InputError("--tolerance needs a number, and a curve to compare with. Add --golden FILE.")
    if math.isnan(tolerate):  # It is in every range, and would tolerate anything.
        raise InputError("--tolerate needs a share, such as 0.05.")
    reference = load_curve(golden) if golden else None
    findings: list[Finding] = []
    for path in (Path(file) / CURVE if is_collection(file) else Path(file) for file in files):
        if len(files) > 1 and path.name == "identities.yaml":
            continue  # The index that lies among the published curves.
        curve = load_curve(path)
        findings += check_file(curve)
        if folder := run or (path.name == CURVE and is_collection(path.parent) and str(path.parent)):
            findings += review_curve(curve, review_run(folder, tolerate), curve.path)
        if reference:
            findings += compare_curves(
                curve, reference, DEFAULT_TOLERANCE if tolerance is None else tolerance
            )
    finish(waived(findings, waive), as_json)


@command.command()
@click.argument("file", type=click.Path())
@click.option("--engine", required=True, type=click.Choice(list(ENGINES), case_sensitive=False))
@click.option("--draft-tokens", required=True, type=int, metavar="K", help="The draft length.")
@_thinking_flag
@click.option("--json", "as_json", is_flag=True, help="Print the variables and arguments as JSON.")
def export(file: str, engine: str, draft_tokens: int, thinking: str, as_json: bool) -> None:
    """Print the settings that pin an engine to a curve's value.

    \b
    Example:
      assay curve export glm5.2_mtp.yaml --engine sglang --draft-tokens 3 --thinking on
    """
    curve = load_curve(file)
    pin = export_pin(curve, engine, draft_tokens, mode_name(thinking))
    for comment in curve.header.comments:
        if comment.upper().startswith(("PROVISIONAL", "NOT GOLDEN")):
            click.echo(f"Note: {file} says {excerpt(comment, 160)}", err=True)
    click.echo(pretty_json(pin).decode().rstrip() if as_json else pin.shell())


@command.command()
@click.argument("recipes", metavar="RECIPE...", nargs=-1, required=True, type=click.Path())
@click.option("--curve", "curve_file", required=True, metavar="FILE", help="The curve that pins must equal.")
@_thinking_flag
@click.option(
    "--entry", default="*", metavar="PATTERN", help="Top-level names to read in a YAML file of many models."
)
@json_flag
def lint(recipes: tuple[str, ...], curve_file: str, thinking: str, entry: str, as_json: bool) -> NoReturn:
    """Check the acceptance lengths pinned in YAML and shell recipes. Nothing in them is run.

    \b
    Example:
      assay curve lint recipes/glm*.sh recipes/glm*.yaml --curve glm5.2_mtp.yaml

    Exit codes: 0 pass, 1 a pin disagrees, 2 could not run, 3 a pin could not be resolved, or none was found.
    """
    from assay.curves.recipes.lint import lint_recipe

    curve = load_curve(curve_file)
    finish([f for recipe in recipes for f in lint_recipe(recipe, curve, mode_name(thinking), entry)], as_json)
