import textwrap

import click

from assay.records import printable
from assay.report.explaining import Effect, Explanation, areas, checks_of, explain

_WIDTH = 100


@click.command("explain")
@click.argument("check", required=False)
def command(check: str | None) -> None:
    """Say what CHECK asks, how, and what usually causes its failure.

    Given an area, such as `cache`, it lists that area's checks. Given nothing, it lists the areas.

    \b
    Example:
      assay explain cache.reuse
    """
    by_lower_name = {name.lower(): name for name in areas()}
    if check is None:
        _list({name: ", ".join(one.id.partition(".")[2] for one in checks_of(name)) for name in areas()})
        click.echo("\nFor more, run: assay explain AREA, or assay explain AREA.NAME")
    elif area := by_lower_name.get(check.strip().lower()):
        _section(area, areas()[area].method)
        _list({one.id: one.asks for one in checks_of(area)})
    else:
        _show(explain(check))


def _show(one: Explanation) -> None:
    area = areas().get(one.area)
    verb = "reports" if one.effect is Effect.INFORMS else "asks that"
    _section(one.id, f"It {verb} {one.asks}. {one.effect}")
    _section("How", f"{area.method if area else ''}\n\n{one.how}")
    _section("Usual cause", one.cause)
    if area and area.page:
        click.echo(f"More is in docs/reference/{area.page}.")


def _section(title: str, text: str) -> None:
    if text.strip():
        click.secho(printable(title), bold=True)
    for paragraph in filter(str.strip, printable(text).split("\n\n")):
        lines = textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
        click.echo(textwrap.indent("\n".join(lines), "  ") + "\n")


def _list(entries: dict[str, str]) -> None:
    formatter = click.HelpFormatter(width=_WIDTH)
    if entries:
        formatter.write_dl(list(entries.items()), col_max=34)
    click.echo(printable(formatter.getvalue()), nl=False)
