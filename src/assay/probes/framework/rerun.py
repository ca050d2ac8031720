"""The command that reproduces a failure which no one exchange shows: it runs the whole probe again."""

import shlex
from typing import Any

from msgspec.structs import replace

from assay.probes.framework.view import View
from assay.records import Finding, Status
from assay.settings import flag_name


def with_rerun(finding: Finding, view: View[Any], helpers: tuple[str, ...] = ()) -> Finding:
    """`helpers` are the other arms that the probe uses. A launched server is gone, so it gets no command."""
    if finding.status is not Status.FAIL or any(arm.record.command for arm in view.arms):
        return finding
    settings, arms = view.settings, [arm.record.saved_from or arm.server.url for arm in view.arms]
    words = ["assay", "compare" if view.baseline else "check", *arms, "--probes", view.probe]
    given: dict[str, Any] = {"model": settings.model}
    given |= {name: getattr(settings, name) for name in helpers}
    given["seeds"] = ",".join(map(str, settings.seeds))
    given |= {name: settings.options.get(name) for name in view.options.__struct_fields__}
    given["require"] = finding.check if finding.check in settings.require else None
    words += [word for name, value in given.items() if value for word in (flag_name(name), str(value))]
    return replace(finding, reproduce=shlex.join(words + ["--thorough"] * settings.thorough))
