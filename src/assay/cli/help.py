"""`--help` gives the flags that most people need, in groups, and `--help-all` gives every one."""

from collections.abc import Iterable, Mapping
from typing import Any

import click

from assay.probes.framework.registry import all_probes
from assay.settings import Settings

Groups = Mapping[str, tuple[str, ...]]  # by heading, the names of parameters

RESULTS: Groups = {"Results": ("out", "resume", "as_json", "waive")}
SERVER: Groups = {"The server": ("model", "api", "api_key_env")}
LIMITS: Groups = {"Limits": ("minutes", "token_budget", "max_in_flight")}


class GroupedHelp(click.Command):
    def __init__(self, *args: Any, common: Groups, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._common = common
        self.params.append(
            click.Option(
                ["--help-all"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                callback=self._show_all,
                help="Show every flag and exit.",
            )
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = self.all_groups() if ctx.meta.get("help_all") else self._common
        by_name = {param.name: param for param in self.get_params(ctx)}
        helps = tuple(str(name) for name, param in by_name.items() if not param.expose_value)
        for heading, names in {**groups, "Help": helps}.items():
            records = [by_name[name].get_help_record(ctx) for name in names if name in by_name]
            if any(records):
                with formatter.section(heading):
                    formatter.write_dl([record for record in records if record])

    def _show_all(self, ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
        if wanted and not ctx.resilient_parsing:
            ctx.meta["help_all"] = True
            click.echo(ctx.get_help())
            ctx.exit()

    def all_groups(self) -> Groups:
        """Each flag stands under the first heading that has it."""
        unlisted = dict.fromkeys(str(param.name) for param in self.params if param.expose_value)
        by_probe = {f"The {name} probe": p.options.__struct_fields__ for name, p in all_probes().items()}
        of_probes = {name for names in by_probe.values() for name in names} - set(Settings.__struct_fields__)
        general = tuple(name for name in unlisted if name not in of_probes)
        groups = {**self._common, "Further flags": general, **by_probe}
        return {heading: _take(names, unlisted) for heading, names in groups.items()}


def _take(names: Iterable[str], unlisted: dict[str, None]) -> tuple[str, ...]:
    taken = tuple(name for name in names if name in unlisted)
    for name in taken:
        del unlisted[name]
    return taken
