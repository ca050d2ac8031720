"""Describes the public interface: flags, Python names, routes and ids. The tests hold today's to a release's.

With that release checked out in RELEASE, its surface.json is what this prints:

    PYTHONPATH=RELEASE/src python -m tests.released.surface
"""

import enum
import importlib
import inspect
import json

import click
from click.testing import CliRunner

from assay.cli import cli
from assay.probes.framework.registry import all_probes
from tests.checks import catalogue

PACKAGES = (
    "assay",
    "assay.client.dialects",
    "assay.engine.scripted",
    "assay.probes.framework",
    "assay.suites.sandbox",
)
DOCUMENTED = {
    "assay.audit.plans.matrix": "run_plan",
    "assay.audit.plans.read": "read_plan",
    "assay.chat.loader": "load_template",
    "assay.chat.parsers.output": "OutputParser ReasoningParser ToolParser collect",
    "assay.chat.tokens": "PromptTokenizer",
    "assay.chat.toolformat": "detect_tool_format",
    "assay.engine.api.server": "in_background",
    "assay.engine.assembly": "Loaded assemble load",
    "assay.engine.config": "EngineConfig",
    "assay.engine.drafters.base": "Draft Drafter",
    "assay.engine.grammar.base": "Matcher",
    "assay.engine.models.base": "Model",
    "assay.records": "Kind Reply Request Server ToolCall Usage",
    "assay.settings": "flag",
    "assay.suites.catalog": "load_suite",
    "assay.suites.samples": "read_samples score",
}
# A caller is handed these, and never builds one.
HANDED_OVER = ("Arm", "ArmView", "Process", "Reply", "Server", "Session", "View")


def commands(command=cli, path="assay"):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{path} {name}")


def flags_of(command):
    described = {}
    for option in command.params:
        if isinstance(option, click.Option):
            for flag in (*option.opts, *option.secondary_opts):
                traits = {
                    "takes_value": not option.is_flag,
                    "repeats": option.multiple,
                    "choices": list(getattr(option.type, "choices", ())),
                    "variable": option.envvar,
                }
                described[flag] = {name: value for name, value in traits.items() if value}
    return described


def required_of(command):
    """The flags that must be given, and a blank for each argument that must."""
    needed = (param for param in command.params if param.required)
    return sorted(param.opts[0] if isinstance(param, click.Option) else "" for param in needed)


def parameters_of(function):
    """Each as `name kind`, and ` =` if it has a default."""
    return [
        f"{one.name} {one.kind.name}{' =' * (one.default is not one.empty)}"
        for one in inspect.signature(function).parameters.values()
    ]


def resolve(name):
    module, _, attributes = name.partition(":")
    found = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def _is_called(name, found):
    if inspect.isclass(found):
        return not (name.endswith(HANDED_OVER) or issubclass(found, enum.Enum | Exception))
    return inspect.isfunction(found) or inspect.ismethod(found) or hasattr(found, "__wrapped__")


def _members(owner):
    ours = (base for base in owner.__mro__ if base.__module__.startswith("assay"))
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_")})


def python_names():
    """The parameters of each public name and of its members, or None for one that is not called."""
    listed = {package: importlib.import_module(package).__all__ for package in PACKAGES}
    listed |= {module: names.split() for module, names in DOCUMENTED.items()}
    names = [f"{module}:{name}" for module in listed for name in listed[module]]
    classes = [name for name in names if inspect.isclass(resolve(name))]
    names += [f"{name}.{member}" for name in classes for member in _members(resolve(name))]
    return {name: parameters_of(resolve(name)) if _is_called(name, resolve(name)) else None for name in names}


def engine_routes():
    from assay.engine.api.routes import Routes
    from assay.engine.assembly import assemble, load
    from assay.engine.config import EngineConfig

    config = EngineConfig("scripted-plain")
    router = Routes(assemble(config, load(config)), None).application().router
    return sorted(f"{route.method} {route.resource.canonical}" for route in router.routes())


def printed(*words):
    return CliRunner().invoke(cli, words, catch_exceptions=False).stdout


def identifiers():
    return {
        "probes": sorted(all_probes()),
        "faults": sorted(line.split()[0] for line in printed("serve", "--list-faults").splitlines()),
        "routes": engine_routes(),
        "checks": sorted(catalogue.declared() | catalogue.spelt_out()),
    }


if __name__ == "__main__":
    surface = {
        "flags": {
            f"{path} {flag}": traits
            for path, command in commands()
            for flag, traits in flags_of(command).items()
        },
        "required": {path: required_of(command) for path, command in commands()},
        "python": python_names(),
        "identifiers": identifiers(),
    }
    # An entry a line, so that a search finds it whole.
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for part, entries in surface.items()
    )
    print("{" + ",\n".join(parts) + "}")
