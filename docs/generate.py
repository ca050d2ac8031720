"""Writes the reference pages that come from the code: python docs/generate.py"""

import inspect
import re
import tomllib
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_type_hints

import click
import msgspec

from assay import asks, records, scenarios
from assay.audit.plans.schema import plan_schema
from assay.cli import cli
from assay.cli.help import GroupedHelp
from assay.probes.framework.registry import all_options
from assay.report.explaining import Effect, areas, checks_of

FOLDER = Path(__file__).parent / "reference"
_MEANINGS = Path(__file__).parent / "fields.toml"
NOTICE = "<!-- Written by `python docs/generate.py`. Edit the code, not this page. -->"
_MARKS = {Effect.GATES: "{}", Effect.ON_REQUEST: "{} (*reported*)", Effect.INFORMS: "*It gives* {}"}

CHECKS = """# Checks

A check's id is `AREA.NAME`, and an area is usually a probe. **`assay explain AREA.NAME` gives a check's
method, its thresholds and the usual cause of its failure.** A *reported* check is about something that not
every server promises, so it gates only under `--require`. [The verdict](verdict.md) adds the checks up."""
FLAGS = """# Flags

`assay COMMAND --help` has an example of each command. Each flag of an audit is also a keyword
[in Python](python.md) and a key of a [plan](plans.md)."""
_SHARES = "It also takes some flags of the audits."
FORMATS = """# Formats

These are the fields of a [scenario](scenarios.md), of a [run's files](runs.md) and of a [plan](plans.md).
A field in bold is required. [Prompts](prompts.md), [tasks](tasks.md#your-own-tasks) and
[traces](soak.md#the-traffic) are on their own pages."""
_RECORDS = {
    "A scenario": scenarios.Scenario,
    "A step": scenarios.Step,
    "An ask": asks.Ask,
    "A turn": asks.Turn,
    "A piece of content": asks.Content,
    "A tool": asks.Tool,
    "A call": asks.ToolCall,
    "A format": asks.Format,
    "verdict.json": records.Result,
    "A finding": records.Finding,
    "An exchange": records.Exchange,
}


def table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    cells = ([cell.replace("|", "\\|").replace("<", "&lt;") for cell in row] for row in (headings, *rows))
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def checks() -> Iterator[str]:
    yield CHECKS
    for name, area in areas().items():
        yield f"## {name}"
        yield area.method + (f" [More]({area.page})." if area.page else "")
        rows = ((f"`{one.id}`", _MARKS[one.effect].format(one.asks)) for one in checks_of(name))
        yield table(("Check", "What must hold"), rows)


def commands(group: click.Group = cli, path: str = "assay") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        elif command:
            yield f"{path} {name}", command


def flags() -> Iterator[str]:
    yield FLAGS
    every = dict(commands())
    audit = every["assay check"]
    assert isinstance(audit, GroupedHelp)
    shared = {param.name: _flag_row(param, audit) for param in audit.params}
    yield "## check, compare, soak and fuzz"
    for heading, names in audit.all_groups().items():
        if rows := [row for name in names if (row := shared[name])]:
            yield table((heading, "Effect"), rows)
    for name, command in every.items():
        rows = [row for param in command.params if (row := _flag_row(param, command))]
        own = [row for row in rows if row not in shared.values()]
        if own:
            yield f"## {name}"
            if len(own) < len(rows):
                yield _SHARES
            yield table(("Flag", "Effect"), own)


def _flag_row(param: click.Parameter, command: click.Command) -> tuple[str, str] | None:
    context = click.Context(command, **command.context_settings)
    record = param.get_help_record(context) if isinstance(param, click.Option) else None
    if not record or "--help-all" in param.opts:
        return None
    # The bounds of a number are noise here, and an error gives them to whoever exceeds one.
    effect = re.sub(r"; \S*x[<>]\S*(?=\])|\[\S*x[<>]\S*\]", "", " ".join(record[1].split()))
    return f"`{re.sub('(INTEGER|FLOAT) RANGE', 'N', record[0])}`", effect.strip()


def formats() -> Iterator[str]:
    yield FORMATS
    for title, record in _RECORDS.items():
        yield f"## {title}"
        yield from _fields(record)
    schema = plan_schema()
    keys = schema["properties"] | schema["$defs"]["arm"]["anyOf"][0]["properties"]
    own = {name: key for name, key in keys.items() if "description" in key and name not in all_options()}
    yield "## A plan"
    yield table(("Key", "Meaning"), ((f"`{name}`", key["description"]) for name, key in own.items()))


def _fields(record: Any) -> Iterator[str]:
    comments = dict(re.findall(r"^    (\w+): .*?  # (.*)$", inspect.getsource(record), re.MULTILINE))
    written = tomllib.loads(_MEANINGS.read_text("utf-8")).get(record.__name__, {})
    if gone := written.keys() - set(record.__struct_fields__):
        raise SystemExit(f"{record.__name__} has no field {', '.join(gone)}. Take it out of {_MEANINGS}.")
    meanings, hints, plain, rows = comments | written, get_type_hints(record), [], []
    for field in msgspec.structs.fields(record):
        name = f"**`{field.name}`**" if field.required else f"`{field.name}`"
        meaning = f"{meanings.get(field.name, '')} {_choices(hints[field.name])}".strip()
        if meaning:
            rows.append((name, meaning))
        else:
            plain.append(name)
    if plain:
        yield f"It has {', '.join(plain)}{', and these:' if rows else '.'}"
    if rows:
        yield table(("Field", "Meaning"), rows)


def _choices(hint: Any) -> str:
    for kind in (hint, *get_args(hint)):
        if isinstance(kind, type) and issubclass(kind, Enum):
            return "It takes " + ", ".join(f"`{member.value}`" for member in kind) + "."
    return ""


def pages() -> dict[Path, str]:
    writers = (checks, flags, formats)
    return {FOLDER / f"{write.__name__}.md": "\n\n".join([NOTICE, *write()]) + "\n" for write in writers}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
