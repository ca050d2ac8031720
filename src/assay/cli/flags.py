"""Turns settings, and each probe's options, into flags."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from assay.cli.values import json_object
from assay.errors import InputError
from assay.probes.framework.registry import all_options
from assay.settings import Option, Role, flag_name

Command = TypeVar("Command", bound=Callable[..., Any])

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print verdict.json alone on standard output."
)
all_flag = click.option("--all", "show_all", is_flag=True, help="List every finding, not only a summary.")


def run_flags(command: Command) -> Command:
    """The flags that `check` and `compare` share."""
    flags = (
        click.option(
            "--out", metavar="DIR", help="Folder for the run. Default: a new one under assay-runs/."
        ),
        click.option("--resume", is_flag=True, help="Carry on the run in --out."),
        json_flag,
        all_flag,
        setting_flags(Role),
    )
    for add in reversed(flags):
        command = add(command)
    return command


def setting_flags(roles: Iterable[Role]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(all_options().values()):
            if option.role in roles:
                command = _flag(option)(command)
        return command

    return decorate


def connection_flags(*further: str) -> Callable[[Command], Command]:
    """How to reach a server, and the settings named, for a command that runs no audit."""
    names = ("model", "dialect", "api", "api_key_env", "header", "timeout", "stall_timeout", "max_in_flight")

    def decorate(command: Command) -> Command:
        for name in reversed((*names, *further)):
            command = _flag(all_options()[name])(command)
        return command

    return decorate


def _flag(option: Option) -> Callable[[Command], Command]:
    name = flag_name(option.name)
    if isinstance(option.default, bool):
        return click.option(name, is_flag=True, default=None, help=option.help)
    kind = option.annotation.__origin__
    literal = next((one for one in (kind, *get_args(kind)) if get_origin(one) is Literal), None)
    choices = click.Choice(get_args(literal), case_sensitive=False) if literal else None
    paths = click.Path() if option.metavar in ("FILE", "RUN", "DIR") else None
    shown = (
        f" Default: {option.default:g}." if type(option.default) in (int, float) and option.default else ""
    )
    return click.option(
        name,
        type=choices or paths,
        metavar=option.metavar,
        multiple=isinstance(option.default, tuple),
        help=option.help + ("" if "Default" in option.help else shown),
    )


def given_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The settings that the user typed, with lists split and JSON read."""
    given = {}
    for name, value in values.items():
        option = all_options()[name]
        if value is None or value == ():
            continue
        if isinstance(value, tuple) and option.commas:
            value = [part.strip() for entry in value for part in entry.split(",") if part.strip()]
            if not value:
                raise InputError(f"{flag_name(name)} is empty. Give it a value, or leave it out.")
        elif option.metavar == "JSON":
            value = json_object(flag_name(name), value)
        given[name] = value
    return given
