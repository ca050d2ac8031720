"""New gates for a saved run, and when they may be kept in it."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from assay.errors import InputError
from assay.evidence.manifest import Manifest
from assay.evidence.matrix import is_matrix
from assay.evidence.seal import SEAL
from assay.probes.framework.registry import all_options, all_probes, build_settings, refuse_idle_gates
from assay.settings import Role, Settings, flag_name


def with_gates(manifest: Manifest, values: dict[str, Any]) -> Settings:
    """Waivers and requirements add to the run's own. Any other gate replaces the run's."""
    stored = manifest.settings
    settings = build_settings(values, stored)
    for name in values:
        if (option := all_options().get(name.replace("-", "_"))) and option.role is not Role.JUDGES:
            raise InputError(f"{flag_name(name)} changes what is sent, so it needs a new run.")
    refuse_idle_gates(build_settings(values), manifest.probes)
    return replace(
        settings,
        waive=tuple(f"{check}={reason}" for check, reason in (stored.waivers | settings.waivers).items()),
        require=tuple(dict.fromkeys(stored.require + settings.require)),
    )


def save_obstacle(folder: Path, manifest: Manifest) -> str | None:
    """Why rewriting this run's verdict would lose something, or contradict what stands around it."""
    for place in (folder.resolve(), *folder.resolve().parents):
        if (place / SEAL).exists():
            return f"{place} is sealed. Delete its {SEAL}, and seal it again afterwards"
        if is_matrix(place):
            return "it is a cell of a plan. Change the plan's gates, and run it with --resume"
    if unknown := [name for name in manifest.probes if name not in all_probes()]:
        return f"its {unknown[0]} probe is not installed. Install it, or leave --save out"
    if manifest.unfinished_probes:
        return "it is unfinished. Finish it with --resume first"
    return None
