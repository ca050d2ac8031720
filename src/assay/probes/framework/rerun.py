"""The command that reproduces a failure which no one exchange shows: it runs the whole probe again."""

import json
from typing import Any

from msgspec.structs import replace

from assay.probes.framework.view import View
from assay.quoting import shell_command
from assay.records import BASELINE, Api, Finding, Server, Status
from assay.settings import Role, Settings, describe, flag_name


def with_rerun(finding: Finding, view: View[Any], helpers: tuple[str, ...] = ()) -> Finding:
    """`helpers` are the other arms that the probe uses. A launched server is gone, so it gets no command."""
    if finding.status is not Status.FAIL or any(arm.record.command for arm in view.arms):
        return finding
    required = finding.check if finding.check in view.settings.require else None
    return replace(finding, reproduce=rerun_command(view, helpers, require=required))


def rerun_command(view: View[Any], helpers: tuple[str, ...] = (), **overrides: Any) -> str:
    """An override of None leaves its flag out."""
    settings, arms = view.settings, [arm.record.saved_from or arm.server.url for arm in view.arms]
    words = ["assay", "compare" if view.baseline else "check", *arms, "--probes", view.probe]
    shaping = (option.name for option in describe(Settings) if option.role is Role.SHAPES)
    live = [arm.name for arm in view.arms if arm.name == BASELINE and not arm.record.saved_from]
    own_keys = (f"{arm}_api_key_env" for arm in (*live, *helpers) if arm in settings.own_key_variables)
    names = ("model", "api_key_env", *own_keys, *helpers, *shaping)
    given = {name: value for name in names if (value := getattr(settings, name)) != getattr(Settings(), name)}
    given |= {name: settings.options.get(name) for name in view.options.__struct_fields__}
    given |= overrides
    words += [word for name, value in given.items() if value is not None for word in _typed(name, value)]
    return shell_command(words)


def replay_command(scenario: object, server: Server, settings: Settings) -> str:
    """Judges a scenario file on the same model and API. The default key must not go where another did."""
    api = None if server.api is Api.CHAT else server.api.value
    given = {"api": api, "model": settings.model, "api_key_env": settings.api_key_env}
    flags = (word for name, value in given.items() if value for word in _typed(name, value))
    return shell_command(["assay", "replay", str(scenario), "--url", server.url, "--judge", *flags])


def _typed(name: str, value: Any) -> list[str]:
    if value is True:
        return [flag_name(name)]
    if isinstance(value, list | tuple):
        return [flag_name(name), ",".join(map(str, value))]
    return [flag_name(name), json.dumps(value) if isinstance(value, dict) else str(value)]
